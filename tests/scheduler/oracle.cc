#include "sluice/tests/scheduler/oracle.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "sluice/scheduler/pack.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {
namespace {

bool Collide(const Lifetime& a, int64_t at_a, const Lifetime& b, int64_t at_b) {
  return std::max(a.begin, b.begin) < std::min(a.end, b.end) &&
         std::max(at_a, at_b) < std::min(at_a + a.bytes, at_b + b.bytes);
}

Nodes Iota(size_t count) {
  Nodes nodes(count);
  std::iota(nodes.begin(), nodes.end(), 0);
  return nodes;
}

}  // namespace

Problem RandomProblem(Dice& dice, int num_nodes) {
  Problem problem{.num_nodes = num_nodes};
  Nodes name = Iota(num_nodes);
  for (int i = 1; i < num_nodes; ++i) std::swap(name[i], name[dice.Roll(0, i)]);
  const auto any_node = [&] { return dice.Roll(0, num_nodes - 1); };
  const int largest = dice.Roll(0, 1) == 0 ? 3 : 100;  // Small sizes tie often.
  for (int i = dice.Roll(num_nodes, 2 * num_nodes); i > 0; --i) {
    const int a = any_node();
    const int b = any_node();
    if (a == b) continue;
    const Edge edge = {name[std::min(a, b)], name[std::max(a, b)]};
    problem.edges.push_back(edge);
    problem.buffers.push_back({.bytes = dice.Roll(0, largest),
                               .nodes = {edge.after, edge.before},
                               .live_to_end = dice.Roll(0, 7) == 0});
    if (dice.Roll(0, 3) == 0)
      problem.buffers.back().nodes.push_back(any_node());
  }
  for (int i = dice.Roll(0, num_nodes); i > 0; --i) {
    Buffer buffer{.bytes = dice.Roll(0, largest),
                  .live_to_end = dice.Roll(0, 7) == 0};
    for (int j = dice.Roll(0, 3); j > 0; --j)
      buffer.nodes.push_back(any_node());
    problem.buffers.push_back(buffer);
  }
  for (int i = dice.Roll(0, 3) == 0 ? 0 : num_nodes; i > 0; --i) {
    problem.output_bytes.push_back(dice.Roll(0, 2));
  }
  return problem;
}

Problem RandomDataflow(Dice& dice, int num_nodes, int reach) {
  Problem problem;
  for (int node = 0; node < num_nodes; ++node) {
    Nodes inputs;
    for (int i = dice.Roll(0, 7) == 0 ? 0 : dice.Roll(1, 2); i > 0 && node > 0;
         --i) {
      inputs.push_back(dice.Roll(std::max(0, node - reach), node - 1));
    }
    AddOp(problem, dice.Roll(1, 100), inputs);
  }
  return problem;
}

int32_t AddOp(Problem& problem, int64_t bytes, const Nodes& inputs) {
  const int32_t node = problem.num_nodes++;
  for (int32_t input : inputs) {
    problem.edges.push_back({input, node});
    problem.buffers[input].nodes.push_back(node);
  }
  problem.buffers.push_back({.bytes = bytes, .nodes = {node}});
  problem.output_bytes.push_back(bytes);
  return node;
}

bool IsValidOrder(const Problem& problem, const Nodes& order) {
  Nodes sorted = order;
  std::ranges::sort(sorted);
  if (sorted != Iota(problem.num_nodes)) return false;
  std::vector<size_t> step(order.size());
  for (size_t i = 0; i < order.size(); ++i) step[order[i]] = i;
  return std::ranges::all_of(
      problem.edges, [&](Edge e) { return step[e.before] < step[e.after]; });
}

std::vector<int64_t> PlainLiveBytes(const Problem& problem,
                                    const Nodes& order) {
  const int count = problem.num_nodes;
  std::vector<int> step(count);
  for (int i = 0; i < count; ++i) step[order[i]] = i;
  std::vector<int64_t> live(count);
  for (const Buffer& buffer : problem.buffers) {
    int first = count;
    int last = buffer.live_to_end ? count - 1 : -1;
    for (int32_t node : buffer.nodes) {
      first = std::min(first, step[node]);
      last = std::max(last, step[node]);
    }
    for (int i = first; i <= last; ++i) live[i] += buffer.bytes;
  }
  return live;
}

Keys PlainKeys(const Problem& problem, const Nodes& order) {
  const std::vector<int64_t> live = PlainLiveBytes(problem, order);
  int64_t peak = 0;
  int64_t sum = 0;
  int64_t early = 0;
  for (int i = 0; i < problem.num_nodes; ++i) {
    peak = std::max(peak, live[i]);
    sum += live[i];
    if (problem.output_bytes.empty()) continue;
    early += problem.output_bytes[order[i]] * (problem.num_nodes - i);
  }
  return {peak, sum, early, order};
}

void ForEachOrder(const Problem& problem,
                  const std::function<void(const Nodes&)>& visit) {
  Nodes order;
  std::vector<int> done(problem.num_nodes);
  const std::function<void()> extend = [&] {
    if (order.size() == done.size()) visit(order);
    for (int node = 0; node < problem.num_nodes; ++node) {
      const auto blocks = [&](Edge e) {
        return e.after == node && done[e.before] == 0;
      };
      if (done[node] == 1 || std::ranges::any_of(problem.edges, blocks)) {
        continue;
      }
      done[node] = 1;
      order.push_back(node);
      extend();
      order.pop_back();
      done[node] = 0;
    }
  };
  extend();
}

Keys BestKeys(const Problem& problem) {
  Keys best = {std::numeric_limits<int64_t>::max(), 0, 0, {}};
  ForEachOrder(problem, [&](const Nodes& order) {
    best = std::min(best, PlainKeys(problem, order));
  });
  return best;
}

bool IsValidPacking(const std::vector<Lifetime>& lifetimes,
                    const Packing& packing) {
  const std::vector<int64_t>& at = packing.offsets;
  if (at.size() != lifetimes.size()) return false;
  int64_t top = 0;
  for (size_t a = 0; a < at.size(); ++a) {
    const int64_t end = at[a] + lifetimes[a].bytes;
    top = std::max(top, end);
    if (at[a] < 0) return false;
    for (size_t b = 0; b < a; ++b) {
      if (Collide(lifetimes[a], at[a], lifetimes[b], at[b])) return false;
    }
  }
  return top == packing.arena_bytes;
}

bool FitsByBruteForce(const std::vector<Lifetime>& lifetimes,
                      int64_t capacity) {
  std::vector<int64_t> at(lifetimes.size());
  const std::function<bool(size_t)> place = [&](size_t a) {
    if (a == at.size()) return true;
    for (at[a] = 0; at[a] + lifetimes[a].bytes <= capacity; ++at[a]) {
      bool clear = true;
      for (size_t b = 0; b < a && clear; ++b) {
        clear = !Collide(lifetimes[a], at[a], lifetimes[b], at[b]);
      }
      if (clear && place(a + 1)) return true;
    }
    return false;
  };
  return place(0);
}

std::vector<std::vector<bool>> Closure(int num_nodes,
                                       const std::vector<Edge>& edges) {
  std::vector<std::vector<bool>> path(num_nodes, std::vector<bool>(num_nodes));
  for (Edge edge : edges) path[edge.before][edge.after] = true;
  for (int via = 0; via < num_nodes; ++via) {
    for (int a = 0; a < num_nodes; ++a) {
      if (!path[a][via]) continue;
      for (int b = 0; b < num_nodes; ++b) {
        if (path[via][b]) path[a][b] = true;
      }
    }
  }
  return path;
}

}  // namespace sluice::scheduler
