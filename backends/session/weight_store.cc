#include "sluice/backends/session/weight_store.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/crc/crc32c.h"
#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

using internal::Deferred;
using lowering::Buffer;
using lowering::Plan;

// 96 bits from two unrelated functions, which hold within one process.
std::string Digest(std::string_view bytes) {
  return absl::StrCat(bytes.size(), " ", absl::HashOf(bytes), " ",
                      static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
}

std::string_view TextOf(absl::Span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// A hash of the bytes that a constant had when it was read, or 0 until then.
using Fingerprint = std::atomic<uint64_t>;

uint64_t FingerprintOf(absl::Span<const std::byte> bytes) {
  return absl::HashOf(TextOf(bytes)) | 1;
}

// The same array, but reading it sets `fingerprint`.
Array Fingerprinting(const Array& constant,
                     std::shared_ptr<Fingerprint> fingerprint) {
  return Deferred::Make(
      constant.type(), [constant, fingerprint = std::move(fingerprint)](
                           absl::Span<std::byte> target) {
        SLUICE_RETURN_IF_ERROR(Deferred::Read(constant, target));
        *fingerprint = FingerprintOf(target);
        return absl::OkStatus();
      });
}

struct Slab {
  enum class State : uint8_t { kFilling, kFull, kFailed };

  struct Entry {
    int64_t bytes = 0;  // Of all the buffers with its key.
    std::byte* address = nullptr;
  };

  const void* space = nullptr;
  State state = State::kFilling;  // Guarded by the store's mutex.
  absl::flat_hash_map<std::string, Entry> entries;
  // Of the constants from files that went into it, by key.
  absl::flat_hash_map<std::string, std::shared_ptr<Fingerprint>> sources;
  Allocation memory;
};

class WeightStore {
 public:
  // The fingerprint with which a slab has this key, or 0.
  uint64_t Recall(const void* space, std::string_view key) {
    const std::scoped_lock lock(mutex_);
    for (const std::shared_ptr<const Slab>& slab : SlabsIn(space)) {
      const auto found = slab->sources.find(key);
      if (found != slab->sources.end() && *found->second != 0)
        return *found->second;
    }
    return 0;
  }

  // Returns full slabs to use. `own` gets entries for the weights that are in
  // none of them, and must then be finished.
  std::vector<std::shared_ptr<const Slab>> Claim(
      const Plan& plan, const std::vector<std::string>& keys,
      const std::shared_ptr<Slab>& own) {
    Sizes wanted;
    for (int i = 0; i < keys.size(); ++i) {
      if (!keys[i].empty()) wanted[keys[i]] += plan.buffers[i].bytes;
    }
    std::unique_lock lock(mutex_);
    std::vector<std::shared_ptr<const Slab>> used;
    Sizes missing;
    finished_.wait(lock, [&] {
      missing = wanted;
      used = Choose(own->space, missing);
      return std::ranges::count(used, Slab::State::kFilling, &Slab::state) == 0;
    });
    for (const auto& [key, bytes] : missing) own->entries[key] = {bytes};
    std::erase_if(slabs_, [](const auto& slab) { return slab.expired(); });
    if (!own->entries.empty()) slabs_.push_back(own);
    return used;
  }

  void Finish(Slab& slab, bool is_full) {
    const std::scoped_lock lock(mutex_);
    slab.state = is_full ? Slab::State::kFull : Slab::State::kFailed;
    finished_.notify_all();
  }

 private:
  using Sizes = absl::flat_hash_map<std::string_view, int64_t>;  // By key.

  std::vector<std::shared_ptr<const Slab>> SlabsIn(const void* space) const {
    std::vector<std::shared_ptr<const Slab>> slabs;
    for (const std::weak_ptr<const Slab>& known : slabs_) {
      std::shared_ptr<const Slab> slab = known.lock();
      if (slab != nullptr && slab->space == space &&
          slab->state != Slab::State::kFailed)
        slabs.push_back(std::move(slab));
    }
    return slabs;
  }

  // Takes the keys that the chosen slabs have out of `missing`.
  std::vector<std::shared_ptr<const Slab>> Choose(const void* space,
                                                  Sizes& missing) const {
    std::vector<std::shared_ptr<const Slab>> chosen;
    for (std::shared_ptr<const Slab>& slab : SlabsIn(space)) {
      int64_t held = 0;
      int64_t needed = 0;
      for (const auto& [key, entry] : slab->entries) {
        held += entry.bytes;
        if (const auto found = missing.find(key); found != missing.end())
          needed += std::min(found->second, entry.bytes);
      }
      if (2 * needed < held) continue;
      for (const auto& [key, entry] : slab->entries) missing.erase(key);
      chosen.push_back(std::move(slab));
    }
    return chosen;
  }

  std::mutex mutex_;
  std::condition_variable finished_;
  std::vector<std::weak_ptr<const Slab>> slabs_;
};

// A first session knows a constant by its origin, and so reads it only once. A
// file can change with no sign of it, as through a shared mapping, so a later
// session compares the contents too.
absl::StatusOr<std::string> KeyOf(Array& constant, WeightStore& store,
                                  Slab& own) {
  const std::string_view origin = Deferred::Origin(constant);
  std::string key =
      absl::StrCat(constant.type().byte_size(), " from ", Digest(origin));
  const uint64_t known = origin.empty() ? 0 : store.Recall(own.space, key);
  if (origin.empty() || known != 0) {
    SLUICE_ASSIGN_OR_RETURN(const Array now, Deferred::InMemory(constant));
    if (origin.empty() || FingerprintOf(now.bytes()) != known)
      return Digest(TextOf(now.bytes()));
  }
  std::shared_ptr<Fingerprint>& fingerprint = own.sources[key];
  if (fingerprint == nullptr)
    fingerprint = std::make_shared<Fingerprint>(known);
  constant = Fingerprinting(constant, fingerprint);
  return key;
}

// Whether the CPU reads it where it lies. A file is never borrowed, since
// someone could overwrite it.
bool IsBorrowed(const Buffer& buffer, const Slab& own) {
  return own.space == nullptr && buffer.kind == Buffer::Kind::kConstant &&
         !Deferred::Is(buffer.data);
}

// By buffer. Empty for those that the store does not hold.
absl::StatusOr<std::vector<std::string>> KeysOf(Plan& plan, WeightStore& store,
                                                Slab& own) {
  std::vector<std::string> keys(plan.buffers.size());
  const auto name_constant = [&](int i) -> absl::Status {
    if (!keys[i].empty()) return absl::OkStatus();
    SLUICE_ASSIGN_OR_RETURN(keys[i], KeyOf(plan.buffers[i].data, store, own));
    return absl::OkStatus();
  };
  for (const lowering::Preparation& preparation : plan.preparations) {
    std::string text = preparation.recipe;
    for (const lowering::BufferId constant : preparation.constants) {
      SLUICE_RETURN_IF_ERROR(name_constant(constant.index()));
      absl::StrAppend(&text, keys[constant.index()], "\n");
    }
    const std::string digest = Digest(text);
    for (int i = 0; i < preparation.results.size(); ++i) {
      keys[preparation.results[i].index()] =
          absl::StrCat("result ", i, " of ", digest);
    }
  }
  for (int i = 0; i < keys.size(); ++i) {
    const Buffer& buffer = plan.buffers[i];
    if (buffer.kind == Buffer::Kind::kSetupSource || IsBorrowed(buffer, own)) {
      keys[i].clear();
    } else if (buffer.kind == Buffer::Kind::kConstant) {
      SLUICE_RETURN_IF_ERROR(name_constant(i));
    }
  }
  return keys;
}

// Takes out of the plan all that only serves the buffers with an address.
void DropFound(const Addresses& found, Plan& plan) {
  std::vector<bool> is_read(found.size());
  bool has_steps = false;
  for (const lowering::Preparation& preparation : plan.preparations) {
    const bool is_done = std::ranges::all_of(
        preparation.results, [&](lowering::BufferId result) {
          return found[result.index()] != nullptr;
        });
    if (is_done) {
      for (const int32_t i : preparation.steps) {
        lowering::Step& step = plan.setup.steps[i];
        step = {.work = lowering::BarrierStep(), .after = step.after};
      }
      continue;
    }
    has_steps = true;
    for (const lowering::BufferId constant : preparation.constants)
      is_read[constant.index()] = true;
  }
  if (!has_steps) {
    plan.setup = {};
    plan.buffers[plan.setup_arena.index()].bytes = 0;
  }
  for (int i = 0; i < found.size(); ++i) {
    Buffer& buffer = plan.buffers[i];
    if (found[i] != nullptr) buffer.data = {};
    if (buffer.kind == Buffer::Kind::kSetupSource && !is_read[i])
      buffer = {buffer.kind};
  }
}

}  // namespace

absl::StatusOr<Weights> AcquireWeights(
    Plan& plan, const Allocator& allocator, int64_t later_bytes,
    absl::FunctionRef<absl::Status(const Addresses&)> fill) {
  static absl::NoDestructor<WeightStore> store;
  const auto own = std::make_shared<Slab>(Slab{allocator.space()});
  SLUICE_ASSIGN_OR_RETURN(const std::vector<std::string> keys,
                          KeysOf(plan, *store, *own));
  const auto used = store->Claim(plan, keys, own);
  bool is_full = false;
  const absl::Cleanup finisher = [&] { store->Finish(*own, is_full); };

  Weights weights = {Addresses(keys.size()), {used.begin(), used.end()}};
  weights.slabs.push_back(own);
  Addresses& addresses = weights.addresses;
  absl::flat_hash_map<std::string_view, std::byte*> found;
  for (const std::shared_ptr<const Slab>& slab : used) {
    for (const auto& [key, entry] : slab->entries)
      found.emplace(key, entry.address);
  }
  for (int i = 0; i < keys.size(); ++i) addresses[i] = found[keys[i]];
  DropFound(addresses, plan);

  Pool pool(allocator);
  for (int i = 0; i < keys.size(); ++i) {
    const Buffer& buffer = plan.buffers[i];
    if (addresses[i] != nullptr) continue;
    if (!keys[i].empty()) {
      pool.Add(i, buffer.bytes);
    } else if (IsBorrowed(buffer, *own)) {
      addresses[i] = const_cast<std::byte*>(
          weights.borrowed.emplace_back(buffer.data).bytes().data());
    }
  }
  // What setting up needs is freed before the rest is allocated.
  std::vector<Buffer::Kind> scratch = {Buffer::Kind::kSetupArena};
  if (!KeepsSourcesOnHost(plan)) scratch.push_back(Buffer::Kind::kSetupSource);
  const Pool setup(allocator, plan.buffers, scratch);
  SLUICE_RETURN_IF_ERROR(
      allocator.CheckRoom(pool.bytes() + std::max(setup.bytes(), later_bytes)));
  SLUICE_ASSIGN_OR_RETURN(own->memory,
                          pool.Allocate("the prepared weights", addresses));
  SLUICE_RETURN_IF_ERROR(fill(addresses));
  for (int i = 0; i < keys.size(); ++i) {
    const auto entry = own->entries.find(keys[i]);
    if (entry != own->entries.end()) entry->second.address = addresses[i];
  }
  is_full = true;
  return weights;
}

}  // namespace sluice
