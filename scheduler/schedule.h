// The order of a graph's ops as built, before any pass, and the bytes that it
// needs. A Session inlines, fuses and packs first, and reports its own figures.
//
// Variables and inputs weigh nothing. Any other tensor weighs its size from the
// first to the last op that touches any version of it. Graph outputs stay live
// to the end, as do load-weights results that a later context reads. An op that
// runs subgraphs also weighs the highest of their peaks, during its own step.

#ifndef SLUICE_SCHEDULER_SCHEDULE_H_
#define SLUICE_SCHEDULER_SCHEDULE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/id.h"
#include "sluice/ir/program.h"
#include "sluice/scheduler/problem.h"

namespace sluice {

using scheduler::Effort;

struct Schedule {
  std::vector<OpId> order;  // Every op, even if nothing reads its results.
  int64_t peak_bytes = 0;
  int64_t creation_order_peak_bytes = 0;
  // No valid order has a lower peak than this.
  int64_t lower_bound_bytes = 0;
  // The peak is proved to be the lowest possible: it equals the bound.
  bool optimal = false;
};

// Follows the objective of order.h. A program that does not verify is
// kInvalidArgument, and an unknown graph kOutOfRange. An ordering cycle, in the
// graph or in one that it runs, is kFailedPrecondition and names its ops.
absl::StatusOr<Schedule> ScheduleGraph(const Program& program, GraphId graph,
                                       Effort effort = Effort::kDefault);

// The same for the main graph.
absl::StatusOr<Schedule> ScheduleGraph(const Program& program,
                                       Effort effort = Effort::kDefault);

}  // namespace sluice

#endif  // SLUICE_SCHEDULER_SCHEDULE_H_
