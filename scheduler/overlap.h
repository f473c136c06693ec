// Lets transfers run beside other work.
//
// A transfer has two nodes, which start it and wait for it. The order with the
// least memory puts them next to each other. This moves them apart, wherever
// the bytes that are live leave room.

#ifndef SLUICE_SCHEDULER_OVERLAP_H_
#define SLUICE_SCHEDULER_OVERLAP_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

struct Transfer {
  int32_t start = 0;
  int32_t finish = 0;
  double cost = 0;  // How much other work would hide it.
};

// Another valid order. Each step that it changes has at most `limit` bytes
// live. `costs` are by node. The transfers share one link, which takes them in
// the order given. No buffer may be live_to_end.
std::vector<int32_t> Overlap(const Problem& problem, std::vector<int32_t> order,
                             absl::Span<const Transfer> transfers,
                             absl::Span<const double> costs, int64_t limit);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_OVERLAP_H_
