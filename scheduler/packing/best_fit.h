// Packing as a memory allocator would do it, in the order of time: each block
// takes the smallest hole that holds it. It is much quicker than a skyline, and
// as good where the blocks have few sizes.

#ifndef SLUICE_SCHEDULER_PACKING_BEST_FIT_H_
#define SLUICE_SCHEDULER_PACKING_BEST_FIT_H_

#include <cstdint>
#include <vector>

#include "sluice/scheduler/packing/sections.h"

namespace sluice::scheduler {

// The offsets, by block.
std::vector<int64_t> BestFit(const Sections& sections);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_PACKING_BEST_FIT_H_
