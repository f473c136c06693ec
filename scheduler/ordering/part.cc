#include "sluice/scheduler/ordering/part.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/ordering/cut.h"
#include "sluice/scheduler/ordering/dag.h"
#include "sluice/scheduler/ordering/exact.h"
#include "sluice/scheduler/ordering/exhaust.h"
#include "sluice/scheduler/ordering/greedy.h"
#include "sluice/scheduler/ordering/shift.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {
namespace {

constexpr int kNumSeeds = 5;
constexpr int kSeedsAlwaysTried = 3;
constexpr int32_t kWindow = 8;

// While it cools, the cost's power is squared five more times. A low power
// moves whole phases of a program; a high one tells near ties apart.
struct Cooling {
  double heat;
  int first_squarings;
};
constexpr std::array<Cooling, 3> kCoolings = {
    {{0.003, 1}, {0.01, 4}, {0.001, 2}}};

// The most that is live at the start, at the end, or for one node's sake.
int64_t ObviousBound(const Dag& dag) {
  int64_t bound = 0;
  for (const Dag::Shared& buffer : dag.buffers) {
    if (buffer.live_to_end) bound += buffer.bytes;
  }
  for (int32_t node = 0; node < dag.size(); ++node) {
    int64_t bytes = dag.nodes[node].private_bytes;
    for (int32_t b : dag.touched[node]) bytes += dag.buffers[b].bytes;
    bound = std::max(bound, bytes);
  }
  return std::max(InitialBytes(dag), dag.resident_bytes + bound);
}

}  // namespace

Part::Part(const Dag& dag, Sequence order, int64_t bound)
    : dag_(dag),
      reversed_(Reversed(dag)),
      order_(std::move(order)),
      bound_(bound) {
  const Timeline timeline(dag, order_);
  peak_ = timeline.peak;
  keys_ = KeysOf(timeline);
}

Part::Keys Part::KeysOf(const Timeline& timeline) const {
  absl::int128 sum = 0;
  absl::int128 early = 0;
  for (int32_t i = 0; i < dag_.size(); ++i) {
    sum += timeline.live[i];
    early += absl::int128(dag_.nodes[timeline.order[i]].output_bytes) *
             (dag_.size() - i);
  }
  return {std::max(timeline.peak, bound_), sum, early};
}

void Part::Offer(Sequence order, Budget& budget) {
  budget.Spend(4 * dag_.extent());
  Timeline timeline(dag_, std::move(order));
  const Keys keys = KeysOf(timeline);
  const auto id = [&](int32_t node) { return dag_.nodes[node].id; };
  if (keys < keys_ ||
      (keys == keys_ && std::ranges::lexicographical_compare(
                            timeline.order, order_, {}, id, id))) {
    order_ = std::move(timeline.order);
    peak_ = timeline.peak;
    keys_ = keys;
  }
}

Sequence Part::Tidy(Sequence order, Budget& budget) const {
  for (const Dag* dag : {&dag_, &reversed_}) {
    budget.Spend(14 * dag_.extent());
    const int64_t cap = std::max(Timeline(*dag, order).peak, bound_);
    order = Mirror(Hasten(*dag, order, cap));
  }
  return order;
}

Sequence Part::Seed(int index) const {
  switch (index % kNumSeeds) {
    case 0:
      return OnDemand(dag_);
    case 1:
      return LeastGrowthFirst(dag_);
    case 2:
      return Identity(dag_.size());
    case 3:
      return Mirror(OnDemand(reversed_));
    default:
      return Mirror(LeastGrowthFirst(reversed_));
  }
}

void Part::TryGreedyOrders(Budget& budget) {
  bound_ = std::max(bound_, ObviousBound(dag_));
  for (int i = 0; i < kNumSeeds && (i < kSeedsAlwaysTried || !Finished(budget));
       ++i) {
    budget.Spend(10 * dag_.extent());
    Sequence order = Seed(i);
    Offer(order, budget);
    Offer(Tidy(std::move(order), budget), budget);
  }
}

void Part::Cut(Budget& budget) {
  // Any order shows that a node's cut is at most what is live there.
  std::vector<int64_t> ceiling(dag_.size(), kMaxTotalBytes);
  const auto observe = [&](const Sequence& order) {
    budget.Spend(4 * dag_.extent());
    const Timeline timeline(dag_, order);
    for (int32_t i = 0; i < dag_.size(); ++i) {
      ceiling[order[i]] = std::min(ceiling[order[i]], timeline.live[i]);
    }
  };
  observe(order_);
  while (!Finished(budget)) {
    const auto pivot = static_cast<int32_t>(std::ranges::max_element(ceiling) -
                                            ceiling.begin());
    if (ceiling[pivot] <= bound_) return;
    std::optional<Sequence> order = LightestAt(dag_, pivot, order_, budget);
    if (!order) return;
    observe(*order);
    bound_ = std::max(bound_, ceiling[pivot]);
    order = Tidy(*std::move(order), budget);
    observe(*order);
    Offer(*std::move(order), budget);
  }
}

void Part::SearchExhaustively(Budget& budget) {
  // A search that drowns in one direction is often narrow in the other.
  for (const bool forwards : {true, false}) {
    if (Finished(budget)) return;
    Budget share(budget, budget.left() / (forwards ? 2 : 1));
    Sequence order = forwards ? order_ : Mirror(order_);
    const bool proved =
        Exhaust(forwards ? dag_ : reversed_, bound_, order, share);
    Offer(forwards ? order : Mirror(order), budget);
    if (proved) bound_ = peak_;
  }
}

Sequence Part::ShiftBothWays(Sequence order, const ShiftRules& rules,
                             Record& record, Random& random,
                             Budget& budget) const {
  for (const Dag* dag : {&dag_, &reversed_}) {
    Budget spell(budget, 64 * dag_.extent());
    order = Mirror(Shift(*dag, std::move(order), rules, record, random, spell));
    record.order = Mirror(std::move(record.order));
  }
  return order;
}

void Part::Anneal(int attempt, Budget& budget) {
  if (Finished(budget)) return;
  const auto [heat, squarings] = kCoolings[attempt / 3 % kCoolings.size()];
  const auto whole = static_cast<double>(budget.left());
  Random random(attempt);
  Sequence order = attempt % 3 == 0 ? order_ : Seed(attempt - attempt / 3 - 1);
  Record record{order_, peak_};
  while (record.peak > bound_ && !budget.spent()) {
    const double left = static_cast<double>(budget.left()) / whole;
    const ShiftRules rules = {
        .squarings = squarings + static_cast<int>(6 - 6 * left),
        .temperature = heat * left * left * left,
        .cap = kMaxTotalBytes};
    order = ShiftBothWays(Tidy(std::move(order), budget), rules, record, random,
                          budget);
  }
  Offer(Tidy(std::move(order), budget), budget);
  Offer(Tidy(std::move(record.order), budget), budget);
}

void Part::Polish(Budget& budget) {
  Random random;
  Record unused;
  Budget shifts(budget, budget.left() * 3 / 4);
  for (int idle = 0, spells = 0; !shifts.spent() && idle <= spells / 2;
       ++spells) {
    const Keys before = keys_;
    Offer(ShiftBothWays(order_, {.cap = bound_}, unused, random, shifts),
          shifts);
    Offer(Tidy(order_, shifts), shifts);
    idle = keys_ == before ? idle + 1 : 0;
  }
  while (!budget.spent()) {
    const Sequence before = order_;
    SolveWindows(0, budget);
    SolveWindows(kWindow / 2, budget);
    if (order_ == before) break;
  }
}

void Part::SolveWindows(int32_t first, Budget& budget) {
  const Timeline timeline(dag_, order_);
  Sequence order = order_;
  for (int32_t begin = first; begin < dag_.size() && !budget.spent();
       begin += kWindow) {
    const Dag window =
        Window(dag_, timeline, begin, std::min(begin + kWindow, dag_.size()));
    budget.Spend(2000 + 20 * window.extent());
    if (const auto best = ExactTieBreak(window, bound_, budget)) {
      Splice(*best, begin, order);
    }
  }
  Offer(std::move(order), budget);
}

}  // namespace sluice::scheduler
