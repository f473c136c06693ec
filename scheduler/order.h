// Chooses the order in which a problem's nodes run. Orders are compared by
//   1. the peak of live bytes,
//   2. the sum of live bytes over all steps,
//   3. the sum over nodes of output bytes times steps to the end,
//   4. creation order.
// Small problems get the best order exactly. Large ones get the best that a
// fixed amount of work finds, which never has a higher peak than creation
// order, and a bound that says how much could still be gained.

#ifndef SLUICE_SCHEDULER_ORDER_H_
#define SLUICE_SCHEDULER_ORDER_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

struct Ordering {
  std::vector<int32_t> order;
  int64_t peak_bytes = 0;
  // No valid order has a lower peak than this.
  int64_t lower_bound_bytes = 0;
  // The peak is proved to be the lowest possible: it equals the bound.
  bool optimal = false;
};

// A malformed problem is kInvalidArgument, and a cycle kFailedPrecondition.
absl::StatusOr<Ordering> Order(const Problem& problem,
                               Effort effort = Effort::kDefault);

namespace internal {

// As Order, but a large problem gets no more search than one of a few hundred
// nodes. For a creation order that has been chosen with care.
absl::StatusOr<Ordering> OrderBriefly(const Problem& problem, Effort effort);

// The order from which to recompute. Away from the peak, `best` may leave steps
// undone that would free bytes, and no repeat frees those. So it gives way to
// creation order, or to itself, with such steps run at once, if that holds far
// less on average.
absl::StatusOr<std::vector<int32_t>> FreeSooner(const Problem& problem,
                                                std::vector<int32_t> best);

}  // namespace internal

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_ORDER_H_
