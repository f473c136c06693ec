// Greedy packing that gives each block in turn the lowest offset that is free
// for its whole life. Unlike a skyline it fills the holes under earlier
// blocks, at a cost in time that is quadratic in their number.

#ifndef SLUICE_SCHEDULER_PACKING_FIRST_FIT_H_
#define SLUICE_SCHEDULER_PACKING_FIRST_FIT_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/packing/sections.h"

namespace sluice::scheduler {

// Places the blocks whose offset is kUnplaced, the most urgent first. Always
// finishes, whatever the budget has left.
void FirstFit(const Sections& sections, absl::Span<const int32_t> by_urgency,
              std::vector<int64_t>& offsets, Budget& budget);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_PACKING_FIRST_FIT_H_
