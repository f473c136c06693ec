#include "sluice/backends/session/weight_store.h"

#include <algorithm>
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
#include "absl/container/flat_hash_set.h"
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

absl::StatusOr<std::string> KeyOf(const Array& constant) {
  if (const std::string_view origin = Deferred::Origin(constant);
      !origin.empty()) {
    return absl::StrCat(constant.type().byte_size(), " from ", Digest(origin));
  }
  SLUICE_ASSIGN_OR_RETURN(const Array array, Deferred::InMemory(constant));
  return Digest({reinterpret_cast<const char*>(array.bytes().data()),
                 array.bytes().size()});
}

// By buffer. Empty for those that are no weights.
absl::StatusOr<std::vector<std::string>> KeysOf(const Plan& plan) {
  std::vector<std::string> keys(plan.buffers.size());
  for (int i = 0; i < keys.size(); ++i) {
    const Buffer& buffer = plan.buffers[i];
    if (buffer.kind != Buffer::Kind::kConstant &&
        buffer.kind != Buffer::Kind::kSetupSource)
      continue;
    SLUICE_ASSIGN_OR_RETURN(keys[i], KeyOf(buffer.data));
  }
  for (const lowering::Preparation& preparation : plan.preparations) {
    std::string text = preparation.recipe;
    for (const lowering::BufferId constant : preparation.constants) {
      absl::StrAppend(&text, keys[constant.index()], "\n");
    }
    const std::string digest = Digest(text);
    for (int i = 0; i < preparation.results.size(); ++i) {
      keys[preparation.results[i].index()] =
          absl::StrCat("result ", i, " of ", digest);
    }
  }
  for (int i = 0; i < keys.size(); ++i) {
    if (plan.buffers[i].kind == Buffer::Kind::kSetupSource) keys[i].clear();
  }
  return keys;
}

struct Slab {
  enum class State : uint8_t { kFilling, kFull, kFailed };

  struct Entry {
    int64_t bytes = 0;
    std::byte* address = nullptr;
  };

  const void* space = nullptr;
  State state = State::kFilling;  // Guarded by the store's mutex.
  absl::flat_hash_map<std::string, Entry> entries;
  Allocation memory;
  std::vector<Array> borrowed;  // Constants that the CPU reads where they lie.
};

class WeightStore {
 public:
  // Returns full slabs to use. `own` gets entries for the weights that are in
  // none of them, and must then be finished.
  std::vector<std::shared_ptr<const Slab>> Claim(
      const Plan& plan, const std::vector<std::string>& keys,
      const std::shared_ptr<Slab>& own) {
    std::unique_lock lock(mutex_);
    std::vector<std::shared_ptr<const Slab>> used;
    absl::flat_hash_set<std::string_view> missing;
    finished_.wait(lock, [&] {
      missing = {keys.begin(), keys.end()};
      used = Choose(own->space, missing);
      return std::ranges::count(used, Slab::State::kFilling, &Slab::state) == 0;
    });
    for (int i = 0; i < keys.size(); ++i) {
      if (!keys[i].empty() && missing.contains(keys[i]))
        own->entries[keys[i]] = {plan.buffers[i].bytes};
    }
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
  // Takes the keys that the chosen slabs have out of `missing`.
  std::vector<std::shared_ptr<const Slab>> Choose(
      const void* space, absl::flat_hash_set<std::string_view>& missing) const {
    std::vector<std::shared_ptr<const Slab>> chosen;
    for (const std::weak_ptr<const Slab>& known : slabs_) {
      std::shared_ptr<const Slab> slab = known.lock();
      if (slab == nullptr || slab->space != space ||
          slab->state == Slab::State::kFailed)
        continue;
      int64_t surplus = 0;  // Of needed bytes over the others.
      for (const auto& [key, entry] : slab->entries) {
        surplus += missing.contains(key) ? entry.bytes : -entry.bytes;
      }
      if (surplus < 0) continue;
      for (const auto& [key, entry] : slab->entries) missing.erase(key);
      chosen.push_back(std::move(slab));
    }
    return chosen;
  }

  std::mutex mutex_;
  std::condition_variable finished_;
  std::vector<std::weak_ptr<const Slab>> slabs_;
};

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
  SLUICE_ASSIGN_OR_RETURN(const std::vector<std::string> keys, KeysOf(plan));
  const auto own = std::make_shared<Slab>(Slab{allocator.space()});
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
    if (keys[i].empty() || addresses[i] != nullptr) continue;
    // A file is never borrowed, since someone could overwrite it.
    if (allocator.is_host() && buffer.kind == Buffer::Kind::kConstant &&
        !Deferred::Is(buffer.data)) {
      addresses[i] = const_cast<std::byte*>(
          own->borrowed.emplace_back(buffer.data).bytes().data());
    } else {
      pool.Add(i, buffer.bytes);
    }
  }
  // What setting up needs is freed before the rest is allocated.
  const Pool setup(allocator, plan.buffers,
                   {Buffer::Kind::kSetupArena, Buffer::Kind::kSetupSource});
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
