#include "sluice/scheduler/explain.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

absl::StatusOr<Explanation> Explain(const Problem& problem,
                                    const Ordering& ordering) {
  const std::vector<int32_t>& order = ordering.order;
  SLUICE_RETURN_IF_ERROR(ValidateOrder(problem, order));
  SLUICE_ASSIGN_OR_RETURN(const std::vector<int32_t> created,
                          CreationOrder(problem));
  Explanation result;
  if (order.empty()) return result;
  result.creation_order_peak_bytes = PeakBytes(problem, created);
  const std::vector<int64_t> live = LiveBytes(problem, order);
  result.peak_step =
      static_cast<int32_t>(std::ranges::max_element(live) - live.begin());
  result.peak_node = order[result.peak_step];

  const std::vector<int32_t> step = Inverse(order);
  const std::vector<Lifetime> lifetimes = Lifetimes(problem, order);
  for (int32_t b = 0; b < std::ssize(lifetimes); ++b) {
    const auto [begin, end, bytes] = lifetimes[b];
    if (result.peak_step < begin || result.peak_step >= end) continue;
    const Buffer& buffer = problem.buffers[b];
    result.live_at_peak.push_back(
        {.buffer = b,
         .bytes = bytes,
         .first_node = order[begin],
         .last_node = std::ranges::max(
             buffer.nodes, {}, [&](int32_t node) { return step[node]; }),
         .live_to_end = buffer.live_to_end});
  }
  std::ranges::stable_sort(result.live_at_peak, std::greater<>(),
                           &LiveBuffer::bytes);
  return result;
}

}  // namespace sluice::scheduler
