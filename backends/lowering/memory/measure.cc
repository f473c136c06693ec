#include "sluice/backends/lowering/memory/measure.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/lowering/memory/cost.h"
#include "sluice/backends/lowering/plan/communication.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/explain.h"
#include "sluice/scheduler/lists.h"

namespace sluice::lowering {
namespace {

constexpr int kLargestExplained = 10;
// Keeps the product of nested loops' counts finite.
constexpr double kHighestCost = 1e200;

class Meter {
 public:
  Meter(const Draft& draft, const BlockProblem& posed,
        const BodyFootprints& bodies, const BufferTable& buffers,
        const ArrangeOptions& options)
      : steps_(draft.steps),
        notes_(draft.notes),
        problem_(posed.problem),
        temporaries_(posed.temporaries),
        indices_(posed.indices),
        bodies_(bodies),
        buffers_(buffers),
        options_(options) {}

  absl::Status Run(const scheduler::Ordering& ordering,
                   Arrangement& result) const {
    const int64_t arena_bytes = result.footprint.arena_bytes;
    SLUICE_ASSIGN_OR_RETURN(result.footprint, Peaks(ordering));
    result.footprint.arena_bytes = arena_bytes;
    result.footprint.widest_step_bytes = WidestStepBytes();
    Tally(ordering, result);
    return absl::OkStatus();
  }

 private:
  // Null unless it is the arena of a control step.
  const Footprint* BodyIn(const Draft::Temporary& temporary) const {
    const auto found = bodies_.find(temporary.Original());
    return found != bodies_.end() ? &found->second : nullptr;
  }

  // The problem with each body's arena replaced by another of its figures, if
  // that changes anything.
  std::optional<scheduler::Problem> WithBodies(auto bytes_of) const {
    std::optional<scheduler::Problem> changed;
    for (int i = 0; i < temporaries_.size(); ++i) {
      const Footprint* body = BodyIn(*temporaries_[i]);
      if (body == nullptr || bytes_of(*body) == body->arena_bytes) continue;
      if (!changed) changed = problem_;
      changed->buffers[i].bytes = bytes_of(*body);
    }
    return changed;
  }

  absl::StatusOr<Footprint> Peaks(const scheduler::Ordering& ordering) const {
    Footprint footprint = {.peak_bytes = ordering.peak_bytes,
                           .lower_bound_bytes = ordering.lower_bound_bytes};
    if (auto relaxed = WithBodies(std::mem_fn(&Footprint::lower_bound_bytes))) {
      SLUICE_ASSIGN_OR_RETURN(const scheduler::Ordering best,
                              scheduler::Order(*relaxed, options_.effort));
      footprint.lower_bound_bytes = best.lower_bound_bytes;
    }
    const auto as_created = WithBodies([](const Footprint& body) {
      return std::max(body.arena_bytes, body.creation_order_peak_bytes);
    });
    SLUICE_ASSIGN_OR_RETURN(const std::vector<int32_t> creation_order,
                            scheduler::CreationOrder(problem_));
    footprint.creation_order_peak_bytes = scheduler::PeakBytes(
        as_created ? *as_created : problem_, creation_order);
    if (options_.explain) {
      SLUICE_ASSIGN_OR_RETURN(footprint.explanation, Explain(ordering));
      footprint.timelines = {std::make_shared<const Timeline>(
          Record(ordering.order, creation_order,
                 as_created ? *as_created : problem_))};
    }
    return footprint;
  }

  int64_t WidestStepBytes() const {
    std::vector<int64_t> widths(steps_.size() + 1);
    for (int i = 0; i < temporaries_.size(); ++i) {
      const Footprint* body = BodyIn(*temporaries_[i]);
      const scheduler::Buffer& buffer = problem_.buffers[i];
      int32_t last = -1;
      for (const int32_t node : buffer.nodes) {
        if (std::exchange(last, node) != node)
          widths[node] +=
              body != nullptr ? body->widest_step_bytes : buffer.bytes;
      }
    }
    return std::ranges::max(widths);
  }

  Timeline Record(const std::vector<int32_t>& order,
                  const std::vector<int32_t>& creation_order,
                  const scheduler::Problem& as_created) const {
    Timeline timeline = {.created_live_bytes =
                             scheduler::LiveBytes(as_created, creation_order)};
    for (int i = 0; i < temporaries_.size(); ++i) {
      const auto& temporary = *temporaries_[i];
      const Footprint* body = BodyIn(temporary);
      timeline.allocations.push_back(
          {.offset = buffers_[temporary.buffer].place.offset,
           .bytes = problem_.buffers[i].bytes,
           .type = temporary.type,
           .bodies = body != nullptr ? body->timelines : Timelines()});
    }
    const std::vector<int64_t> live = scheduler::LiveBytes(problem_, order);
    const std::vector<int32_t> positions = scheduler::Inverse(order);
    for (int32_t i = 0; i < order.size(); ++i) {
      timeline.scheduled.push_back({steps_[order[i]].name, live[i]});
      for (const Access& access : notes_[order[i]].accesses) {
        const int32_t index = indices_[access.buffer];
        if (index == BufferNumbers::kNone) continue;
        Timeline::Allocation& allocation = timeline.allocations[index];
        auto& users = access.writes ? allocation.writers : allocation.readers;
        if (users.empty() || users.back() != i) users.push_back(i);
      }
    }
    for (int32_t node = 0; node < steps_.size(); ++node) {
      // Its finish is the next step of the draft.
      const auto* step = std::get_if<CollectiveStep>(&steps_[node].work);
      if (step == nullptr || step->finishes) continue;
      timeline.collectives.push_back({positions[node], positions[node + 1],
                                      std::string(step->collective.Label()),
                                      static_cast<int64_t>(SentBytes(*step))});
    }
    for (int32_t node : creation_order) {
      timeline.created.push_back(positions[node]);
    }
    return timeline;
  }

  // Adds up the costs, the bodies' included, and notes what is live beside each
  // body. A loop with a condition counts as one pass.
  void Tally(const scheduler::Ordering& ordering, Arrangement& result) const {
    Footprint& footprint = result.footprint;
    for (int i = 0; i < steps_.size(); ++i) {
      footprint.cost += EstimatedCost(steps_[i], notes_[i]);
    }
    const std::vector<int32_t> positions = scheduler::Inverse(ordering.order);
    const std::vector<int64_t> live =
        scheduler::LiveBytes(problem_, ordering.order);
    const int64_t holes = footprint.arena_bytes - footprint.peak_bytes;
    for (int i = 0; i < temporaries_.size(); ++i) {
      const Footprint* body = BodyIn(*temporaries_[i]);
      if (body == nullptr) continue;
      const scheduler::Buffer& arena = problem_.buffers[i];
      const int32_t node = arena.nodes[0];
      result.beside_bodies.emplace_back(
          temporaries_[i]->Original(),
          live[positions[node]] - arena.bytes + holes);
      const auto* loop = std::get_if<LoopStep>(&steps_[node].work);
      const auto passes = static_cast<double>(
          loop != nullptr && !loop->condition ? loop->max_trips.value_or(1)
                                              : 1);
      footprint.cost += std::min(body->cost * passes, kHighestCost);
      for (const RecomputedTensor& tensor : body->recomputed) {
        footprint.recomputed.emplace_back(tensor).cost *=
            std::min(passes, kHighestCost / body->cost);
      }
    }
  }

  absl::StatusOr<PeakExplanation> Explain(
      const scheduler::Ordering& ordering) const {
    SLUICE_ASSIGN_OR_RETURN(const scheduler::Explanation found,
                            scheduler::Explain(problem_, ordering));
    PeakExplanation result;
    if (found.peak_node >= 0) result.peak_step = steps_[found.peak_node].name;
    auto& largest = result.largest;
    for (const scheduler::LiveBuffer& live : found.live_at_peak) {
      const Draft::Temporary& temporary = *temporaries_[live.buffer];
      const Footprint* body = BodyIn(temporary);
      if (body != nullptr && body->explanation) {
        const PeakExplanation& inner = *body->explanation;
        if (!inner.largest.empty()) result.peak_step = inner.peak_step;
        largest.insert(largest.end(), inner.largest.begin(),
                       inner.largest.end());
      } else {
        largest.push_back({live.bytes, temporary.What(),
                           steps_[live.first_node].name,
                           steps_[live.last_node].name});
      }
    }
    std::ranges::stable_sort(largest, std::greater(),
                             &PeakExplanation::LiveTensor::bytes);
    if (largest.size() > kLargestExplained) largest.resize(kLargestExplained);
    return result;
  }

  const std::vector<Step>& steps_;
  const std::vector<Draft::Note>& notes_;
  const scheduler::Problem& problem_;
  const std::vector<const Draft::Temporary*>& temporaries_;
  const BufferNumbers& indices_;
  const BodyFootprints& bodies_;
  const BufferTable& buffers_;
  const ArrangeOptions& options_;
};

}  // namespace

absl::Status Measure(const Draft& draft, const BlockProblem& posed,
                     const scheduler::Ordering& ordering,
                     const BodyFootprints& bodies, const BufferTable& buffers,
                     const ArrangeOptions& options, Arrangement& result) {
  return Meter(draft, posed, bodies, buffers, options).Run(ordering, result);
}

}  // namespace sluice::lowering
