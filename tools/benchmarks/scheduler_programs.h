// The scheduler's measurements on programs made with the builder.

#ifndef SLUICE_TOOLS_BENCHMARKS_SCHEDULER_PROGRAMS_H_
#define SLUICE_TOOLS_BENCHMARKS_SCHEDULER_PROGRAMS_H_

#include <cstdint>

#include "absl/status/status.h"

namespace sluice {

// Times the way from builder to packed arena for four shapes of program, at
// `ops` / 10 and at `ops`.
absl::Status PrintSchedulerScale(int32_t ops);

// Times a wide program on the CPU under growing memory budgets.
absl::Status PrintBudgetGain();

}  // namespace sluice

#endif  // SLUICE_TOOLS_BENCHMARKS_SCHEDULER_PROGRAMS_H_
