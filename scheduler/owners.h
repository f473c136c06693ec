// Who last claimed each byte of an address space, as disjoint ranges.

#ifndef SLUICE_SCHEDULER_OWNERS_H_
#define SLUICE_SCHEDULER_OWNERS_H_

#include <cstdint>

#include "absl/container/btree_map.h"

namespace sluice::scheduler {

class Owners {
 public:
  // Calls `visit` with the owner of each range that overlaps [begin, end).
  template <typename Visit>
  void ForEach(int64_t begin, int64_t end, Visit visit) const {
    if (begin >= end) return;
    for (auto it = by_end_.upper_bound(begin);
         it != by_end_.end() && it->second.begin < end; ++it) {
      visit(it->second.owner);
    }
  }

  void Claim(int64_t begin, int64_t end, int32_t owner) {
    if (begin >= end) return;
    auto it = by_end_.upper_bound(begin);
    Range cut_off = {begin, 0};  // What an overlapped range keeps on the left.
    if (it != by_end_.end() && it->second.begin < begin) cut_off = it->second;
    while (it != by_end_.end() && it->first <= end) it = by_end_.erase(it);
    if (it != by_end_.end() && it->second.begin < end) it->second.begin = end;
    it = by_end_.insert(it, {end, {begin, owner}});
    if (cut_off.begin < begin) by_end_.insert(it, {begin, cut_off});
  }

 private:
  struct Range {
    int64_t begin;
    int32_t owner;
  };

  absl::btree_map<int64_t, Range> by_end_;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_OWNERS_H_
