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

// A hash of the bytes that a constant had when it was read, or 0 until then.
using Fingerprint = std::atomic<uint64_t>;

struct KnownConstant {
  Array given;  // No other array can take its identity meanwhile.
  Array to_read;
  std::string key;
  std::shared_ptr<Fingerprint> fingerprint;  // If it is known by its file.
};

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

  int64_t bytes() const {
    int64_t sum = 0;
    for (const auto& [key, entry] : entries) sum += entry.bytes;
    return sum;
  }

  const void* space = nullptr;
  const WeightGroup* group = nullptr;  // Only to be compared.
  State state = State::kFilling;       // Guarded by the store's mutex.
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
    BytesByKey wanted;
    for (int i = 0; i < keys.size(); ++i) {
      if (!keys[i].empty()) wanted[keys[i]] += plan.buffers[i].bytes;
    }
    std::unique_lock lock(mutex_);
    std::vector<std::shared_ptr<const Slab>> used;
    BytesByKey missing;
    finished_.wait(lock, [&] {
      missing = wanted;
      used = Choose(*own, missing);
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
  using BytesByKey = absl::flat_hash_map<std::string_view, int64_t>;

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
  std::vector<std::shared_ptr<const Slab>> Choose(const Slab& own,
                                                  BytesByKey& missing) const {
    std::vector<std::shared_ptr<const Slab>> chosen;
    for (std::shared_ptr<const Slab>& slab : SlabsIn(own.space)) {
      int64_t needed = 0;
      for (const auto& [key, entry] : slab->entries) {
        if (const auto found = missing.find(key); found != missing.end())
          needed += std::min(found->second, entry.bytes);
      }
      const bool is_of_group = own.group != nullptr && slab->group == own.group;
      if (is_of_group ? needed == 0 : 2 * needed < slab->bytes()) continue;
      for (const auto& [key, entry] : slab->entries) missing.erase(key);
      chosen.push_back(std::move(slab));
    }
    return chosen;
  }

  std::mutex mutex_;
  std::condition_variable finished_;
  std::vector<std::weak_ptr<const Slab>> slabs_;
};

std::string KeyByOrigin(const Array& constant) {
  return absl::StrCat(constant.type().byte_size(), " from ",
                      Digest(Deferred::Origin(constant)));
}

// A first session knows a constant by its origin, and so reads it only once. A
// file can change with no sign of it, as through a shared mapping, so a later
// session compares the contents too.
absl::StatusOr<KnownConstant> Identify(const Array& constant,
                                       WeightStore& store, Slab& own) {
  const bool has_origin = !Deferred::Origin(constant).empty();
  std::string key = has_origin ? KeyByOrigin(constant) : "";
  const uint64_t known = has_origin ? store.Recall(own.space, key) : 0;
  if (!has_origin || known != 0) {
    SLUICE_ASSIGN_OR_RETURN(const Array now, Deferred::InMemory(constant));
    if (!has_origin || FingerprintOf(now.bytes()) != known)
      return KnownConstant{constant, constant, Digest(TextOf(now.bytes()))};
  }
  std::shared_ptr<Fingerprint>& fingerprint = own.sources[key];
  if (fingerprint == nullptr)
    fingerprint = std::make_shared<Fingerprint>(known);
  return KnownConstant{constant, Fingerprinting(constant, fingerprint),
                       std::move(key), fingerprint};
}

// The same, but an equal constant of the group stands for it if there is one.
absl::StatusOr<std::shared_ptr<const KnownConstant>> IdentifyIn(
    WeightGroup& group, const Array& constant, WeightStore& store, Slab& own) {
  const std::pair identity(Deferred::Identity(constant),
                           constant.type().byte_size());
  std::shared_ptr<const KnownConstant> known =
      group.by_identity[identity].lock();
  if (known == nullptr) {
    SLUICE_ASSIGN_OR_RETURN(KnownConstant fresh,
                            Identify(constant, store, own));
    std::weak_ptr<const KnownConstant>& equal = group.by_key[fresh.key];
    known = equal.lock();
    // Only one that is in memory can be borrowed.
    if (known == nullptr ||
        Deferred::Is(known->given) != Deferred::Is(constant)) {
      group.by_identity[identity] = equal = known =
          std::make_shared<KnownConstant>(std::move(fresh));
    }
  }
  if (known->fingerprint != nullptr)
    own.sources.emplace(known->key, known->fingerprint);
  return known;
}

// Whether the CPU reads it where it lies. A file is never borrowed, since
// someone could overwrite it.
bool IsBorrowed(const Buffer& buffer, const Slab& own) {
  return own.space == nullptr && buffer.kind == Buffer::Kind::kConstant &&
         !Deferred::Is(buffer.data);
}

// By buffer: those of the prepared weights, and of the constants that are
// `wanted`. `key_of` is asked once about each constant that matters.
absl::StatusOr<std::vector<std::string>> KeysOf(
    const Plan& plan,
    absl::FunctionRef<absl::StatusOr<std::string>(int)> key_of,
    absl::FunctionRef<bool(const Buffer&)> wanted) {
  std::vector<std::string> keys(plan.buffers.size());
  const auto name_constant = [&](int i) -> absl::Status {
    if (!keys[i].empty()) return absl::OkStatus();
    SLUICE_ASSIGN_OR_RETURN(keys[i], key_of(i));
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
    if (buffer.kind == Buffer::Kind::kConstant && wanted(buffer)) {
      SLUICE_RETURN_IF_ERROR(name_constant(i));
    } else if (buffer.kind != Buffer::Kind::kPrepared) {
      keys[i].clear();
    }
  }
  return keys;
}

// By buffer. Empty for those that the store does not hold. Each constant that
// is named is exchanged for the array to read in its place.
absl::StatusOr<std::vector<std::string>> StoreKeysOf(Plan& plan,
                                                     WeightStore& store,
                                                     Slab& own,
                                                     WeightGroup* group,
                                                     Weights& weights) {
  const auto key_of = [&](int i) -> absl::StatusOr<std::string> {
    Array& constant = plan.buffers[i].data;
    if (group == nullptr) {
      SLUICE_ASSIGN_OR_RETURN(KnownConstant known,
                              Identify(constant, store, own));
      constant = std::move(known.to_read);
      return std::move(known.key);
    }
    SLUICE_ASSIGN_OR_RETURN(weights.constants.emplace_back(),
                            IdentifyIn(*group, constant, store, own));
    constant = weights.constants.back()->to_read;
    return weights.constants.back()->key;
  };
  SLUICE_ASSIGN_OR_RETURN(std::vector<std::string> keys,
                          KeysOf(plan, key_of, [&](const Buffer& buffer) {
                            return group != nullptr || !IsBorrowed(buffer, own);
                          }));
  for (int i = 0; i < keys.size(); ++i) {
    if (IsBorrowed(plan.buffers[i], own)) keys[i].clear();
  }
  if (group != nullptr) {
    const auto is_gone = [](const auto& entry) {
      return entry.second.expired();
    };
    absl::erase_if(group->by_identity, is_gone);
    absl::erase_if(group->by_key, is_gone);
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
    absl::FunctionRef<absl::Status(const Addresses&)> fill,
    WeightGroup* group) {
  static absl::NoDestructor<WeightStore> store;
  const auto own = std::make_shared<Slab>(Slab{allocator.space(), group});
  Weights weights = {Addresses(plan.buffers.size())};
  SLUICE_ASSIGN_OR_RETURN(const std::vector<std::string> keys,
                          StoreKeysOf(plan, *store, *own, group, weights));
  const auto used = store->Claim(plan, keys, own);
  bool is_full = false;
  const absl::Cleanup finisher = [&] { store->Finish(*own, is_full); };

  weights.parts.push_back({own, own.get(), own->bytes()});
  Addresses& addresses = weights.addresses;
  absl::flat_hash_map<std::string_view, std::byte*> found;
  for (const std::shared_ptr<const Slab>& slab : used) {
    weights.parts.push_back({slab, slab.get(), slab->bytes()});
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
      addresses[i] = const_cast<std::byte*>(buffer.data.bytes().data());
      weights.parts.push_back(
          {std::make_shared<Array>(buffer.data), addresses[i], buffer.bytes});
    }
  }
  if (group != nullptr && group->make_room) {
    SLUICE_RETURN_IF_ERROR(group->make_room(weights.parts));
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

absl::StatusOr<int64_t> SharedWeightBytes(absl::Span<const Plan> plans) {
  absl::flat_hash_map<std::pair<const void*, int64_t>, std::string> digests;
  absl::flat_hash_map<std::string, int64_t> most;
  for (const Plan& plan : plans) {
    const auto key_of = [&](int i) -> absl::StatusOr<std::string> {
      const Array& constant = plan.buffers[i].data;
      if (!Deferred::Origin(constant).empty()) return KeyByOrigin(constant);
      std::string& digest =
          digests[{Deferred::Identity(constant), constant.type().byte_size()}];
      if (!digest.empty()) return digest;
      SLUICE_ASSIGN_OR_RETURN(const Array now, Deferred::InMemory(constant));
      return digest = Digest(TextOf(now.bytes()));
    };
    SLUICE_ASSIGN_OR_RETURN(
        const std::vector<std::string> keys,
        KeysOf(plan, key_of, [](const Buffer&) { return true; }));
    absl::flat_hash_map<std::string_view, int64_t> own;
    for (int i = 0; i < keys.size(); ++i) {
      if (!keys[i].empty()) own[keys[i]] += plan.buffers[i].bytes;
    }
    for (const auto& [key, bytes] : own) most[key] = std::max(most[key], bytes);
  }
  int64_t sum = 0;
  for (const auto& [key, bytes] : most) sum += bytes;
  return sum;
}

}  // namespace sluice
