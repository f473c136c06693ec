#include "sluice/scheduler/packing/first_fit.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/packing/sections.h"

namespace sluice::scheduler {

void FirstFit(const Sections& sections, absl::Span<const int32_t> by_urgency,
              std::vector<int64_t>& offsets, Budget& budget) {
  struct Placed {
    int64_t bottom;
    int64_t top;
    int32_t begin;
    int32_t end;
  };
  std::vector<Placed> placed;  // From the bottom up.
  for (int32_t b : by_urgency) {
    const Block& block = sections.blocks[b];
    if (offsets[b] == kUnplaced) continue;
    placed.push_back(
        {offsets[b], offsets[b] + block.bytes, block.begin, block.end});
  }
  std::ranges::sort(placed, {}, &Placed::bottom);
  for (int32_t b : by_urgency) {
    if (offsets[b] != kUnplaced) continue;
    const Block& block = sections.blocks[b];
    int64_t offset = 0;
    for (const Placed& other : placed) {
      if (other.bottom >= offset + block.bytes) break;
      if (std::max(other.begin, block.begin) < std::min(other.end, block.end)) {
        offset = std::max(offset, other.top);
      }
    }
    offsets[b] = offset;
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::bottom),
                  {offset, offset + block.bytes, block.begin, block.end});
    budget.Spend(50 + std::ssize(placed));
  }
}

}  // namespace sluice::scheduler
