// Many short lists of numbers in two flat arrays (compressed sparse rows).

#ifndef SLUICE_SCHEDULER_LISTS_H_
#define SLUICE_SCHEDULER_LISTS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/types/span.h"

namespace sluice::scheduler {

class Lists {
 public:
  // Builds `count` lists from a function that calls its argument with every
  // (list, item) pair. The function runs twice. Items keep their order.
  template <typename ForEachPair>
  static Lists Collect(int32_t count, ForEachPair for_each_pair) {
    Lists lists;
    std::vector<size_t>& starts = lists.starts_;
    starts.assign(static_cast<size_t>(count) + 2, 0);
    for_each_pair([&](int32_t list, int32_t) { ++starts[list + 2]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    lists.items_.resize(starts.back());
    for_each_pair([&](int32_t list, int32_t item) {
      lists.items_[starts[list + 1]++] = item;
    });
    starts.pop_back();
    return lists;
  }

  // Adds a list at the end.
  void Append(absl::Span<const int32_t> items) {
    items_.insert(items_.end(), items.begin(), items.end());
    starts_.push_back(items_.size());
  }

  // With each list ascending, and without repeats.
  Lists SortedUnique() && {
    auto kept = items_.begin();
    auto begin = items_.begin();
    for (size_t& start : starts_) {
      const auto end = items_.begin() + static_cast<ptrdiff_t>(start);
      std::sort(begin, end);
      const auto last = std::unique(begin, end);
      while (begin != last) *kept++ = *begin++;
      begin = end;
      start = kept - items_.begin();
    }
    items_.erase(kept, items_.end());
    return std::move(*this);
  }

  // For each item below `count`, the lists that hold it, ascending.
  Lists Transposed(int32_t count) const {
    return Collect(count, [&](auto add) {
      for (int32_t list = 0; list < size(); ++list) {
        for (int32_t item : (*this)[list]) add(item, list);
      }
    });
  }

  absl::Span<const int32_t> operator[](int32_t list) const {
    return {items_.data() + starts_[list], starts_[list + 1] - starts_[list]};
  }
  int32_t size() const { return static_cast<int32_t>(starts_.size()) - 1; }
  int32_t length(int32_t list) const {
    return static_cast<int32_t>(starts_[list + 1] - starts_[list]);
  }
  int64_t num_items() const { return static_cast<int64_t>(items_.size()); }

 private:
  std::vector<size_t> starts_ = {0};
  std::vector<int32_t> items_;
};

template <typename T>
void SortUnique(std::vector<T>& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

// 0, 1, ..., count - 1.
inline std::vector<int32_t> Identity(size_t count) {
  std::vector<int32_t> items(count);
  std::iota(items.begin(), items.end(), 0);
  return items;
}

// Where each number stands in a permutation.
inline std::vector<int32_t> Inverse(absl::Span<const int32_t> permutation) {
  std::vector<int32_t> inverse(permutation.size());
  int32_t index = 0;
  for (int32_t item : permutation) inverse[item] = index++;
  return inverse;
}

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_LISTS_H_
