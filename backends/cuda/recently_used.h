// A map that can forget the entries that have gone unused for longest.

#ifndef SLUICE_BACKENDS_CUDA_RECENTLY_USED_H_
#define SLUICE_BACKENDS_CUDA_RECENTLY_USED_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace sluice::cuda {

template <typename Key, typename Value>
class RecentlyUsed {
 public:
  size_t size() const { return entries_.size(); }

  // Null if there is none. Finding and adding both count as a use.
  const Value* Find(const Key& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    found->second.last_use = ++uses_;
    return &found->second.value;
  }

  const Value& Add(Key key, Value value) {
    return entries_
        .insert_or_assign(std::move(key), Entry{std::move(value), ++uses_})
        .first->second.value;
  }

  void ForgetIf(auto is_stale) {
    std::erase_if(entries_, [&](const auto& entry) {
      return is_stale(entry.second.value);
    });
  }

  void KeepLatest(size_t count) {
    if (size() <= count) return;
    std::vector<int64_t> uses;
    uses.reserve(size());
    for (const auto& [key, entry] : entries_) uses.push_back(entry.last_use);
    std::ranges::sort(uses);
    const int64_t last_forgotten = uses[size() - count - 1];
    std::erase_if(entries_, [&](const auto& entry) {
      return entry.second.last_use <= last_forgotten;
    });
  }

 private:
  struct Entry {
    Value value;
    int64_t last_use = 0;
  };

  std::map<Key, Entry> entries_;
  int64_t uses_ = 0;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_RECENTLY_USED_H_
