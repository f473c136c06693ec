#include "sluice/backends/lowering/lower.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "sluice/backends/lowering/assemble.h"
#include "sluice/backends/lowering/attention/composites.h"
#include "sluice/backends/lowering/attention/recognize.h"
#include "sluice/backends/lowering/graph/flatten.h"
#include "sluice/backends/lowering/graph/simplify.h"
#include "sluice/backends/lowering/graph/text.h"
#include "sluice/backends/lowering/graph/verifier.h"
#include "sluice/backends/lowering/late_weights/fit_total.h"
#include "sluice/backends/lowering/memory/budget_search.h"
#include "sluice/backends/lowering/memory/place.h"
#include "sluice/backends/lowering/memory/text.h"
#include "sluice/backends/lowering/memory/verifier.h"
#include "sluice/backends/lowering/plan/text.h"
#include "sluice/backends/lowering/plan/verifier.h"
#include "sluice/backends/lowering/select/select.h"
#include "sluice/backends/lowering/select/text.h"
#include "sluice/backends/lowering/select/verifier.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"

namespace sluice::lowering {
namespace {

enum class Stage : uint8_t { kTransforms, kGraph, kSelect, kMemory, kPlan };

std::string ToText(const Program& program) { return Listing(program); }

absl::Status Inspect(Stage which, const auto& result,
                     const LowerOptions& options) {
  const std::string_view stage = kStageNames[static_cast<int>(which)];
  if (options.dump) options.dump(stage, ToText(result));
  if (!options.verify) return absl::OkStatus();
  return Annotate(Verify(result), "after the ", stage, " stage");
}

// A plan, with what each of its blocks took.
struct Pass {
  Plan plan;
  std::vector<BlockUsage> usages;
};

absl::StatusOr<Pass> PlaceAndAssemble(
    const Program& program, Selection selection, const Target& target,
    const LowerOptions& options, const std::vector<int64_t>& allowances = {}) {
  SLUICE_ASSIGN_OR_RETURN(Placement placement,
                          Place(std::move(selection),
                                {target.alignment(), options.effort,
                                 options.memory_budget, options.explain},
                                allowances));
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kMemory, placement, options));
  Pass pass = {.usages = std::move(placement.usages)};
  SLUICE_ASSIGN_OR_RETURN(pass.plan, Assemble(program, std::move(placement)));
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kPlan, pass.plan, options));
  return pass;
}

// Meets a budget that `pass`, which recomputes nothing, has missed. Each large
// result is let go as soon as it can be.
absl::StatusOr<Plan> Recompute(const Program& program, FlatProgram flat,
                               Pass pass, int64_t budget, Target& target,
                               const LowerOptions& options) {
  pass.plan = {.memory = std::move(pass.plan.memory)};
  const Selection selection = Select(flat, target, {.for_recomputation = true});
  flat = {};
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kSelect, selection, options));
  const MemoryReport plain = pass.plan.memory;
  BudgetSearch search(budget);
  while (pass.plan.memory.arena_bytes > budget) {
    if (!search.NextPass(pass.usages)) {
      if (options.total_memory) break;
      return ResourceExhausted(
          "the memory budget of ", budget,
          " bytes cannot be met, even by recomputing: the smallest arena "
          "found needs ",
          std::min(pass.plan.memory.arena_bytes, plain.arena_bytes), " bytes");
    }
    pass = {};
    SLUICE_ASSIGN_OR_RETURN(
        pass, PlaceAndAssemble(program, selection, target, options,
                               search.allowances()));
  }
  MemoryReport& report = pass.plan.memory;
  report.recomputation_saved_bytes = plain.arena_bytes - report.arena_bytes;
  report.creation_order_peak_bytes = plain.creation_order_peak_bytes;
  return std::move(pass.plan);
}

// As FitArena.
absl::StatusOr<Plan> FitForTotal(const Program& program,
                                 const FlatProgram& flat,
                                 std::optional<int64_t> budget, Target& target,
                                 LowerOptions options) {
  options.memory_budget = budget;
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kGraph, flat, options));
  Selection selection = Select(flat, target);
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kSelect, selection, options));
  SLUICE_ASSIGN_OR_RETURN(
      Pass pass,
      PlaceAndAssemble(program, std::move(selection), target, options));
  if (!budget || pass.plan.memory.arena_bytes <= *budget)
    return std::move(pass.plan);
  return Recompute(program, flat, std::move(pass), *budget, target, options);
}

absl::StatusOr<int64_t> ConstraintCost(Program program, int64_t peak_bytes,
                                       Target& target,
                                       scheduler::Effort effort) {
  bool has_edges = false;
  for (Graph& graph : program.graphs) {
    has_edges |= !std::exchange(graph.edges, {}).empty();
  }
  if (!has_edges) return 0;
  SLUICE_ASSIGN_OR_RETURN(const Plan free, Lower(program, target, {effort}));
  return std::max<int64_t>(peak_bytes - free.memory.peak_bytes, 0);
}

}  // namespace

absl::StatusOr<Plan> Lower(const Program& program, Target& target,
                           const LowerOptions& options) {
  SLUICE_ASSIGN_OR_RETURN(const transforms::Rewritten simple,
                          Simplify(program));
  SLUICE_RETURN_IF_ERROR(
      Inspect(Stage::kTransforms, simple.program(), options));
  Additions additions;
  SLUICE_ASSIGN_OR_RETURN(
      FlatProgram flat,
      Flatten(simple, target.speculation_limit(),
              AttentionComposites(simple.program(), target, additions)));
  RecognizeAttention(flat, target, additions);
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kGraph, flat, options));
  Selection selection = Select(flat, target);
  SLUICE_RETURN_IF_ERROR(Inspect(Stage::kSelect, selection, options));
  // It is large, and no longer needed.
  if (!options.memory_budget && !options.total_memory) flat = {};
  SLUICE_ASSIGN_OR_RETURN(
      Pass pass,
      PlaceAndAssemble(program, std::move(selection), target, options));

  const int64_t plain_peak = pass.plan.memory.peak_bytes;
  const int64_t budget = options.memory_budget.value_or(INT64_MAX);
  Plan plan;
  if (options.total_memory) {
    const auto fit = [&](const FlatProgram& variant,
                         std::optional<int64_t> arena) {
      return FitForTotal(program, variant, arena, target, options);
    };
    SLUICE_ASSIGN_OR_RETURN(
        plan, FitTotalMemory(flat, pass.plan, target, *options.total_memory,
                             options.memory_budget, fit));
  } else if (pass.plan.memory.arena_bytes <= budget) {
    plan = std::move(pass.plan);
  } else {
    SLUICE_ASSIGN_OR_RETURN(
        plan, Recompute(program, std::move(flat), std::move(pass), budget,
                        target, options));
  }
  if (plan.memory.explanation) {
    SLUICE_ASSIGN_OR_RETURN(
        plan.memory.explanation->constraint_cost_bytes,
        ConstraintCost(program, plain_peak, target, options.effort));
  }
  return plan;
}

}  // namespace sluice::lowering
