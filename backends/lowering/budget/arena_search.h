// Fits a program into an arena that ordering alone does not reach.
//
// The search tries a few recipes, each through the real stages, and keeps the
// one that fits with the least estimated time. It counts work and never looks
// at a clock, so a program gets the same plan on every machine.

#ifndef SLUICE_BACKENDS_LOWERING_BUDGET_ARENA_SEARCH_H_
#define SLUICE_BACKENDS_LOWERING_BUDGET_ARENA_SEARCH_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/budget/planner.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::lowering {

// What a search gives if no plan meets the budget.
enum class OnMiss : uint8_t {
  // The smallest that it finds, with an explanation. A budget of its size is
  // met, and one of nine tenths of that is not.
  kSeekSmallest,
  kGiveUp,  // The figures of `plain`. It also misses budgets near the smallest.
};

// `plain` is what planner.Plain gave for `flat`.
absl::StatusOr<Plan> SearchArena(const Planner& planner,
                                 const FlatProgram& flat, Trial plain,
                                 int64_t budget, OnMiss on_miss);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_BUDGET_ARENA_SEARCH_H_
