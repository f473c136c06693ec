// From a Program to a Plan: verify, inline, fuse, order, pack, find hazards.

#ifndef SLUICE_BACKENDS_LOWERING_LOWER_H_
#define SLUICE_BACKENDS_LOWERING_LOWER_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/plan.h"
#include "sluice/backends/lowering/target.h"
#include "sluice/ir/program.h"
#include "sluice/scheduler/problem.h"

namespace sluice::lowering {

struct LowerOptions {
  scheduler::Effort effort = scheduler::Effort::kDefault;
  // As SessionOptions::memory_budget.
  std::optional<int64_t> memory_budget;
  // Also fills in MemoryReport::explanation and the plan's timelines.
  bool explain = false;
};

absl::StatusOr<Plan> Lower(const Program& program, Target& target,
                           const LowerOptions& options = {});

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_LOWER_H_
