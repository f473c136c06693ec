// From a Program to a Plan, in five stages:
//
//   graph/simplify.h -> graph/flatten.h -> select/select.h -> memory/place.h
//       -> assemble.h

#ifndef SLUICE_BACKENDS_LOWERING_LOWER_H_
#define SLUICE_BACKENDS_LOWERING_LOWER_H_

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/ir/program.h"
#include "sluice/scheduler/problem.h"

namespace sluice::lowering {

inline constexpr std::array<std::string_view, 5> kStageNames = {
    "transforms", "graph", "select", "memory", "plan"};

struct LowerOptions {
  scheduler::Effort effort = scheduler::Effort::kDefault;
  // As SessionOptions::memory_budget.
  std::optional<int64_t> memory_budget;
  // Also fills in MemoryReport::explanation and the plan's timelines.
  bool explain = false;
  // Checks what each stage gives. That finds only faults in lowering itself.
  bool verify = false;
  // As in SessionOptions.
  bool allow_splitting = true;
  std::optional<int64_t> total_memory;
  // Gets the text of each of kStageNames. A stage that runs again under a
  // budget comes again.
  std::function<void(std::string_view stage, std::string text)> dump;
};

absl::StatusOr<Plan> Lower(const Program& program, Target& target,
                           const LowerOptions& options = {});

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_LOWER_H_
