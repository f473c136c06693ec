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

// `plain` is what planner.Plain gave for `flat`. If no plan meets the budget,
// this is the smallest that was found, with an explanation. A budget of its
// size is met, and one of nine tenths of that is not.
absl::StatusOr<Plan> SearchArena(const Planner& planner,
                                 const FlatProgram& flat, Trial plain,
                                 int64_t budget);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_BUDGET_ARENA_SEARCH_H_
