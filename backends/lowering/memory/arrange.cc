#include "sluice/backends/lowering/memory/arrange.h"

#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "sluice/backends/lowering/memory/block_problem.h"
#include "sluice/backends/lowering/memory/measure.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/pack.h"

namespace sluice::lowering {
namespace {

using scheduler::SortUnique;

// Removes each barrier whose neighbours can be linked without adding edges.
// Returns where the remaining steps were.
std::vector<int32_t> DissolveBarriers(std::vector<Draft::Entry>& steps) {
  std::vector<int32_t> sources;
  std::vector<int32_t> successors(steps.size());
  for (const Draft::Entry& entry : steps) {
    for (int32_t before : entry.step.after) ++successors[before];
  }
  // For each old step, the remaining ones that stand for it.
  std::vector<std::vector<int32_t>> stand_ins(steps.size());
  int32_t count = 0;
  for (int32_t i = 0; i < steps.size(); ++i) {
    std::vector<int32_t> after;
    for (int32_t before : steps[i].step.after) {
      std::vector<int32_t> more = successors[before] == 1
                                      ? std::move(stand_ins[before])
                                      : stand_ins[before];
      if (more.size() > after.size()) after.swap(more);
      after.insert(after.end(), more.begin(), more.end());
    }
    if (std::holds_alternative<BarrierStep>(steps[i].step.work) &&
        steps[i].accesses.empty() &&
        (std::ssize(after) - 1) * (successors[i] - 1) <= 1) {
      stand_ins[i] = std::move(after);
      continue;
    }
    steps[i].step.after = std::move(after);
    if (count != i) steps[count] = std::move(steps[i]);
    stand_ins[i] = {count++};
    sources.push_back(i);
  }
  steps.resize(count);
  return sources;
}

// Moves the steps into the result, in order and with all their edges.
void Finish(Draft& draft, const BlockProblem& posed, const BufferTable& buffers,
            const std::vector<int32_t>& order, Arrangement& result) {
  const std::vector<int32_t> positions = scheduler::Inverse(order);
  std::vector<scheduler::Edge> edges = Hazards(draft, buffers, order);
  for (const auto& [before, after] : posed.problem.edges) {
    edges.push_back({positions[before], positions[after]});
  }
  SortUnique(edges);

  result.block.steps.reserve(order.size());
  for (int32_t node : order) {
    Draft::Entry& entry = draft.steps[node];
    entry.step.after.clear();
    result.block.steps.push_back(std::move(entry.step));
    for (OpId origin : entry.origins) result.origins.push_back(origin);
    for (const Access& access : entry.accesses) {
      if (!posed.indices.contains(access.buffer))
        result.outer_accesses.push_back(access);
    }
  }
  SortUnique(result.outer_accesses);
  for (const auto& [before, after] : edges) {
    result.block.steps[after].after.push_back(before);
  }
}

}  // namespace

absl::StatusOr<Arrangement> Arrange(Draft draft, const BodyFootprints& bodies,
                                    BufferTable& buffers,
                                    const ArrangeOptions& options) {
  const std::vector<int32_t> sources = DissolveBarriers(draft.steps);
  const BlockProblem posed(draft, buffers, options.alignment);
  const scheduler::Problem& problem = posed.problem;
  SLUICE_ASSIGN_OR_RETURN(const scheduler::Ordering ordering,
                          scheduler::Order(problem, options.effort));
  SLUICE_ASSIGN_OR_RETURN(
      scheduler::Packing packing,
      scheduler::Pack(scheduler::Lifetimes(problem, ordering.order),
                      options.effort));
  if (options.room > packing.arena_bytes) {
    packing = scheduler::Spread(problem, ordering.order, packing,
                                options.room.value_or(0));
  }
  for (int i = 0; i < posed.temporaries.size(); ++i) {
    buffers[posed.temporaries[i]->buffer].place = {draft.arena,
                                                   packing.offsets[i]};
  }

  Arrangement result = {.footprint = {.arena_bytes = packing.arena_bytes}};
  SLUICE_RETURN_IF_ERROR(
      Measure(draft, posed, ordering, bodies, buffers, options, result));
  result.sources.reserve(draft.steps.size());
  for (const int32_t node : ordering.order)
    result.sources.push_back(sources[node]);
  Finish(draft, posed, buffers, ordering.order, result);
  return result;
}

}  // namespace sluice::lowering
