// Estimated time against memory, so that a user can choose a budget.

#ifndef SLUICE_TOOLS_VIEW_CURVE_H_
#define SLUICE_TOOLS_VIEW_CURVE_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sluice/backends/memory_report.h"
#include "sluice/backends/session_options.h"

namespace sluice::view {

struct CurvePoint {
  int64_t arena_bytes = 0;
  int64_t session_bytes = 0;
  double relative_time = 1;
};

// The plan without a budget, then those for falling budgets, until one is
// refused or takes several times as long. Each is smaller and slower than the
// one before. The budgets are for all that a session holds if `options` have a
// total_memory, and else for its arena.
absl::StatusOr<std::vector<CurvePoint>> TimeAgainstMemory(
    SessionOptions options,
    absl::FunctionRef<absl::StatusOr<MemoryReport>(const SessionOptions&)>
        plan);

}  // namespace sluice::view

#endif  // SLUICE_TOOLS_VIEW_CURVE_H_
