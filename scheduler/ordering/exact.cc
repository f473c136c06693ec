#include "sluice/scheduler/ordering/exact.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/ordering/dag.h"

namespace sluice::scheduler {
namespace {

constexpr int64_t kWorkPerStep = 24;

// Sets of nodes. Bits go by creation order, so that counting up through a set
// tries nodes in the order of key 4.
using Set = uint64_t;

struct State {
  Set done = 0;
  Set ready = 0;
  int64_t live = 0;
  std::pair<absl::int128, absl::int128> cost;
  int32_t parent = -1;
  int32_t node = -1;  // The step from the parent; -1 once superseded.
};

class SetSearch {
 public:
  explicit SetSearch(const Dag& dag)
      : dag_(dag),
        node_of_bit_(Identity(dag.size())),
        needs_(dag.size()),
        touchers_(dag.num_buffers()) {
    std::ranges::sort(node_of_bit_, {},
                      [&](int32_t node) { return dag.nodes[node].id; });
    bit_of_node_ = Inverse(node_of_bit_);
    for (int32_t node = 0; node < dag.size(); ++node) {
      for (int32_t next : dag.successors[node]) needs_[next] |= Only(node);
      for (int32_t b : dag.touched[node]) touchers_[b] |= Only(node);
    }
  }

  // Each layer holds the sets of one size, sorted by the best order that
  // reaches them. Children are thus tried in that order too, and keeping the
  // first of equals gives creation order the last word.
  std::optional<Sequence> Run(int64_t cap, Budget& budget) {
    std::vector<State> states = {Start()};
    absl::flat_hash_map<Set, size_t> layer;
    size_t begin = 0;
    for (int32_t steps_left = dag_.size(); steps_left > 0; --steps_left) {
      const size_t end = states.size();
      layer.clear();
      for (size_t i = begin; i < end; ++i) {
        const State from = states[i];
        if (i > 0 && from.node < 0) continue;
        if (budget.spent()) return std::nullopt;
        budget.Spend(kWorkPerStep * std::popcount(from.ready));
        for (Set rest = from.ready; rest != 0; rest &= rest - 1) {
          const int32_t node = node_of_bit_[std::countr_zero(rest)];
          State to = from;
          const int64_t during = Step(node, to);
          if (during > cap) continue;
          to.cost.first += during;
          to.cost.second +=
              absl::int128(dag_.nodes[node].output_bytes) * steps_left;
          const auto [seen, is_new] = layer.try_emplace(to.done, states.size());
          if (!is_new) {
            if (states[seen->second].cost <= to.cost) continue;
            states[std::exchange(seen->second, states.size())].node = -1;
          }
          to.parent = static_cast<int32_t>(i);
          states.push_back(to);
        }
      }
      begin = end;
    }
    Sequence order;
    for (const State* s = &states.back(); s->parent >= 0;
         s = &states[s->parent]) {
      order.push_back(s->node);
    }
    std::ranges::reverse(order);
    return order;
  }

 private:
  Set Only(int32_t node) const { return Set{1} << bit_of_node_[node]; }

  State Start() const {
    State start;
    start.live = InitialBytes(dag_);
    for (int32_t node = 0; node < dag_.size(); ++node) {
      if (needs_[node] == 0) start.ready |= Only(node);
    }
    return start;
  }

  // Runs `node` and returns the bytes live during its step.
  int64_t Step(int32_t node, State& state) const {
    const Set before = state.done;
    state.done |= Only(node);
    state.ready &= ~Only(node);
    state.node = node;
    for (int32_t next : dag_.successors[node]) {
      if ((needs_[next] & ~state.done) == 0) state.ready |= Only(next);
    }
    int64_t during = state.live;
    int64_t freed = 0;
    for (int32_t b : dag_.touched[node]) {
      const Dag::Shared& buffer = dag_.buffers[b];
      if (!buffer.live_from_start && (touchers_[b] & before) == 0) {
        during += buffer.bytes;
      }
      if (!buffer.live_to_end && (touchers_[b] & ~state.done) == 0) {
        freed += buffer.bytes;
      }
    }
    state.live = during - freed;
    return during + dag_.nodes[node].private_bytes;
  }

  const Dag& dag_;
  std::vector<int32_t> node_of_bit_;
  std::vector<int32_t> bit_of_node_;
  std::vector<Set> needs_;
  std::vector<Set> touchers_;
};

}  // namespace

std::optional<Sequence> ExactTieBreak(const Dag& dag, int64_t cap,
                                      Budget& budget) {
  if (dag.size() > std::numeric_limits<Set>::digits) return std::nullopt;
  return SetSearch(dag).Run(cap, budget);
}

}  // namespace sluice::scheduler
