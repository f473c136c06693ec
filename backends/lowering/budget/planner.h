// The stages from a flat program to a plan, which a search runs many times.

#ifndef SLUICE_BACKENDS_LOWERING_BUDGET_PLANNER_H_
#define SLUICE_BACKENDS_LOWERING_BUDGET_PLANNER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/lower_options.h"
#include "sluice/backends/lowering/memory/placement.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {

// A plan, with what a search needs to know of it.
struct Trial {
  Plan plan;
  int64_t widest_step_bytes = 0;
  std::vector<BlockUsage> usages;

  int64_t arena_bytes() const { return plan.memory.arena_bytes; }
};

struct Planner {
  // Repeats nothing. `room` is as in ArrangeOptions. An rvalue is let go as
  // soon as it can be.
  absl::StatusOr<Trial> Plain(const FlatProgram& flat,
                              std::optional<int64_t> room = {}) const;
  absl::StatusOr<Trial> Plain(FlatProgram&& flat,
                              std::optional<int64_t> room = {}) const;

  // Repeats steps to meet a budget that `plain` has missed. If none of its
  // plans does, it gives the smallest.
  absl::StatusOr<Trial> Recomputing(const FlatProgram& flat, Trial plain,
                                    int64_t budget) const;

  const Program& program;
  Target& target;
  LowerOptions options;
  bool is_brief = false;  // As in ArrangeOptions.
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_BUDGET_PLANNER_H_
