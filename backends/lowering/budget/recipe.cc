#include "sluice/backends/lowering/budget/recipe.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/hash/hash.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

void AddToHash(const FlatGraph& graph, uint64_t& hash) {
  const auto add = [&](const auto&... parts) {
    hash = absl::HashOf(hash, parts...);
  };
  add(graph.inputs, graph.outputs, graph.ops.size());
  // Positions and counts. The means add no larger constant.
  for (const auto& [value, array] : graph.constants) {
    if (array->element_count() == 1) add(value, array->bytes());
  }
  for (const FlatOp& op : graph.ops) {
    add(op.name, op.operands, op.results, op.after);
    if (op.source == nullptr) continue;
    add(op.source->primitive.name());
    for (const Attribute& attribute : op.source->primitive.attributes())
      add(attribute.value);
    for (const ValueId result : op.results)
      add(graph.type(result).dtype, graph.type(result).shape);
    for (const FlatBody& body : op.bodies) {
      add(body.results, body.expected_passes);
      AddToHash(body.graph, hash);
    }
  }
}

uint64_t FingerprintOf(const FlatProgram& program) {
  uint64_t hash = 0;
  for (const auto& context : program.contexts) {
    if (context) AddToHash(context->graph, hash);
  }
  return hash;
}

// Lowers a program without repeats, unless its figures are known and will do.
absl::StatusOr<Trial> PlainTrial(const Planner& planner,
                                 const FlatProgram& program,
                                 uint64_t fingerprint, bool needs_steps,
                                 KnownTrials& known) {
  const auto found = known.find(fingerprint);
  if (found != known.end() && !needs_steps) return found->second;
  SLUICE_ASSIGN_OR_RETURN(Trial trial, planner.Plain(program));
  Trial& figures = known[fingerprint];
  figures.plan.memory.arena_bytes = trial.arena_bytes();
  figures.plan.cost = trial.plan.cost;
  figures.usages = trial.usages;
  return trial;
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
  if (exists_) fingerprint_ = FingerprintOf(program());
}

uint64_t Variant::Fingerprint() const {
  return absl::HashOf(fingerprint_, recipe_.recompute_within);
}

absl::StatusOr<Trial> Variant::Lower(const Planner& planner, const Plan& plain,
                                     KnownTrials& known) const {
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
  if (checkpointed_ && split_) {
    SLUICE_ASSIGN_OR_RETURN(
        const Trial whole,
        PlainTrial(planner, unsplit(), FingerprintOf(unsplit()),
                   /*needs_steps=*/false, known));
    checkpointed = figures_of(whole.plan);
  }
  const std::optional<int64_t>& within = recipe_.recompute_within;
  const bool has_steps = !within || !known.contains(fingerprint_);
  SLUICE_ASSIGN_OR_RETURN(
      Trial trial,
      PlainTrial(planner, program(), fingerprint_, has_steps, known));
  const Figures sliced = figures_of(trial.plan);
  if (checkpointed_ && !split_) checkpointed = sliced;
  if (within) {
    SLUICE_ASSIGN_OR_RETURN(
        trial, planner.Recomputing(program(), std::move(trial), *within));
  }
  // If no repeat helps, the plan is the one without any.
  if (!has_steps && trial.arena_bytes() == sliced.bytes) {
    SLUICE_ASSIGN_OR_RETURN(trial, planner.Plain(program()));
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
