#include "sluice/backends/lowering/arrange.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/coalesce.h"
#include "sluice/backends/lowering/cost.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/explain.h"
#include "sluice/scheduler/hazards.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/pack.h"

namespace sluice::lowering {
namespace {

constexpr int kLargestExplained = 10;
// Keeps the product of nested loops' counts finite.
constexpr double kHighestCost = 1e200;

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
        steps[i].touches.empty() &&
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

class Arranger {
 public:
  Arranger(Draft& draft, BufferTable& buffers, const LowerOptions& options)
      : draft_(draft),
        steps_(draft.steps),
        buffers_(buffers),
        options_(options) {}

  absl::StatusOr<Arrangement> Run(BufferId arena, int64_t alignment) {
    const std::vector<int32_t> sources = DissolveBarriers(steps_);
    PoseProblem(alignment);
    SLUICE_ASSIGN_OR_RETURN(const scheduler::Ordering ordering,
                            scheduler::Order(problem_, options_.effort));
    SLUICE_ASSIGN_OR_RETURN(
        scheduler::Packing packing,
        scheduler::Pack(scheduler::Lifetimes(problem_, ordering.order),
                        options_.effort));
    if (options_.memory_budget > packing.arena_bytes) {
      packing = scheduler::Spread(problem_, ordering.order, packing,
                                  options_.memory_budget.value_or(0));
    }
    for (int i = 0; i < temporaries_.size(); ++i) {
      buffers_[temporaries_[i]->buffer].place = {arena, packing.offsets[i]};
    }

    Arrangement result;
    SLUICE_ASSIGN_OR_RETURN(result.footprint, Measure(ordering));
    result.footprint.arena_bytes = packing.arena_bytes;
    Tally(ordering, result);
    result.sources.reserve(steps_.size());
    for (int32_t node : ordering.order) result.sources.push_back(sources[node]);
    Finish(ordering.order, result);
    return result;
  }

 private:
  void PoseProblem(int64_t alignment) {
    problem_.num_nodes = static_cast<int32_t>(steps_.size());
    for (const Draft::Temporary& temporary : draft_.temporaries) {
      const BufferTable::Entry& buffer = buffers_[temporary.buffer];
      if (buffer.place.buffer.valid()) continue;
      indices_[temporary.buffer] = static_cast<int32_t>(temporaries_.size());
      temporaries_.push_back(&temporary);
      problem_.buffers.push_back({AlignedUp(buffer.bytes, alignment)});
    }
    problem_.output_bytes.resize(steps_.size());
    std::vector<int32_t> order;
    for (int32_t i = 0; i < steps_.size(); ++i) {
      order.push_back(i);
      for (int32_t before : steps_[i].step.after) {
        problem_.edges.push_back({before, i});
      }
      for (const Touch& touch : steps_[i].touches) {
        const auto index = indices_.find(touch.buffer);
        if (index == indices_.end()) continue;
        scheduler::Buffer& buffer = problem_.buffers[index->second];
        if (buffer.nodes.empty()) problem_.output_bytes[i] += buffer.bytes;
        buffer.nodes.push_back(i);
      }
    }
    for (const scheduler::Edge& edge : Hazards(order)) {
      problem_.edges.push_back(edge);
    }
    SortUnique(problem_.edges);
  }

  // Between positions in `order`, wherever the buffers are placed by now.
  std::vector<scheduler::Edge> Hazards(
      const std::vector<int32_t>& order) const {
    std::vector<scheduler::Access> accesses;
    for (int32_t position = 0; position < order.size(); ++position) {
      for (const Touch& touch : steps_[order[position]].touches) {
        const auto [buffer, offset] = buffers_.Resolve({touch.buffer});
        accesses.push_back({position, buffer.index(), offset + touch.begin,
                            offset + touch.end, touch.writes});
      }
    }
    return scheduler::Hazards(accesses);
  }

  // The problem with each body's arena replaced by another of its figures, if
  // that changes anything.
  std::optional<scheduler::Problem> WithBodies(auto bytes_of) const {
    std::optional<scheduler::Problem> changed;
    for (int i = 0; i < temporaries_.size(); ++i) {
      const Footprint* body = temporaries_[i]->body.get();
      if (body == nullptr || bytes_of(*body) == body->arena_bytes) continue;
      if (!changed) changed = problem_;
      changed->buffers[i].bytes = bytes_of(*body);
    }
    return changed;
  }

  absl::StatusOr<Footprint> Measure(const scheduler::Ordering& ordering) const {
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

  Timeline Record(const std::vector<int32_t>& order,
                  const std::vector<int32_t>& creation_order,
                  const scheduler::Problem& as_created) const {
    Timeline timeline = {.created_live_bytes =
                             scheduler::LiveBytes(as_created, creation_order)};
    for (int i = 0; i < temporaries_.size(); ++i) {
      const auto& temporary = *temporaries_[i];
      timeline.tenants.push_back(
          {.offset = buffers_[temporary.buffer].place.offset,
           .bytes = problem_.buffers[i].bytes,
           .type = temporary.type,
           .bodies = temporary.body ? temporary.body->timelines : Timelines()});
    }
    const std::vector<int64_t> live = scheduler::LiveBytes(problem_, order);
    const std::vector<int32_t> positions = scheduler::Inverse(order);
    for (int32_t i = 0; i < order.size(); ++i) {
      timeline.scheduled.push_back({steps_[order[i]].step.name, live[i]});
      for (const Touch& touch : steps_[order[i]].touches) {
        const auto index = indices_.find(touch.buffer);
        if (index == indices_.end()) continue;
        Timeline::Tenant& tenant = timeline.tenants[index->second];
        auto& users = touch.writes ? tenant.writers : tenant.readers;
        if (users.empty() || users.back() != i) users.push_back(i);
      }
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
    footprint.recomputed = draft_.recomputed;
    for (const Draft::Entry& entry : steps_) {
      footprint.cost += EstimatedCost(entry);
    }
    const std::vector<int32_t> positions = scheduler::Inverse(ordering.order);
    const std::vector<int64_t> live =
        scheduler::LiveBytes(problem_, ordering.order);
    const int64_t holes = footprint.arena_bytes - footprint.peak_bytes;
    for (int i = 0; i < temporaries_.size(); ++i) {
      const Footprint* body = temporaries_[i]->body.get();
      if (body == nullptr) continue;
      const scheduler::Buffer& arena = problem_.buffers[i];
      const int32_t node = arena.nodes[0];
      result.bodies.push_back({temporaries_[i]->buffer,
                               live[positions[node]] - arena.bytes + holes});
      const auto* loop = std::get_if<LoopStep>(&steps_[node].step.work);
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
    if (found.peak_node >= 0)
      result.peak_step = steps_[found.peak_node].step.name;
    auto& largest = result.largest;
    for (const scheduler::LiveBuffer& live : found.live_at_peak) {
      const Draft::Temporary& temporary = *temporaries_[live.buffer];
      if (temporary.body != nullptr && temporary.body->explanation) {
        const PeakExplanation& inner = *temporary.body->explanation;
        if (!inner.largest.empty()) result.peak_step = inner.peak_step;
        largest.insert(largest.end(), inner.largest.begin(),
                       inner.largest.end());
      } else {
        largest.push_back({live.bytes, temporary.What(),
                           steps_[live.first_node].step.name,
                           steps_[live.last_node].step.name});
      }
    }
    std::ranges::stable_sort(largest, std::greater(),
                             &PeakExplanation::LiveTensor::bytes);
    if (largest.size() > kLargestExplained) largest.resize(kLargestExplained);
    return result;
  }

  void Finish(const std::vector<int32_t>& order, Arrangement& result) {
    const std::vector<int32_t> positions = scheduler::Inverse(order);
    std::vector<scheduler::Edge> edges = Hazards(order);
    for (const auto& [before, after] : problem_.edges) {
      edges.push_back({positions[before], positions[after]});
    }
    SortUnique(edges);

    result.block.steps.reserve(order.size());
    for (int32_t node : order) {
      Draft::Entry& entry = steps_[node];
      entry.step.after.clear();
      result.block.steps.push_back(std::move(entry.step));
      for (OpId origin : entry.origins) result.origins.push_back(origin);
      for (const Touch& touch : entry.touches) {
        if (!indices_.contains(touch.buffer))
          result.outer_touches.push_back(touch);
      }
    }
    SortUnique(result.outer_touches);
    for (const auto& [before, after] : edges) {
      result.block.steps[after].after.push_back(before);
    }
  }

  const Draft& draft_;
  std::vector<Draft::Entry>& steps_;
  BufferTable& buffers_;
  const LowerOptions& options_;
  scheduler::Problem problem_;
  // The temporary behind each of the problem's buffers, and the reverse.
  std::vector<const Draft::Temporary*> temporaries_;
  absl::flat_hash_map<BufferId, int32_t> indices_;
};

}  // namespace

void Footprint::Share(const Footprint& other) {
  if (other.peak_bytes > peak_bytes || !explanation) {
    explanation = other.explanation;
  }
  timelines.insert(timelines.end(), other.timelines.begin(),
                   other.timelines.end());
  for (int64_t Footprint::* figure :
       {&Footprint::arena_bytes, &Footprint::peak_bytes,
        &Footprint::lower_bound_bytes, &Footprint::creation_order_peak_bytes}) {
    this->*figure = std::max(this->*figure, other.*figure);
  }
  cost += other.cost;
  recomputed.insert(recomputed.end(), other.recomputed.begin(),
                    other.recomputed.end());
}

absl::StatusOr<Arrangement> Arrange(Draft draft, BufferId arena,
                                    int64_t alignment, BufferTable& buffers,
                                    const LowerOptions& options) {
  Coalesce(draft, buffers);
  return Arranger(draft, buffers, options).Run(arena, alignment);
}

}  // namespace sluice::lowering
