#include "sluice/backends/lowering/memory/overlap.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "sluice/backends/lowering/memory/cost.h"
#include "sluice/backends/lowering/plan/communication.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

// As EstimatedCost counts. A network is far slower than memory, and too high a
// guess only takes more of the room.
constexpr double kCostOfMessage = 1e6;
constexpr double kCostOfSentByte = 1024;

}  // namespace

std::vector<scheduler::Transfer> AddFinishes(Draft& draft,
                                             std::vector<int32_t>& sources) {
  std::vector<scheduler::Transfer> transfers;
  if (std::ranges::none_of(draft.steps, [](const Step& step) {
        return Communicates(step.work);
      })) {
    return transfers;
  }
  std::vector<Step> steps = std::exchange(draft.steps, {});
  std::vector<Draft::Note> notes = std::exchange(draft.notes, {});
  const std::vector<int32_t> old_sources = std::exchange(sources, {});
  const auto append = [&](Step step, Draft::Note note, int32_t source) {
    draft.steps.push_back(std::move(step));
    draft.notes.push_back(std::move(note));
    sources.push_back(source);
    return static_cast<int32_t>(sources.size()) - 1;
  };
  std::vector<int32_t> ends(steps.size());  // By old step.
  int32_t last_in_line = -1;
  for (int32_t i = 0; i < steps.size(); ++i) {
    for (int32_t& before : steps[i].after) before = ends[before];
    const int32_t start = ends[i] =
        append(std::move(steps[i]), std::move(notes[i]), old_sources[i]);
    Step& step = draft.steps[start];
    if (!Communicates(step.work)) continue;
    if (last_in_line >= 0) step.after.push_back(last_in_line);
    last_in_line = start;
    const auto* collective = std::get_if<CollectiveStep>(&step.work);
    if (collective == nullptr) continue;
    CollectiveStep finish = *collective;
    finish.finishes = true;
    ends[i] = append(
        {.work = finish, .after = {start}, .name = step.name + " (wait)"},
        {.accesses = draft.notes[start].accesses}, kNoSource);
    transfers.push_back(
        {start, ends[i], kCostOfMessage + kCostOfSentByte * SentBytes(finish)});
  }
  return transfers;
}

absl::Status OverlapTransfers(const Draft& draft,
                              const scheduler::Problem& problem,
                              const std::vector<scheduler::Transfer>& transfers,
                              int64_t room, scheduler::Effort effort,
                              scheduler::Ordering& ordering,
                              scheduler::Packing& packing) {
  if (transfers.empty()) return absl::OkStatus();
  std::vector<double> costs(draft.steps.size());
  for (int32_t i = 0; i < costs.size(); ++i)
    costs[i] = EstimatedCost(draft.steps[i], draft.notes[i]) +
               draft.notes[i].body_cost;
  room = std::max(room, packing.arena_bytes);
  // Packing leaves holes, which the live bytes do not show.
  for (const int64_t limit : {room, room - room / 16, room - room / 4}) {
    std::vector<int32_t> order =
        scheduler::Overlap(problem, ordering.order, transfers, costs, limit);
    SLUICE_ASSIGN_OR_RETURN(
        scheduler::Packing packed,
        scheduler::Pack(scheduler::Lifetimes(problem, order), effort));
    if (packed.arena_bytes > room) continue;
    ordering.peak_bytes = scheduler::PeakBytes(problem, order);
    ordering.optimal = ordering.peak_bytes == ordering.lower_bound_bytes;
    ordering.order = std::move(order);
    packing = std::move(packed);
    break;
  }
  return absl::OkStatus();
}

}  // namespace sluice::lowering
