#include "sluice/ops/internal/gradients/saving.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/signature.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/scopes.h"

namespace sluice::internal {
namespace {

// Moves an op into a subgraph that first copies each operand that it updates.
// Lowering inlines the call, and drops the copies that nothing reads.
void TakeSnapshots(Draft& draft, OpId id) {
  BuilderState& builder = *OpCall::Current().builder();
  const Op op = builder.GraphOf(draft).op(id);
  absl::flat_hash_map<ValueId, ValueId> next_version;
  for (int i = 0; i < op.updates.size(); ++i) {
    next_version[op.operands[op.updates[i]]] = op.updated(i);
  }
  Op call = op;
  call.operands.clear();
  call.updates.clear();
  call.results.resize(op.results.size() - op.updates.size());
  const size_t output_count = call.results.size();
  Parameters parameters;
  absl::flat_hash_map<ValueId, int32_t> slots;
  for (ValueId operand : op.operands) {
    const auto slot = static_cast<int32_t>(slots.size());
    if (!slots.try_emplace(operand, slot).second) continue;
    call.operands.push_back(operand);
    parameters.push_back(
        {builder.GraphOf(draft).type(operand), next_version.contains(operand)});
    if (parameters.back().by_ref) call.updates.push_back(slot);
  }

  call.primitive = prim::Call{
      Define(absl::StrCat(op.primitive.label(), "/saving"), parameters,
             [&](const Tensors& in) {
               Tensors copies, operands;
               for (int32_t slot : call.updates)
                 copies.push_back(Copy(in[slot]));
               for (ValueId operand : op.operands) {
                 operands.push_back(in[slots[operand]]);
               }
               Tensors outputs = EmitOperation(op.primitive, operands,
                                               IsInPlace(builder.program, op))
                                     .outputs();
               outputs.resize(output_count);
               outputs.insert(outputs.end(), copies.begin(), copies.end());
               return outputs;
             })};
  if (!OpCall::Current().ok()) return;
  builder.digests.Stamp(call.primitive, builder.program);
  for (int32_t slot : call.updates) {
    call.results.push_back(
        builder.NewValue(draft, parameters[slot].type, {.producer = id}));
    draft.values[call.operands[slot].index()].snapshot = call.results.back();
  }
  for (int32_t slot : call.updates) {
    call.results.push_back(next_version[call.operands[slot]]);
  }
  draft.replaced.emplace_back(id, op);
  builder.GraphOf(draft).ops[id.index()] = std::move(call);
}

}  // namespace

GraphId Define(std::string name, const Parameters& parameters,
               absl::FunctionRef<Tensors(const Tensors&)> body) {
  OpCall& call = OpCall::Current();
  if (!call.ok()) return {};
  BuilderState& builder = *call.builder();
  Scopes outer = std::exchange(ThreadScopes(), {});
  builder.OpenSubgraph(std::move(name));
  const absl::Cleanup leave = [&] { ThreadScopes() = std::move(outer); };
  absl::Cleanup if_unwinding = [&] { builder.Abandon(); };
  Tensors inputs;
  inputs.reserve(parameters.size());
  for (const Parameter& parameter : parameters) {
    inputs.push_back(Access::MakeTensor(
        call.builder(), builder.draft(),
        builder.AddInput("", parameter.type, parameter.by_ref).value()));
  }
  for (const Tensor& output : body(inputs)) {
    if (call.ok()) call.Check(builder.AddOutput("", output.value()));
  }
  std::move(if_unwinding).Cancel();
  return builder.CloseSubgraph();
}

Parameters ParametersLike(const Tensors& arguments) {
  Parameters parameters;
  parameters.reserve(arguments.size());
  for (const Tensor& tensor : arguments) parameters.push_back({tensor.type()});
  return parameters;
}

Parameters ParametersOf(const Graph& graph) {
  Parameters parameters;
  parameters.reserve(graph.inputs.size());
  for (const Graph::Input& input : graph.inputs) {
    parameters.push_back({graph.type(input.value), input.by_ref});
  }
  return parameters;
}

Tensors OutputsOf(const Primitive& primitive, const Tensors& operands,
                  size_t count) {
  Tensors outputs = EmitOperation(primitive, operands).outputs();
  outputs.resize(count);
  return outputs;
}

ValueIds Widen(Draft& draft, OpId id, const Primitive& wider) {
  BuilderState& builder = *OpCall::Current().builder();
  Op& op = builder.GraphOf(draft).ops[id.index()];
  const Graph& callee = builder.program.graph(wider.callees().front());
  const auto updated = op.results.end() - std::ssize(op.updates);
  ValueIds outputs(op.results.begin(), updated);
  if (outputs.size() == callee.outputs.size()) return outputs;

  draft.replaced.emplace_back(id, op);
  while (outputs.size() < callee.outputs.size()) {
    outputs.push_back(builder.NewValue(
        draft, callee.type(callee.outputs[outputs.size()].value),
        {.producer = id}));
  }
  op.primitive = wider;
  builder.digests.Stamp(op.primitive, builder.program);
  op.results.insert(updated, outputs.begin() + (updated - op.results.begin()),
                    outputs.end());
  return outputs;
}

ValueId Intact(Draft& draft, ValueId value) {
  const Draft::Value facts = draft.values[value.index()];
  const ValueId current = draft.values[facts.first.index()].current;
  if (draft.values[current.index()].origin == facts.origin) return current;
  if (!facts.snapshot.valid()) {
    OpCall& call = OpCall::Current();
    const Graph& graph = call.builder()->GraphOf(draft);
    if (graph.op(facts.updater).context == ExecutionContext::kStoreWeights) {
      call.Check(InvalidArgument(
          "a gradient needs the ", graph.type(value), " that ",
          graph.OpName(facts.updater), " updates in the store-weights ",
          "context; take the gradient before adding that op"));
    }
    if (call.ok()) TakeSnapshots(draft, facts.updater);
    if (!call.ok()) return current;
  }
  return draft.values[value.index()].snapshot;
}

Tensor IntactTensor(ValueId value) {
  OpCall& call = OpCall::Current();
  return call.Run([&] {
    Draft& draft = call.builder()->draft();
    return Access::MakeTensor(call.builder(), draft, Intact(draft, value));
  });
}

}  // namespace sluice::internal
