// Greedy packing from the bottom up. The placed blocks form a skyline over
// time. Its lowest level stretch takes the most urgent block that fits within
// it, or else rises to its lower neighbour. No table of overlaps is built, so
// a million blocks may all be live at once.

#ifndef SLUICE_SCHEDULER_PACKING_SKYLINE_H_
#define SLUICE_SCHEDULER_PACKING_SKYLINE_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/packing/sections.h"

namespace sluice::scheduler {

class Skyline {
 public:
  explicit Skyline(const Sections& sections);

  // The offsets, given the blocks from the most urgent to the least. Blocks
  // not listed stay kUnplaced. Always finishes, whatever the budget has left.
  std::vector<int64_t> Pack(absl::Span<const int32_t> by_urgency,
                            Budget& budget);

 private:
  // The blocks are points (begin, end) in a k-d tree. The root of the subtree
  // in tree_[low, high) is its middle entry.
  struct Entry {
    int32_t block = 0;
    int32_t begin = 0;
    int32_t end = 0;
    int32_t rank = 0;
    // Over the blocks of the subtree that are still to be placed:
    int32_t best_rank = 0;
    int32_t latest_begin = 0;
    int32_t earliest_end = 0;
  };

  void Build(int32_t low, int32_t high, bool by_begin);
  void Summarize(int32_t low, int32_t high);
  void Reset(int32_t low, int32_t high);
  void Remove(int32_t low, int32_t high, int32_t entry);
  // Lowers `rank` to that of the most urgent block within [begin, end).
  void Find(int32_t low, int32_t high, int32_t begin, int32_t end,
            int32_t& rank);

  const Sections& sections_;
  std::vector<Entry> tree_;
  std::vector<int32_t> entry_of_block_;
  int64_t visits_ = 0;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_PACKING_SKYLINE_H_
