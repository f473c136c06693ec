// Says where an order's peak comes from.

#ifndef SLUICE_SCHEDULER_EXPLAIN_H_
#define SLUICE_SCHEDULER_EXPLAIN_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

struct LiveBuffer {
  int32_t buffer = 0;  // Its index in the problem.
  int64_t bytes = 0;
  // The first and the last node in the order to touch it.
  int32_t first_node = 0;
  int32_t last_node = 0;
  bool live_to_end = false;
};

struct Explanation {
  int64_t creation_order_peak_bytes = 0;
  // The first step at the peak, and its node; -1 if there are no nodes.
  int32_t peak_step = -1;
  int32_t peak_node = -1;
  // Every buffer live at that step, largest first. They add up to the peak.
  std::vector<LiveBuffer> live_at_peak;
};

// An ordering that is not valid for the problem is kInvalidArgument.
absl::StatusOr<Explanation> Explain(const Problem& problem,
                                    const Ordering& ordering);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_EXPLAIN_H_
