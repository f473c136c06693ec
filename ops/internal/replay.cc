#include "sluice/ops/internal/replay.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sluice/ir/call_sites.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/signature.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/batched_sites.h"
#include "sluice/ops/internal/batching.h"
#include "sluice/ops/internal/gradients/given_rules.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/state.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::internal {
namespace {

// The graph that `graph` hands its inputs to and takes its outputs from, if it
// does nothing else.
GraphId OnlyCallee(const Graph& graph) {
  if (graph.ops.size() != 1) return {};
  const Op& op = graph.ops[0];
  const auto* call = op.primitive.As<prim::Call>();
  const auto outputs =
      absl::MakeSpan(op.results).first(op.results.size() - op.updates.size());
  const bool passes_on =
      call != nullptr &&
      std::ranges::equal(op.operands, graph.inputs, {}, {},
                         &Graph::Input::value) &&
      std::ranges::equal(outputs, graph.outputs, {}, {},
                         &Graph::Output::value) &&
      std::ranges::count(graph.inputs, true, &Graph::Input::by_ref) ==
          op.updates.size() &&
      std::ranges::all_of(
          op.updates, [&](int32_t slot) { return graph.inputs[slot].by_ref; });
  return passes_on ? call->callee : GraphId();
}

GraphId CopySubgraph(const Graph& graph, absl::Span<const GraphId> ids) {
  const GraphId wrapped = graph.gradient ? OnlyCallee(graph) : GraphId();
  GraphId id =
      wrapped.valid()
          ? ids[wrapped.index()]
          : Define(graph.name, ParametersOf(graph), [&](const Tensors& in) {
              return Replay(graph, ids).RunSubgraph(in);
            });
  if (const auto& gradient = graph.gradient) {
    id = GiveGradient(graph.name, id,
                      {ids[gradient->graph.index()], gradient->inputs});
  }
  if (!id.valid()) return id;
  Graph& copy = OpCall::Current().builder()->program.graphs[id.index()];
  for (int i = 0; i < graph.inputs.size(); ++i)
    copy.inputs[i].name = graph.inputs[i].name;
  for (int i = 0; i < graph.outputs.size(); ++i)
    copy.outputs[i].name = graph.outputs[i].name;
  copy.composite = graph.composite;
  if (copy.composite && copy.composite->kernel.valid())
    copy.composite->kernel = ids[copy.composite->kernel.index()];
  return id;
}

}  // namespace

Replay::Replay(const Graph& source, absl::Span<const GraphId> ids)
    : source_(source),
      ids_(ids),
      tensors_(source.values.size()),
      constants_(source.values.size()),
      is_output_(source.values.size()),
      is_shared_(source.values.size()) {
  for (const Graph::Data& constant : source.constants)
    constants_[constant.value.index()] = &constant;
  for (const Graph::Output& output : source.outputs)
    is_output_[output.value.index()] = true;
  for (const Graph::Input& input : source.inputs)
    is_shared_[input.value.index()] = input.by_ref;
}

Tensor Replay::TensorOf(ValueId value) {
  Tensor& tensor = tensors_[value.index()];
  const OpCall& call = OpCall::Current();
  if (const Graph::Data* constant = constants_[value.index()];
      constant != nullptr && !tensor.ok() && call.ok()) {
    BuilderState& builder = *call.builder();
    tensor = Access::MakeTensor(
        call.builder(), builder.draft(),
        builder.AddConstant(constant->name, constant->array));
  }
  return tensor;
}

// A tensor that is the graph's own can gain the Dims of what is written to it.
void Replay::PrepareUpdates(const Op& op) {
  if (op.primitive.callees().empty()) return;
  Tensors operands;
  for (const ValueId operand : op.operands)
    operands.push_back(TensorOf(operand));
  const std::vector<Dim> dims = AllDims(operands);
  for (const int32_t slot : op.updates) {
    const int32_t value = op.operands[slot].index();
    if (!is_shared_[value]) tensors_[value] = WithDims(tensors_[value], dims);
  }
}

void Replay::Add(const Op& op) {
  PrepareUpdates(op);
  Tensors operands;
  operands.reserve(op.operands.size());
  for (const ValueId operand : op.operands)
    operands.push_back(TensorOf(operand));
  for (int i = 0; i < op.updates.size(); ++i) {
    const int32_t old = op.operands[op.updates[i]].index();
    Bind(op.updated(i), tensors_[old]);
    is_shared_[op.updated(i).index()] = is_shared_[old];
    // A handle would show the update.
    if (is_output_[old]) tensors_[old] = Copy(tensors_[old]);
  }
  const bool in_place = IsInPlace(OpCall::Current().builder()->program, op);
  Tensors outputs;
  if (!op.primitive.callees().empty()) {
    const Operation site = EmitSite(
        ids_.empty() ? op.primitive : Renumbered(op.primitive, ids_), operands);
    if (site.ok()) AttachCompositeRule(site.id());
    outputs = site.outputs();
  } else if (AllDims(operands).empty() || op.results.empty() ||
             op.primitive.As<prim::Launch>()) {
    outputs = EmitOperation(op.primitive, operands, in_place).outputs();
  } else {
    outputs = {Emit(op.primitive, operands,
                    in_place && is_shared_[op.operands[0].index()])};
  }
  for (int i = 0; i < outputs.size(); ++i) Bind(op.results[i], outputs[i]);
}

void Replay::Run(ExecutionContext context) {
  OpCall& call = OpCall::Current();
  std::vector<OpId> added(source_.ops.size());  // The last for each op.
  for (int i = 0; i < source_.ops.size() && call.ok(); ++i) {
    const Op& op = source_.ops[i];
    if (op.context != context) continue;
    ThreadScopes().name = op.scope;
    Add(op);
    added[i] = OpId(std::ssize(call.builder()->graph().ops) - 1);
  }
  ThreadScopes().name.clear();
  for (const auto& [before, after] : source_.edges) {
    const OrderingEdge edge = {added[before.index()], added[after.index()]};
    if (call.ok() && edge.before.valid() && edge.before != edge.after)
      call.builder()->graph().edges.push_back(edge);
  }
}

Tensors Replay::RunSubgraph(const Tensors& inputs) {
  for (int i = 0; i < inputs.size(); ++i)
    Bind(source_.inputs[i].value, inputs[i]);
  Run(ExecutionContext::kNormal);
  Tensors outputs;
  outputs.reserve(source_.outputs.size());
  for (const Graph::Output& output : source_.outputs)
    outputs.push_back(TensorOf(output.value));
  return outputs;
}

std::vector<GraphId> CopySubgraphs(const Program& program) {
  const std::vector<bool> reached = ReachedGraphs(program, Reach::kReferenced);
  std::vector<GraphId> ids(program.graphs.size());
  for (int i = 1; i < ids.size() && OpCall::Current().ok(); ++i) {
    if (reached[i]) ids[i] = CopySubgraph(program.graphs[i], ids);
  }
  return ids;
}

}  // namespace sluice::internal
