#include "sluice/backends/lowering/budget/planner.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/assemble.h"
#include "sluice/backends/lowering/graph/text.h"
#include "sluice/backends/lowering/graph/verifier.h"
#include "sluice/backends/lowering/memory/budget_search.h"
#include "sluice/backends/lowering/memory/place.h"
#include "sluice/backends/lowering/memory/text.h"
#include "sluice/backends/lowering/memory/verifier.h"
#include "sluice/backends/lowering/plan/text.h"
#include "sluice/backends/lowering/plan/verifier.h"
#include "sluice/backends/lowering/select/select.h"
#include "sluice/backends/lowering/select/text.h"
#include "sluice/backends/lowering/select/verifier.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

absl::StatusOr<Trial> PlaceAndAssemble(
    const Planner& planner, Selection selection, std::optional<int64_t> room,
    const std::vector<int64_t>& allowances = {}) {
  const LowerOptions& options = planner.options;
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kSelect, selection, options));
  SLUICE_ASSIGN_OR_RETURN(Placement placement,
                          Place(std::move(selection),
                                {planner.target.alignment(), options.effort,
                                 room, options.explain, planner.is_brief},
                                allowances));
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kMemory, placement, options));
  Trial trial = {.usages = std::move(placement.usages)};
  for (const std::optional<Arrangement>& context : placement.contexts) {
    if (context)
      trial.widest_step_bytes = std::max(trial.widest_step_bytes,
                                         context->footprint.widest_step_bytes);
  }
  SLUICE_ASSIGN_OR_RETURN(trial.plan,
                          Assemble(planner.program, std::move(placement)));
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kPlan, trial.plan, options));
  return trial;
}

}  // namespace

absl::StatusOr<Trial> Planner::Plain(const FlatProgram& flat,
                                     std::optional<int64_t> room) const {
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kGraph, flat, options));
  return PlaceAndAssemble(*this, Select(flat, target), room);
}

absl::StatusOr<Trial> Planner::Plain(FlatProgram&& flat,
                                     std::optional<int64_t> room) const {
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kGraph, flat, options));
  Selection selection = Select(flat, target);
  flat = {};
  return PlaceAndAssemble(*this, std::move(selection), room);
}

absl::StatusOr<Trial> Planner::Recomputing(const FlatProgram& flat, Trial plain,
                                           int64_t budget) const {
  const Selection selection = Select(flat, target, {.for_recomputation = true});
  BudgetSearch search(budget);
  std::vector<BlockUsage> usages = plain.usages;
  Trial smallest = std::move(plain);
  while (smallest.arena_bytes() > budget && search.NextPass(usages)) {
    SLUICE_ASSIGN_OR_RETURN(
        Trial trial,
        PlaceAndAssemble(*this, selection, std::nullopt, search.allowances()));
    usages = trial.usages;
    if (trial.arena_bytes() < smallest.arena_bytes())
      smallest = std::move(trial);
  }
  return smallest;
}

}  // namespace sluice::lowering
