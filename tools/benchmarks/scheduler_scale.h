// Times the way from builder to packed arena on four very large programs.

#ifndef SLUICE_TOOLS_BENCHMARKS_SCHEDULER_SCALE_H_
#define SLUICE_TOOLS_BENCHMARKS_SCHEDULER_SCALE_H_

#include <cstdint>

#include "absl/status/status.h"

namespace sluice {

// Prints one row for each shape at `ops` / 10 and at `ops`.
absl::Status PrintSchedulerScale(int32_t ops);

}  // namespace sluice

#endif  // SLUICE_TOOLS_BENCHMARKS_SCHEDULER_SCALE_H_
