#include "sluice/scheduler/ordering/exhaust.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/ordering/dag.h"
#include "sluice/scheduler/ordering/frontier.h"

namespace sluice::scheduler {
namespace {

// Whether the node needs nothing and can free nothing, in any order.
bool CanWait(const Dag& dag, int32_t node) {
  const auto successors = dag.successors[node];
  return dag.predecessors.length(node) == 0 && !successors.empty() &&
         dag.nodes[node].private_bytes == 0 &&
         std::ranges::all_of(dag.touched[node], [&](int32_t b) {
           return dag.buffers[b].live_to_end ||
                  std::ranges::binary_search(successors,
                                             dag.touchers[b].back());
         });
}

class Search {
 public:
  enum class Outcome { kFound, kImpossible, kUnknown };

  Search(const Dag& dag, Budget& budget)
      : dag_(dag), budget_(budget), frontier_(dag), nodes_(dag.size()) {
    for (int32_t node = 0; node < dag.size(); ++node) {
      NodeState& state = nodes_[node];
      state.can_wait = CanWait(dag, node);
      for (int32_t before : dag.predecessors[node]) {
        if (nodes_[before].can_wait) {
          state.has_waiting_input = true;
        } else {
          ++state.blockers;
        }
      }
      if (!state.can_wait && state.blockers == 0) AddChoice(node);
    }
  }

  const Sequence& order() const { return frontier_.order(); }

  // Looks for an order within `cap`, trying the earliest nodes of `guide`
  // first. The cap must never rise between calls, since dead sets stay dead.
  Outcome Find(int64_t cap, const Timeline& guide) {
    struct Branch {
      size_t depth;
      size_t first_untried;
    };
    std::vector<Branch> branches;
    std::vector<int32_t> untried;  // Steps of the guide.
    Rewind(0);
    while (!budget_.spent()) {
      const size_t first = untried.size();
      TakeFreeSteps(cap, untried);
      if (std::ssize(order()) == dag_.size()) return Outcome::kFound;
      if (budget_.spent()) break;
      budget_.Spend(40);
      if (dead_.contains(hash_)) {
        untried.resize(first);
      } else {
        const auto added = untried.begin() + static_cast<ptrdiff_t>(first);
        for (auto it = added; it != untried.end(); ++it) *it = guide.step[*it];
        budget_.Spend(20 * (untried.end() - added));
        std::sort(added, untried.end(), std::greater<>());
        branches.push_back({order().size(), first});
      }
      while (true) {
        if (branches.empty()) return Outcome::kImpossible;
        Rewind(branches.back().depth);
        if (untried.size() > branches.back().first_untried) break;
        dead_.insert(hash_);
        branches.pop_back();
      }
      const int32_t node = guide.order[untried.back()];
      untried.pop_back();
      RunWaitingInputs(node);
      Run(node);
    }
    return Outcome::kUnknown;
  }

 private:
  struct NodeState {
    int32_t blockers = 0;  // Predecessors still to run that cannot wait.
    int32_t choice = 0;    // Its index in choices_.
    bool can_wait = false;
    bool has_waiting_input = false;
  };

  // Also appends the nodes that could run next within the cap.
  void TakeFreeSteps(int64_t cap, std::vector<int32_t>& next) {
    const size_t first = next.size();
    for (bool again = true; again && !budget_.spent();) {
      again = false;
      next.resize(first);
      budget_.Spend(3 * std::ssize(choices_));
      for (size_t i = 0; i < choices_.size() && !budget_.spent();) {
        const int32_t node = choices_[i];
        const size_t depth = order().size();
        const int64_t before = frontier_.live();
        RunWaitingInputs(node);
        if (frontier_.During(node) <= cap) {
          if (frontier_.live() + frontier_.Growth(node) <= before) {
            Run(node);
            again = true;
            continue;
          }
          next.push_back(node);
        }
        Rewind(depth);
        ++i;
      }
    }
  }

  void RunWaitingInputs(int32_t node) {
    if (!nodes_[node].has_waiting_input) return;
    budget_.Spend(dag_.predecessors.length(node));
    for (int32_t before : dag_.predecessors[node]) {
      if (!frontier_.Done(before)) Run(before);
    }
  }

  void Run(int32_t node) {
    budget_.Spend(30 + 8 * frontier_.Run(node, [](int32_t) {}));
    hash_ ^= Scramble(node);
    if (nodes_[node].can_wait) return;
    RemoveChoice(node);
    for (int32_t next : dag_.successors[node]) {
      if (--nodes_[next].blockers == 0) AddChoice(next);
    }
  }

  void Rewind(size_t depth) {
    while (order().size() > depth) {
      const int32_t node = order().back();
      frontier_.Undo();
      hash_ ^= Scramble(node);
      if (nodes_[node].can_wait) continue;
      for (int32_t next : dag_.successors[node]) {
        if (nodes_[next].blockers++ == 0) RemoveChoice(next);
      }
      AddChoice(node);
    }
  }

  void AddChoice(int32_t node) {
    nodes_[node].choice = static_cast<int32_t>(choices_.size());
    choices_.push_back(node);
  }
  void RemoveChoice(int32_t node) {
    const int32_t index = nodes_[node].choice;
    choices_[index] = choices_.back();
    nodes_[choices_[index]].choice = index;
    choices_.pop_back();
  }

  const Dag& dag_;
  Budget& budget_;
  Frontier frontier_;
  std::vector<NodeState> nodes_;
  std::vector<int32_t> choices_;
  uint64_t hash_ = 0;  // Of the set of nodes that have run.
  absl::flat_hash_set<uint64_t> dead_;
};

}  // namespace

bool Exhaust(const Dag& dag, int64_t goal, Sequence& order, Budget& budget) {
  Search search(dag, budget);
  while (true) {
    const Timeline best(dag, order);
    budget.Spend(4 * dag.extent());
    if (best.peak <= goal) return false;
    const Search::Outcome outcome = search.Find(best.peak - 1, best);
    if (outcome != Search::Outcome::kFound) {
      return outcome == Search::Outcome::kImpossible;
    }
    order = search.order();
  }
}

}  // namespace sluice::scheduler
