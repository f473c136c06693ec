// Holds an as-built schedule to the rules of scheduler/schedule.h, by brute
// force and with none of the scheduler's code.

#ifndef SLUICE_TESTS_REFERENCE_SCHEDULE_CHECKER_H_
#define SLUICE_TESTS_REFERENCE_SCHEDULE_CHECKER_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "sluice/ir/id.h"
#include "sluice/ir/program.h"

namespace sluice::reference {

// `order` lists each op once, and honours data flow, in-place updates, ordering
// edges and execution contexts.
absl::Status CheckOrder(const Graph& graph, const std::vector<OpId>& order);

// The most bytes that are live at once. `callee_peaks` is by GraphId.
int64_t PeakBytes(const Graph& graph, const std::vector<OpId>& order,
                  const std::vector<int64_t>& callee_peaks);

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_SCHEDULE_CHECKER_H_
