#include "sluice/ir/analysis.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <queue>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"

namespace sluice {
namespace {

std::vector<ValueId> EachValueItself(const Graph& graph) {
  std::vector<ValueId> values(graph.values.size());
  for (int i = 0; i < values.size(); ++i) values[i] = ValueId(i);
  return values;
}

// Every op still `waiting` has a waiting predecessor, so walking back from one
// must come round to a cycle.
absl::Status DescribeCycle(const Graph& graph,
                           const std::vector<OrderingEdge>& edges,
                           const std::vector<int32_t>& waiting) {
  std::vector<OpId> previous(graph.ops.size());
  OpId start;
  for (const auto& [before, after] : edges) {
    if (waiting[before.index()] == 0) continue;
    previous[after.index()] = before;
    start = after;
  }
  for (int i = 0; i < graph.ops.size(); ++i) start = previous[start.index()];
  std::vector<OpId> cycle = {start};
  while (previous[cycle.back().index()] != start) {
    cycle.push_back(previous[cycle.back().index()]);
  }
  std::ranges::reverse(cycle);
  std::ranges::rotate(cycle, std::ranges::min_element(cycle));

  constexpr int kShown = 20;
  std::string names;
  for (int i = 0; i < std::min<int64_t>(std::ssize(cycle), kShown); ++i) {
    absl::StrAppend(&names, graph.OpName(cycle[i]), " -> ");
  }
  if (cycle.size() > kShown) {
    absl::StrAppend(&names, "(", cycle.size() - kShown, " more) -> ");
  }
  return FailedPrecondition("graph ", Quoted(graph.name),
                            " has an ordering cycle: ", names,
                            graph.OpName(cycle.front()));
}

}  // namespace

std::vector<OpId> Producers(const Graph& graph) {
  std::vector<OpId> producers(graph.values.size());
  for (int i = 0; i < graph.ops.size(); ++i) {
    for (ValueId result : graph.ops[i].results) {
      producers[result.index()] = OpId(i);
    }
  }
  return producers;
}

std::vector<ValueId> FirstVersions(const Graph& graph) {
  std::vector<ValueId> first = EachValueItself(graph);
  for (const Op& op : graph.ops) {
    for (int i = 0; i < op.updates.size(); ++i) {
      first[op.updated(i).index()] = first[op.operands[op.updates[i]].index()];
    }
  }
  return first;
}

std::vector<ValueId> LastVersions(const Graph& graph) {
  std::vector<ValueId> last = EachValueItself(graph);
  for (auto op = graph.ops.rbegin(); op != graph.ops.rend(); ++op) {
    for (int i = 0; i < op->updates.size(); ++i) {
      last[op->operands[op->updates[i]].index()] = last[op->updated(i).index()];
    }
  }
  return last;
}

std::vector<OrderingEdge> Dependencies(const Graph& graph,
                                       const Effects& effects) {
  const std::vector<OpId> producers = Producers(graph);
  std::vector<OpId> updaters(graph.values.size());
  for (int i = 0; i < graph.ops.size(); ++i) {
    for (int32_t slot : graph.ops[i].updates) {
      updaters[graph.ops[i].operands[slot].index()] = OpId(i);
    }
  }
  std::vector<OrderingEdge> edges = graph.edges;
  OpId last_effect;
  for (int i = 0; i < graph.ops.size(); ++i) {
    const OpId reader(i);
    if (effects.UsesStream(graph.ops[i])) {
      if (last_effect.valid()) edges.push_back({last_effect, reader});
      last_effect = reader;
    }
    for (ValueId operand : graph.ops[i].operands) {
      const OpId producer = producers[operand.index()];
      const OpId updater = updaters[operand.index()];
      if (producer.valid()) edges.push_back({producer, reader});
      if (updater.valid() && updater != reader) {
        edges.push_back({reader, updater});
      }
    }
  }
  return edges;
}

absl::StatusOr<std::vector<OpId>> TopologicalOrder(
    const Graph& graph, const std::vector<int64_t>& priority,
    const Effects& effects) {
  std::vector<OrderingEdge> edges = Dependencies(graph, effects);
  // Most often the ops were created in that very order.
  if (priority.empty() && std::ranges::is_sorted(graph.ops, {}, &Op::context) &&
      std::ranges::all_of(edges, [](const OrderingEdge& edge) {
        return edge.before < edge.after;
      })) {
    std::vector<OpId> order(graph.ops.size());
    for (int i = 0; i < order.size(); ++i) order[i] = OpId(i);
    return order;
  }
  std::ranges::sort(edges);
  // By op: where the edges from it begin.
  std::vector<size_t> starts(graph.ops.size() + 1);
  for (const OrderingEdge& edge : edges) ++starts[edge.before.index() + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int32_t> waiting(graph.ops.size());
  for (const auto& [before, after] : edges) {
    const ExecutionContext first = graph.op(before).context;
    const ExecutionContext second = graph.op(after).context;
    if (first > second) {
      return FailedPrecondition(
          "graph ", Quoted(graph.name),
          " has an ordering cycle: ", graph.OpName(before), " must precede ",
          graph.OpName(after), ", but the ", NameOf(first),
          " context runs after the ", NameOf(second), " context");
    }
    ++waiting[after.index()];
  }

  using Key = std::tuple<ExecutionContext, int64_t, OpId>;
  std::priority_queue<Key, std::vector<Key>, std::greater<>> ready;
  auto release = [&](OpId id) {
    ready.emplace(graph.op(id).context,
                  priority.empty() ? 0 : priority[id.index()], id);
  };
  for (int i = 0; i < waiting.size(); ++i) {
    if (waiting[i] == 0) release(OpId(i));
  }
  std::vector<OpId> order;
  while (!ready.empty()) {
    const OpId next = order.emplace_back(std::get<OpId>(ready.top()));
    ready.pop();
    for (size_t i = starts[next.index()]; i < starts[next.index() + 1]; ++i) {
      if (--waiting[edges[i].after.index()] == 0) release(edges[i].after);
    }
  }
  if (order.size() < graph.ops.size()) {
    return DescribeCycle(graph, edges, waiting);
  }
  return order;
}

}  // namespace sluice
