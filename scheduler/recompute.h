// Lowers the peak of a sequence of steps by dropping values and making them
// again just before they are needed, at the least cost that it can find.
//
// The given steps keep their order. A value is live from its first write to the
// last step that touches it before it is made again.

#ifndef SLUICE_SCHEDULER_RECOMPUTE_H_
#define SLUICE_SCHEDULER_RECOMPUTE_H_

#include <cstdint>
#include <vector>

#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

struct Computation {
  struct Step {
    // Values, each at most once in the two lists together.
    std::vector<int32_t> reads;
    std::vector<int32_t> writes;
    // One of `reads`, whose bytes the step takes over if it is their last use.
    int32_t overwrites = -1;
    int64_t workspace_bytes = 0;
    double cost = 0;  // Not negative, in any unit.
    // A repeat must come before the step with this number first runs.
    int32_t repeat_by = -1;
  };

  std::vector<Step> steps;  // In the order in which they run.
  // A value may have several writers, which all precede its readers and are
  // repeated together. It is made again only if they write nothing else. One
  // with no writer has no bytes. All sizes add up to kMaxTotalBytes at most.
  std::vector<int64_t> value_bytes;
};

struct Recomputation {
  // The steps to run, repeats included. A read sees the latest making.
  std::vector<int32_t> sequence;
  int64_t peak_bytes = 0;
  double cost = 0;  // Of the repeats.
};

// If no peak within `limit_bytes` is found, the result has the lowest that was.
// That result is the same for every limit below its peak, and all others are
// met.
Recomputation Recompute(const Computation& computation, int64_t limit_bytes,
                        Effort effort = Effort::kDefault);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_RECOMPUTE_H_
