#include "sluice/backends/lowering/budget/recipe.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "absl/hash/hash.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

void AddToHash(const FlatGraph& graph, uint64_t& hash) {
  for (const FlatOp& op : graph.ops) {
    hash = absl::HashOf(hash, op.name, op.operands, op.results);
    if (const auto* loop = op.As<prim::Repeat>())
      hash = absl::HashOf(hash, loop->count);
    for (const ValueId result : op.results)
      hash = absl::HashOf(hash, graph.type(result).shape);
    for (const FlatBody& body : op.bodies) AddToHash(body.graph, hash);
  }
}

}  // namespace

Variant::Variant(const FlatProgram& flat, const Target& target,
                 const Recipe& recipe)
    : flat_(flat), recipe_(recipe) {
  if (recipe.saved_by_loops) {
    checkpointed_ = CheckpointLoops(flat, *recipe.saved_by_loops, additions_);
    exists_ = checkpointed_.has_value();
  }
  if (recipe.split && exists_) {
    split_ = Split(unsplit(), target, *recipe.split, additions_);
    exists_ = split_.has_value();
  }
}

uint64_t Variant::Fingerprint() const {
  uint64_t hash = absl::HashOf(recipe_.recompute_within);
  for (const auto& context : program().contexts) {
    if (context) AddToHash(context->graph, hash);
  }
  return hash;
}

absl::StatusOr<Trial> Variant::Lower(const Planner& planner,
                                     const Plan& plain) const {
  // What each means saves and costs is the difference from the plan before it.
  struct Figures {
    int64_t bytes;
    double time;
  };
  const auto figures_of = [&](const Plan& plan) {
    return Figures{plan.memory.arena_bytes, plan.cost / plain.cost};
  };
  const Figures unchanged = {plain.memory.arena_bytes, 1};
  Figures checkpointed = unchanged;
  Trial trial;
  if (checkpointed_) {
    SLUICE_ASSIGN_OR_RETURN(trial, planner.Plain(unsplit()));
    checkpointed = figures_of(trial.plan);
  }
  if (split_ || !checkpointed_) {
    SLUICE_ASSIGN_OR_RETURN(trial, planner.Plain(program()));
  }
  const Figures sliced = figures_of(trial.plan);
  if (recipe_.recompute_within) {
    SLUICE_ASSIGN_OR_RETURN(trial,
                            planner.Recomputing(program(), std::move(trial),
                                                *recipe_.recompute_within));
  }

  MemoryReport& report = trial.plan.memory;
  report.creation_order_peak_bytes = plain.memory.creation_order_peak_bytes;
  report.recomputation_saved_bytes =
      unchanged.bytes - checkpointed.bytes + sliced.bytes - report.arena_bytes;
  for (RecomputedTensor& tensor : report.recomputed) tensor.cost *= sliced.time;
  if (checkpointed_) {
    for (const RecomputedTensor& stack : checkpointed_->recomputed) {
      report.recomputed.emplace_back(stack).cost *=
          std::max(checkpointed.time - 1, 0.0);
    }
    std::ranges::stable_sort(report.recomputed, std::greater(),
                             &RecomputedTensor::cost);
  }
  report.recomputation_cost = 0;
  for (const RecomputedTensor& tensor : report.recomputed)
    report.recomputation_cost += tensor.cost;
  if (split_) {
    report.splitting_cost = std::max(sliced.time - checkpointed.time, 0.0);
    report.split = split_->splits;
    for (SplitOps& each : report.split) each.cost *= report.splitting_cost;
    std::ranges::stable_sort(report.split, std::greater(), &SplitOps::cost);
  }
  return trial;
}

}  // namespace sluice::lowering
