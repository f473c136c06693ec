#include "sluice/scheduler/ordering/greedy.h"

#include <cstdint>
#include <functional>
#include <queue>
#include <tuple>
#include <vector>

#include "sluice/scheduler/ordering/dag.h"
#include "sluice/scheduler/ordering/frontier.h"

namespace sluice::scheduler {

Sequence OnDemand(const Dag& dag) {
  Sequence order;
  order.reserve(dag.nodes.size());
  std::vector<int32_t> visited(dag.size());  // How many of its predecessors.
  std::vector<bool> done(dag.size());
  std::vector<int32_t> path;
  for (int32_t last = 0; last < dag.size(); ++last) {
    if (dag.successors.length(last) == 0) path.push_back(last);
    while (!path.empty()) {
      const int32_t node = path.back();
      if (visited[node] == dag.predecessors.length(node)) {
        order.push_back(node);
        done[node] = true;
        path.pop_back();
      } else if (const int32_t before = dag.predecessors[node][visited[node]++];
                 !done[before]) {
        path.push_back(before);
      }
    }
  }
  return order;
}

Sequence LeastGrowthFirst(const Dag& dag) {
  // Growth only ever falls, so a node's newest entry comes out first.
  using Entry = std::tuple<int64_t, int64_t, int32_t, int32_t>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
  Frontier frontier(dag);
  const auto offer = [&](int32_t node) {
    queue.emplace(frontier.Growth(node), dag.nodes[node].output_bytes,
                  dag.nodes[node].id, node);
  };
  for (int32_t node = 0; node < dag.size(); ++node) {
    if (frontier.Ready(node)) offer(node);
  }
  while (frontier.order().size() < dag.nodes.size()) {
    const int32_t node = std::get<3>(queue.top());
    queue.pop();
    if (frontier.Ready(node)) frontier.Run(node, offer);
  }
  return frontier.order();
}

Sequence Hasten(const Dag& dag, const Sequence& guide, int64_t cap) {
  Frontier frontier(dag);
  std::vector<int32_t> candidates(guide.rbegin(), guide.rend());
  std::erase_if(candidates, [&](int32_t n) { return !frontier.Ready(n); });
  const auto offer = [&](int32_t node) { candidates.push_back(node); };
  for (int32_t guided : guide) {
    while (!candidates.empty()) {
      const int32_t node = candidates.back();
      candidates.pop_back();
      if (frontier.Ready(node) && frontier.Growth(node) <= 0 &&
          frontier.During(node) <= cap) {
        frontier.Run(node, offer);
      }
    }
    if (frontier.Ready(guided)) frontier.Run(guided, offer);
  }
  return frontier.order();
}

}  // namespace sluice::scheduler
