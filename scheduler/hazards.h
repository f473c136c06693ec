// Turns the bytes that each step reads and writes into dependencies. Running
// the steps in any order, or at the same time, as far as the returned edges
// allow, has the same effect as running them one after another.

#ifndef SLUICE_SCHEDULER_HAZARDS_H_
#define SLUICE_SCHEDULER_HAZARDS_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

struct Access {
  int32_t node = 0;   // The step, counted from 0.
  int32_t space = 0;  // Any label; different spaces never overlap.
  int64_t begin = 0;  // The bytes [begin, end).
  int64_t end = 0;
  bool writes = false;
};

// The read-after-write, write-after-read and write-after-write edges, sorted
// and free of repeats. Most edges that others imply are left out. The accesses
// must be listed by ascending node; those of one node may come in any order.
std::vector<Edge> Hazards(absl::Span<const Access> accesses);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_HAZARDS_H_
