#include "sluice/tools/view/curve.h"

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"

namespace sluice::view {

absl::StatusOr<std::vector<CurvePoint>> TimeAgainstMemory(
    SessionOptions options,
    absl::FunctionRef<absl::StatusOr<MemoryReport>(const SessionOptions&)>
        plan) {
  constexpr double kLongestTime = 3;
  const bool is_total = options.total_memory.has_value();
  options.memory_budget = options.total_memory = std::nullopt;
  std::vector<CurvePoint> curve;
  while (curve.empty() || curve.back().relative_time < kLongestTime) {
    const absl::StatusOr<MemoryReport> report = plan(options);
    if (!curve.empty() && absl::IsResourceExhausted(report.status())) break;
    if (!report.ok()) return report.status();
    const double time = report->relative_time();
    while (curve.size() > 1 && curve.back().relative_time >= time)
      curve.pop_back();
    curve.push_back({report->arena_bytes, report->session_bytes(), time});
    const int64_t bytes =
        is_total ? report->session_bytes() : report->arena_bytes;
    if (bytes == 0) break;
    (is_total ? options.total_memory : options.memory_budget) = bytes / 5 * 3;
  }
  return curve;
}

}  // namespace sluice::view
