// Barriers split a problem into independent parts. The part with the highest
// peak gets the next round of search, each round dearer than its last, until
// that peak meets the bound or the work runs out. Then every part is tuned for
// the remaining keys, with the whole problem's peak as its cap.

#include "sluice/scheduler/order.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/ordering/dag.h"
#include "sluice/scheduler/ordering/exact.h"
#include "sluice/scheduler/ordering/greedy.h"
#include "sluice/scheduler/ordering/part.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {
namespace {

// Default allowances of work; a unit takes a nanosecond or two.
constexpr int64_t kMaxEffortFactor = 14;
constexpr int64_t kPolishWork = 10'000'000;

struct Allowances {
  int64_t most_extent;  // Beyond this, a problem gets no more search.
  int64_t exact_work_per_part;
  int64_t polish_work_per_extent;
};
constexpr Allowances kFull = {5000, 2'000'000, 1'000};
constexpr Allowances kBrief = {1200, 20'000, 200};

// Small problems get little work, since they gain nothing from more.
int64_t SearchWork(int64_t extent) {
  extent = std::max<int64_t>(extent, 600);
  return 24 * extent * extent;
}

void RunRound(int round, int64_t extent, Part& part, Budget& budget) {
  if (round == 0) {
    part.TryGreedyOrders(budget);
    Budget glance(budget, 200 * extent);
    part.SearchExhaustively(glance);
    return;
  }
  if (round == 1) {
    Budget third(budget, budget.left() / 3);
    part.Cut(third);
    return;
  }
  // A proof needs one long search, and annealing many short ones.
  const int attempt = round - 2;
  if (std::has_single_bit(static_cast<unsigned>(attempt + 1))) {
    Budget share(budget,
                 std::max<int64_t>(500 * extent, 1'000'000) * (attempt + 1));
    part.SearchExhaustively(share);
  }
  Budget share(budget, 3000 * extent * Luby(1 + attempt / 6));
  part.Anneal(attempt, share);
}

// The nodes of a longest path.
Sequence Backbone(const Dag& dag) {
  std::vector<int32_t> lengths(dag.size(), 1);
  const auto length = [&](int32_t node) { return lengths[node]; };
  for (int32_t node = 0; node < dag.size(); ++node) {
    for (const int32_t before : dag.predecessors[node])
      lengths[node] = std::max(lengths[node], lengths[before] + 1);
  }
  Sequence path = {std::ranges::max(Identity(dag.size()), {}, length)};
  while (!dag.predecessors[path.back()].empty())
    path.push_back(std::ranges::max(dag.predecessors[path.back()], {}, length));
  return path;
}

class Orderer {
 public:
  Orderer(const Dag& dag, Effort effort, const Allowances& allowances)
      : dag_(dag),
        allowances_(allowances),
        factor_(effort == Effort::kMax ? kMaxEffortFactor : 1),
        created_(dag, Identity(dag.size())) {
    int32_t begin = 0;
    for (int32_t barrier : Barriers(dag)) {
      bound_ = std::max(bound_, created_.live[barrier]);
      AddStretch(begin, barrier);
      begin = barrier + 1;
    }
    AddStretch(begin, dag.size());
  }

  Ordering Run() {
    const int64_t peak =
        LowerPeak(std::min(dag_.extent(), allowances_.most_extent));
    BreakTies(peak);
    Sequence order = created_.order;
    for (const Stretch& s : stretches_) Splice(s.order, s.begin, order);
    Timeline timeline(dag_, std::move(order));
    for (int32_t& node : timeline.order) node = dag_.nodes[node].id;
    return {.order = std::move(timeline.order),
            .peak_bytes = timeline.peak,
            .lower_bound_bytes = bound_,
            .optimal = timeline.peak == bound_};
  }

 private:
  // What is kept of a part between rounds; there may be very many.
  struct Stretch {
    int32_t begin;
    int32_t end;
    Sequence order;
    int rounds = 0;
    int64_t search_work = 0;  // Of the rounds that anneal.
  };

  void AddStretch(int32_t begin, int32_t end) {
    if (begin == end) return;
    by_peak_.emplace(*std::max_element(created_.live.begin() + begin,
                                       created_.live.begin() + end),
                     stretches_.size());
    stretches_.push_back({begin, end, Identity(end - begin)});
  }

  // Valid until it is asked for another.
  const Dag& DagOf(const Stretch& stretch) {
    if (std::exchange(windowed_, &stretch) != &stretch)
      window_ = Window(dag_, created_, stretch.begin, stretch.end);
    return window_;
  }

  // Returns the peak reached.
  int64_t LowerPeak(int64_t extent) {
    Budget budget(factor_ * SearchWork(extent));
    while (!by_peak_.empty() && by_peak_.top().first > bound_) {
      const auto [peak, index] = by_peak_.top();
      Stretch& stretch = stretches_[index];
      // Every part that matters gets its first round, which is near-linear.
      if (budget.spent() && stretch.rounds > 0) return peak;
      const Dag& dag = DagOf(stretch);
      Part part(dag, std::move(stretch.order), bound_);
      budget.Spend(20 * dag.extent());
      const int64_t before = budget.left();
      RunRound(stretch.rounds, dag.extent(), part, budget);
      if (stretch.rounds++ >= 2) stretch.search_work += before - budget.left();
      stretch.order = part.order();
      bound_ = part.bound();
      by_peak_.pop();
      by_peak_.emplace(part.peak(), index);
    }
    return bound_;
  }

  void BreakTies(int64_t peak) {
    Budget exact(factor_ *
                 (5 * allowances_.exact_work_per_part + 200 * dag_.extent()));
    const int64_t polish_per_extent =
        factor_ * std::min(allowances_.polish_work_per_extent,
                           kPolishWork / (dag_.extent() + 1));
    for (Stretch& stretch : stretches_) {
      const Dag& dag = DagOf(stretch);
      Budget share(exact, factor_ * allowances_.exact_work_per_part);
      if (std::optional<Sequence> best = ExactTieBreak(dag, peak, share)) {
        stretch.order = *std::move(best);
        continue;
      }
      // Annealing leaves disorder away from the peak, which takes work to undo.
      Budget budget(
          std::max(polish_per_extent * dag.extent(), stretch.search_work / 4));
      // A huge part has been tidied, and cannot afford even one look at each
      // node.
      if (stretch.rounds > 0 && budget.left() < 4 * dag.extent()) continue;
      Part part(dag, std::move(stretch.order), peak);
      if (stretch.rounds == 0) part.TryGreedyOrders(budget);
      part.Polish(budget);
      stretch.order = part.order();
    }
  }

  const Dag& dag_;
  Allowances allowances_;
  int64_t factor_;
  Timeline created_;
  std::vector<Stretch> stretches_;
  std::priority_queue<std::pair<int64_t, size_t>> by_peak_;
  int64_t bound_ = 0;
  const Stretch* windowed_ = nullptr;
  Dag window_;
};

}  // namespace

absl::StatusOr<Ordering> Order(const Problem& problem, Effort effort) {
  SLUICE_ASSIGN_OR_RETURN(const Sequence created, CreationOrder(problem));
  const Dag dag = MakeDag(problem, created);
  return Orderer(dag, effort, kFull).Run();
}

namespace internal {

absl::StatusOr<Ordering> OrderBriefly(const Problem& problem, Effort effort) {
  SLUICE_ASSIGN_OR_RETURN(const Sequence created, CreationOrder(problem));
  const Dag dag = MakeDag(problem, created);
  return Orderer(dag, effort, kBrief).Run();
}

absl::StatusOr<std::vector<int32_t>> FreeSooner(const Problem& problem,
                                                std::vector<int32_t> best) {
  SLUICE_ASSIGN_OR_RETURN(const Sequence created, CreationOrder(problem));
  const Dag dag = MakeDag(problem, created);
  if (dag.buffers.empty()) return best;
  const auto [smallest, largest] =
      std::ranges::minmax(dag.buffers, {}, &Dag::Shared::bytes);
  // A scalar that is created late, such as a learning rate, can hold up every
  // step that frees a gradient.
  Dag coarse = dag;
  for (Dag::Shared& buffer : coarse.buffers) {
    if (buffer.bytes == smallest.bytes) buffer.bytes = 0;
  }

  // A mean over all steps would fall by leaving some of them for the end.
  const Sequence backbone = Backbone(dag);
  const auto mean_bytes = [&](const Sequence& order) {
    const Timeline timeline(dag, order);
    double sum = 0;
    for (const int32_t node : backbone)
      sum += static_cast<double>(timeline.live[timeline.step[node]]);
    return sum / static_cast<double>(backbone.size());
  };

  const std::vector<int32_t> numbers = Inverse(created);
  for (int32_t& node : best) node = numbers[node];
  // Orders differ by a part of a buffer for all sorts of reasons.
  double to_beat = mean_bytes(best) - static_cast<double>(largest.bytes) / 8;
  for (const Sequence& order :
       {Hasten(dag, best, kMaxTotalBytes),
        Hasten(dag, Identity(dag.size()), kMaxTotalBytes),
        Hasten(coarse, Identity(dag.size()), kMaxTotalBytes)}) {
    const double bytes = mean_bytes(order);
    if (bytes >= to_beat) continue;
    to_beat = bytes;
    best = order;
  }
  for (int32_t& node : best) node = created[node];
  return best;
}

}  // namespace internal

}  // namespace sluice::scheduler
