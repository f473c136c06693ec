#include "sluice/scheduler/order.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/dag.h"
#include "sluice/scheduler/exact.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

absl::StatusOr<Ordering> Order(const Problem& problem, Effort effort) {
  SLUICE_ASSIGN_OR_RETURN(const Sequence created, CreationOrder(problem));
  const Dag dag = MakeDag(problem, created);
  const Timeline timeline(dag, Identity(dag.size()));
  Budget budget(effort == Effort::kMax ? 1'000'000'000 : 100'000'000);

  // The stretches between barriers are independent problems.
  Ordering result;
  std::vector<std::pair<int32_t, Dag>> parts;
  std::vector<int32_t> barriers = Barriers(dag);
  barriers.push_back(dag.size());
  int32_t begin = 0;
  for (int32_t end : barriers) {
    if (begin < end)
      parts.emplace_back(begin, Window(dag, timeline, begin, end));
    begin = end + 1;
    if (end == dag.size()) break;
    result.peak_bytes = std::max(result.peak_bytes, timeline.live[end]);
  }
  result.lower_bound_bytes = result.peak_bytes;
  std::vector<Sequence> orders;
  for (const auto& [first, part] : parts) {
    Budget share(budget, 2'000'000);
    const auto exact = ExactLowestPeak(part, timeline.peak, share);
    orders.push_back(exact.value_or(Identity(part.size())));
    const int64_t peak = Timeline(part, orders.back()).peak;
    result.peak_bytes = std::max(result.peak_bytes, peak);
    if (exact) {
      result.lower_bound_bytes = std::max(result.lower_bound_bytes, peak);
    }
  }
  result.order = created;
  auto order = orders.begin();
  for (const auto& [first, part] : parts) {
    Budget share(budget, 2'000'000);
    Splice(ExactTieBreak(part, result.peak_bytes, share).value_or(*order++),
           first, result.order);
  }
  result.optimal = result.peak_bytes == result.lower_bound_bytes;
  return result;
}

}  // namespace sluice::scheduler
