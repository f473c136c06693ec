#include "sluice/backends/lowering/lower.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "sluice/backends/lowering/attention/composites.h"
#include "sluice/backends/lowering/attention/recognize.h"
#include "sluice/backends/lowering/budget/arena_search.h"
#include "sluice/backends/lowering/budget/planner.h"
#include "sluice/backends/lowering/budget/refusal.h"
#include "sluice/backends/lowering/graph/flatten.h"
#include "sluice/backends/lowering/graph/simplify.h"
#include "sluice/backends/lowering/late_weights/fit_total.h"
#include "sluice/backends/lowering/narrow/read_narrow.h"
#include "sluice/backends/lowering/replicas/bind.h"
#include "sluice/backends/lowering/replicas/prepare.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"

namespace sluice::lowering {
namespace {

// So that a Program is inspected as the results of later stages are.
struct Transformed {
  friend std::string ToText(Transformed self) { return Listing(self.program); }
  friend absl::Status Verify(Transformed self) {
    return sluice::Verify(self.program);
  }

  const Program& program;
};

absl::StatusOr<Plan> WithinBudget(const Planner& planner,
                                  const FlatProgram& flat, Trial plain) {
  const int64_t budget = planner.options.memory_budget.value_or(INT64_MAX);
  SLUICE_ASSIGN_OR_RETURN(Plan plan,
                          SearchArena(planner, flat, std::move(plain), budget,
                                      OnMiss::kSeekSmallest));
  if (plan.memory.arena_bytes > budget) return Refusal(budget, plan.memory);
  return plan;
}

absl::StatusOr<Plan> WithinTotal(const Planner& given, const FlatProgram& flat,
                                 const Plan& plain) {
  // The texts of each plan's stages wait until it is known which is chosen.
  using Texts = std::map<std::string_view, std::string>;
  std::map<std::pair<int64_t, double>, Texts> texts;  // By arena and cost.
  Texts latest;
  Planner planner = given;
  if (given.options.dump) {
    planner.options.dump = [&](std::string_view stage, std::string text) {
      latest[stage] = std::move(text);
    };
  }
  const auto fit = [&](const FlatProgram& variant,
                       std::optional<int64_t> budget) -> absl::StatusOr<Plan> {
    SLUICE_ASSIGN_OR_RETURN(Trial trial, planner.Plain(variant, budget));
    const OnMiss on_miss =
        budget == 0 ? OnMiss::kSeekSmallest : OnMiss::kGiveUp;
    SLUICE_ASSIGN_OR_RETURN(Plan plan,
                            SearchArena(planner, variant, std::move(trial),
                                        budget.value_or(INT64_MAX), on_miss));
    texts[{plan.memory.arena_bytes, plan.cost}] = std::exchange(latest, {});
    return plan;
  };
  SLUICE_ASSIGN_OR_RETURN(Plan plan, FitTotalMemory(flat, plain, planner.target,
                                                    planner.options, fit));
  for (auto& [stage, text] : texts[{plan.memory.arena_bytes, plan.cost}])
    given.options.dump(stage, std::move(text));
  return plan;
}

absl::StatusOr<int64_t> ConstraintCost(Program program, int64_t peak_bytes,
                                       Target& target,
                                       const LowerOptions& options) {
  bool has_edges = false;
  for (Graph& graph : program.graphs) {
    has_edges |= !std::exchange(graph.edges, {}).empty();
  }
  if (!has_edges) return 0;
  SLUICE_ASSIGN_OR_RETURN(
      const Plan free,
      Lower(program, target,
            {.effort = options.effort, .replication = options.replication}));
  return std::max<int64_t>(peak_bytes - free.memory.peak_bytes, 0);
}

// `most_joined_bytes` is set for a program that has been bound to its replicas.
absl::StatusOr<Plan> RunStages(const Program& program, Target& target,
                               const LowerOptions& options,
                               std::optional<int64_t> most_joined_bytes) {
  SLUICE_ASSIGN_OR_RETURN(const transforms::Rewritten simple,
                          Simplify(program));
  SLUICE_RETURN_IF_ERROR(
      Inspect(Stage::kTransforms, Transformed{simple.program()}, options));
  Additions additions;
  SLUICE_ASSIGN_OR_RETURN(
      FlatProgram flat,
      Flatten(simple, target.speculation_limit(),
              AttentionComposites(simple.program(), target, additions)));
  RecognizeAttention(flat, target, additions);
  ReadNarrowTensors(flat, target, additions);
  if (most_joined_bytes) {
    SLUICE_RETURN_IF_ERROR(PrepareCollectives(flat, options.replication,
                                              *most_joined_bytes, additions));
  }
  const Planner planner = {program, target, options, options.is_brief};
  if (!options.memory_budget && !options.total_memory && !options.explain) {
    SLUICE_ASSIGN_OR_RETURN(Trial plain, planner.Plain(std::move(flat)));
    return std::move(plain.plan);
  }
  SLUICE_ASSIGN_OR_RETURN(
      Trial plain,
      planner.Plain(
          flat, options.total_memory ? std::nullopt : options.memory_budget));
  const int64_t plain_peak = plain.plan.memory.peak_bytes;
  SLUICE_ASSIGN_OR_RETURN(Plan plan,
                          options.total_memory
                              ? WithinTotal(planner, flat, plain.plan)
                              : WithinBudget(planner, flat, std::move(plain)));
  if (!options.explain) plan.memory.explanation.reset();
  if (plan.memory.explanation) {
    SLUICE_ASSIGN_OR_RETURN(
        plan.memory.explanation->constraint_cost_bytes,
        ConstraintCost(program, plain_peak, target, options));
  }
  return plan;
}

absl::StatusOr<Plan> ForReplicas(const Program& program, Target& target,
                                 const LowerOptions& options) {
  constexpr int64_t kMostJoinedBytes = 1 << 20;
  constexpr int kJoinedShare = 16;  // One part in so many of a budget.
  SLUICE_ASSIGN_OR_RETURN(const Program bound,
                          BindToReplicas(program, options.replication.count));
  const int64_t budget = std::min(options.memory_budget.value_or(INT64_MAX),
                                  options.total_memory.value_or(INT64_MAX));
  absl::StatusOr<Plan> plan =
      RunStages(bound, target, options,
                std::min(kMostJoinedBytes, budget / kJoinedShare));
  // A budget that can be met is never missed for the sake of joining.
  if (!absl::IsResourceExhausted(plan.status()) ||
      options.replication.count == 1)
    return plan;
  return RunStages(bound, target, options, 0);
}

}  // namespace

absl::StatusOr<Plan> Lower(const Program& program, Target& target,
                           const LowerOptions& options) {
  absl::StatusOr<Plan> plan =
      UsesReplicas(program) || !options.replication.replicated.empty()
          ? ForReplicas(program, target, options)
          : RunStages(program, target, options, std::nullopt);
  if (plan.ok()) plan->memory.replicas = options.replication.count;
  return plan;
}

}  // namespace sluice::lowering
