#include "sluice/backends/lowering/replicas/element_flow.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "sluice/ops/primitives/catalog.h"
#include "sluice/scheduler/lists.h"

namespace sluice::lowering {

bool IsElementwise(const FlatGraph& graph, const FlatOp& op) {
  if (!op.As<prim::Elementwise>() && !op.As<prim::Cast>() &&
      !op.As<prim::Assign>() && !op.As<prim::Reshape>() &&
      !op.As<prim::Broadcast>()) {
    return false;
  }
  const int64_t count = graph.type(op.results[0]).element_count();
  return std::ranges::all_of(op.operands, [&](ValueId operand) {
    const int64_t own = graph.type(operand).element_count();
    return own == count || own == 1;
  });
}

bool IsTotal(const FlatGraph& graph, const FlatOp& op) {
  const auto* reduce = op.As<prim::Reduce>();
  if (reduce == nullptr || reduce->combiner != Combiner::kSum) return false;
  const TensorType& result = graph.type(op.results[0]);
  return result.element_count() == 1 &&
         (result.dtype == kF32 || result.dtype == kF64);
}

int StartingSlot(const FlatOp& op, int result) {
  const std::vector<int32_t>& updates = op.source->updates;
  const auto outputs = static_cast<int>(op.results.size() - updates.size());
  if (result >= outputs) return updates[result - outputs];
  return op.traits.is_loop ? op.bodies[0].first_slot + result : -1;
}

ElementFlow::ElementFlow(const FlatProgram& program,
                         const Replication& replication)
    : replica_count_(replication.count),
      batches_(replication.batches),
      node_count_(static_cast<int32_t>(program.globals.size())) {
  for (const std::optional<FlatContext>& context : program.contexts) {
    if (context) AddContext(*context);
  }
  for (int32_t i = 0; i < program.globals.size(); ++i) {
    const Global& global = program.globals[i];
    if (global.kind != Buffer::Kind::kVariable)
      AddFromHost(i, global.name, global.type);
  }
}

void ElementFlow::Link(int32_t from, int32_t to, bool is_only_source) {
  edges_.emplace_back(from, to);
  dependencies_.emplace_back(from, to);
  if (is_only_source) only_sources_.emplace_back(from, to);
}

void ElementFlow::AddFromHost(int32_t node, std::string_view name,
                              const TensorType& type) {
  varying_.push_back(node);
  const bool is_batch = type.element_count() > 1 || batches_.contains(name);
  (is_batch ? local_ : given_).push_back(node);
}

void ElementFlow::AddContext(const FlatContext& context) {
  const FlatGraph& graph = context.graph;
  AddGraph(graph);
  for (int i = 0; i < graph.inputs.size(); ++i)
    Link(context.sources[i], NodeOf(graph, graph.inputs[i]));
  for (int i = 0; i < graph.outputs.size(); ++i)
    Link(NodeOf(graph, graph.outputs[i]), context.destinations[i]);
}

void ElementFlow::AddGraph(const FlatGraph& graph) {
  first_nodes_[&graph] = node_count_;
  node_count_ += static_cast<int32_t>(graph.types.size());
  // The replicas compare only the constants that have one element.
  for (const auto& [value, array] : graph.constants) {
    if (array->element_count() > 1) given_.push_back(NodeOf(graph, value));
  }
  for (const FlatOp& op : graph.ops)
    op.bodies.empty() ? AddOp(graph, op) : AddSite(graph, op);
}

void ElementFlow::AddOp(const FlatGraph& graph, const FlatOp& op) {
  std::vector<int32_t> sources;
  std::vector<int32_t> scalars;
  for (int slot = 0; slot < op.operands.size(); ++slot) {
    const ValueId operand = op.operands[slot];
    if (!op.Reads(slot)) continue;
    (graph.type(operand).element_count() > 1 ? sources : scalars)
        .push_back(NodeOf(graph, operand));
  }
  if (IsElementwise(graph, op)) {
    const int32_t result = NodeOf(graph, op.results[0]);
    for (const int32_t source : sources)
      Link(source, result, sources.size() == 1);
    for (const int32_t scalar : scalars) Steer(scalar, result);
    return;
  }
  if (!IsTotal(graph, op))
    read_whole_.insert(read_whole_.end(), sources.begin(), sources.end());
  sources.insert(sources.end(), scalars.begin(), scalars.end());
  using enum prim::CollectiveKind;
  const auto* collective = op.As<prim::Collective>();
  const auto is_of_all = [&](prim::CollectiveKind kind) {
    return collective != nullptr && collective->kind == kind &&
           collective->groups.size == replica_count_;
  };
  for (const ValueId value : op.results) {
    const int32_t result = NodeOf(graph, value);
    (is_of_all(kAllReduce) ? reduced_ : varying_).push_back(result);
    if (is_of_all(kAllReduce) || is_of_all(kAllGather) ||
        is_of_all(kBroadcastFrom))
      continue;
    if (const auto* receive = op.As<prim::Receive>())
      AddFromHost(result, receive->stream, graph.type(value));
    if (collective != nullptr || op.As<prim::ReplicaIndex>())
      local_.push_back(result);
    for (const int32_t source : sources)
      dependencies_.emplace_back(source, result);
  }
}

void ElementFlow::Steer(int32_t scalar, int32_t result) {
  dependencies_.emplace_back(scalar, result);
  steering_.emplace_back(scalar, result);
}

void ElementFlow::AddSite(const FlatGraph& graph, const FlatOp& op) {
  for (int i = 0; i < op.results.size(); ++i) {
    if (const int slot = StartingSlot(op, i); slot >= 0)
      Link(NodeOf(graph, op.operands[slot]), NodeOf(graph, op.results[i]));
  }
  for (const FlatBody& body : op.bodies) {
    const FlatGraph& inner = body.graph;
    AddGraph(inner);
    const auto feeds = static_cast<int>(body.feeds.size());
    for (int i = 0; i < inner.inputs.size(); ++i) {
      const int32_t input = NodeOf(inner, inner.inputs[i]);
      if (i < feeds) {
        AddFromHost(input, body.feeds[i]->stream, inner.type(inner.inputs[i]));
      } else {
        Link(NodeOf(graph, op.operands[body.first_slot + i - feeds]), input);
      }
    }
    for (int i = 0; i < inner.outputs.size(); ++i) {
      const int32_t result = body.results[i];
      if (result == FlatBody::kNextCondition) continue;
      const int32_t output = NodeOf(inner, inner.outputs[i]);
      Link(output, NodeOf(graph, op.results[result]));
      if (!op.traits.is_loop) continue;
      const int next = feeds + StartingSlot(op, result) - body.first_slot;
      Link(output, NodeOf(inner, inner.inputs[next]));
    }
  }
  if (Communicates(op)) return;  // The replicas vote on its conditions.
  const auto steer_by = [&](int32_t condition) {
    for (const ValueId result : op.results)
      Steer(condition, NodeOf(graph, result));
  };
  const FlatBody& body = op.bodies[0];
  if (body.first_slot > 0) steer_by(NodeOf(graph, op.operands[0]));
  for (int i = 0; i < body.results.size(); ++i) {
    if (body.results[i] == FlatBody::kNextCondition)
      steer_by(NodeOf(body.graph, body.graph.outputs[i]));
  }
}

ElementFlow::Nodes ElementFlow::Local(
    const std::vector<int32_t>& globals) const {
  std::vector<int32_t> from = local_;
  from.insert(from.end(), globals.begin(), globals.end());
  return Reach(std::move(from), dependencies_, false);
}

ElementFlow::Nodes ElementFlow::Varying(const std::vector<int32_t>& globals,
                                        const Nodes& local) const {
  std::vector<int32_t> from = varying_;
  for (const auto& [scalar, result] : steering_) {
    if (local[scalar]) from.push_back(result);
  }
  from.insert(from.end(), globals.begin(), globals.end());
  return Reach(std::move(from), edges_, false);
}

ElementFlow::Nodes ElementFlow::Unproven(
    const std::vector<int32_t>& globals) const {
  std::vector<int32_t> from = globals;
  from.insert(from.end(), given_.begin(), given_.end());
  return Local(from);
}

ElementFlow::Nodes ElementFlow::ReadWhole() const {
  std::vector<int32_t> readers = read_whole_;
  // As a table of positions is added to the activations.
  const Nodes varying = Varying({}, Local({}));
  for (const auto& [from, to] : edges_) {
    if (varying[to]) readers.push_back(from);
  }
  return Reach(std::move(readers), only_sources_, true);
}

ElementFlow::Nodes ElementFlow::Reach(std::vector<int32_t> from,
                                      const Edges& edges,
                                      bool backwards) const {
  const auto next = scheduler::Lists::Collect(node_count_, [&](auto add) {
    for (const auto& [first, second] : edges)
      backwards ? add(second, first) : add(first, second);
  });
  Nodes reached(node_count_);
  while (!from.empty()) {
    const int32_t node = from.back();
    from.pop_back();
    if (reached[node]) continue;
    reached[node] = true;
    from.insert(from.end(), next[node].begin(), next[node].end());
  }
  return reached;
}

}  // namespace sluice::lowering
