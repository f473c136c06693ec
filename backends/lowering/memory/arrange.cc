#include "sluice/backends/lowering/memory/arrange.h"

#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "sluice/backends/lowering/memory/block_problem.h"
#include "sluice/backends/lowering/memory/fetch_ahead.h"
#include "sluice/backends/lowering/memory/measure.h"
#include "sluice/backends/lowering/memory/overlap.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/pack.h"

namespace sluice::lowering {
namespace {

using scheduler::SortUnique;

// Removes each barrier whose neighbours can be linked without adding edges.
// Returns where the remaining steps were.
std::vector<int32_t> DissolveBarriers(Draft& draft) {
  std::vector<Step>& steps = draft.steps;
  std::vector<Draft::Note>& notes = draft.notes;
  std::vector<int32_t> sources;
  std::vector<int32_t> successors(steps.size());
  for (const Step& step : steps) {
    for (int32_t before : step.after) ++successors[before];
  }
  // For each old step, the remaining ones that stand for it.
  using Steps = absl::InlinedVector<int32_t, 4>;
  std::vector<Steps> stand_ins(steps.size());
  int32_t count = 0;
  for (int32_t i = 0; i < steps.size(); ++i) {
    Steps after;
    for (int32_t before : steps[i].after) {
      Steps more = successors[before] == 1 ? std::move(stand_ins[before])
                                           : stand_ins[before];
      if (more.size() > after.size()) after.swap(more);
      after.insert(after.end(), more.begin(), more.end());
    }
    if (std::holds_alternative<BarrierStep>(steps[i].work) &&
        notes[i].accesses.empty() &&
        (std::ssize(after) - 1) * (successors[i] - 1) <= 1) {
      stand_ins[i] = std::move(after);
      continue;
    }
    steps[i].after.assign(after.begin(), after.end());
    if (count != i) {
      steps[count] = std::move(steps[i]);
      notes[count] = std::move(notes[i]);
    }
    stand_ins[i] = {count++};
    sources.push_back(i);
  }
  steps.resize(count);
  notes.resize(count);
  return sources;
}

// Makes steps[i] what steps[order[i]] was, in place, as there may be millions.
void Permute(std::vector<int32_t> order, std::vector<Step>& steps) {
  for (int32_t first = 0; first < order.size(); ++first) {
    if (order[first] == first) continue;
    Step held = std::move(steps[first]);
    int32_t i = first;
    for (; order[i] != first; i = std::exchange(order[i], i))
      steps[i] = std::move(steps[order[i]]);
    steps[i] = std::move(held);
    order[i] = i;
  }
}

// Moves the steps into the result, in order and with all their edges.
void Finish(Draft& draft, const BlockProblem& posed, const BufferTable& buffers,
            const std::vector<int32_t>& order, Arrangement& result) {
  const std::vector<int32_t> positions = scheduler::Inverse(order);
  const std::vector<scheduler::Edge> hazards = Hazards(draft, buffers, order);
  const scheduler::Lists predecessors =
      scheduler::Lists::Collect(posed.problem.num_nodes, [&](auto add) {
        for (const auto& [before, after] : hazards) add(after, before);
        for (const auto& [before, after] : posed.problem.edges)
          add(positions[after], positions[before]);
      }).SortedUnique();

  for (int32_t node : order) {
    const Draft::Note& note = draft.notes[node];
    const auto before = predecessors[positions[node]];
    draft.steps[node].after.assign(before.begin(), before.end());

    for (OpId origin : note.origins) result.origins.push_back(origin);
    for (const Access& access : note.accesses) {
      if (posed.indices[access.buffer] == BufferNumbers::kNone)
        result.outer_accesses.push_back(access);
    }
  }
  SortUnique(result.outer_accesses);
  Permute(order, draft.steps);
  result.block.steps = std::move(draft.steps);
}

}  // namespace

absl::StatusOr<Arrangement> Arrange(Draft draft, const BodyFootprints& bodies,
                                    BufferTable& buffers,
                                    const ArrangeOptions& options) {
  std::vector<int32_t> sources = DissolveBarriers(draft);
  const std::vector<scheduler::Transfer> transfers =
      AddFinishes(draft, sources);
  const BlockProblem posed(draft, buffers, options.alignment);
  const scheduler::Problem& problem = posed.problem;
  SLUICE_ASSIGN_OR_RETURN(
      scheduler::Ordering ordering,
      options.is_brief
          ? scheduler::internal::OrderBriefly(problem, options.effort)
          : scheduler::Order(problem, options.effort));
  SLUICE_ASSIGN_OR_RETURN(
      scheduler::Packing packing,
      scheduler::Pack(scheduler::Lifetimes(problem, ordering.order),
                      options.effort));
  std::vector<int32_t> tight_order = ordering.order;
  SLUICE_RETURN_IF_ERROR(OverlapTransfers(draft, problem, transfers,
                                          options.room.value_or(0),
                                          options.effort, ordering, packing));
  if (options.room > packing.arena_bytes) {
    if (const auto longer =
            LifetimesFetchingAhead(draft, problem, ordering.order)) {
      SLUICE_ASSIGN_OR_RETURN(scheduler::Packing ahead,
                              scheduler::Pack(*longer, options.effort));
      if (options.room >= ahead.arena_bytes) packing = std::move(ahead);
    }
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
  result.sources = std::move(tight_order);
  if (options.for_recomputation) {
    SLUICE_ASSIGN_OR_RETURN(result.sources, scheduler::internal::FreeSooner(
                                                problem, result.sources));
  }
  for (int32_t& node : result.sources) node = sources[node];
  std::erase(result.sources, kNoSource);
  Finish(draft, posed, buffers, ordering.order, result);
  return result;
}

}  // namespace sluice::lowering
