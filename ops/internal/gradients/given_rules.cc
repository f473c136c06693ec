#include "sluice/ops/internal/gradients/given_rules.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sluice/ir/call_sites.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ops/internal/attention_formula.h"
#include "sluice/ops/internal/gradients/backward.h"
#include "sluice/ops/internal/gradients/dependence.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/primitives/attention.h"

namespace sluice::internal {
namespace {

Tensors CallGivenRule(const CustomGradient& gradient, const Forward& forward) {
  const auto& [backward, slots] = gradient;
  const Graph& graph = Callee(backward);
  ValueIds results;
  results.reserve(slots.size());
  for (int i = 0; i < slots.size(); ++i) {
    if (forward.wanted[slots[i]]) results.push_back(graph.outputs[i].value);
  }
  const std::vector<bool> used = Upstream(graph, results);
  ValueIds values = forward.op.operands;
  values.insert(values.end(), forward.op.results.begin(),
                forward.op.results.end());

  // A value that the rule ignores is not kept for it.
  Tensors arguments = forward.gradients;
  for (ValueId value : values) {
    const ValueId input = Callee(backward).inputs[arguments.size()].value;
    arguments.push_back(used[input.index()] ? forward.recall(value) : Tensor());
  }
  const Parameters parameters = ParametersOf(Callee(backward));
  for (int i = 0; i < arguments.size(); ++i) {
    arguments[i] = OrZeros(arguments[i], parameters[i].type);
  }
  const Tensors found =
      OutputsOf(prim::Call{backward}, arguments, slots.size());
  Tensors gradients(forward.types.size());
  for (int i = 0; i < slots.size(); ++i) gradients[slots[i]] = found[i];
  return gradients;
}

// A file may give the name to any graph.
bool IsAttentionAsPromised(const AttentionComposite& attention,
                           const Graph& graph, const Op& op) {
  std::vector<TensorType> types;
  types.reserve(op.operands.size());
  for (const ValueId operand : op.operands)
    types.push_back(graph.type(operand));
  const auto promised = attention.Infer(types);
  return !attention.is_gradient && promised.ok() && op.results.size() == 1 &&
         op.updates.empty() && promised->front() == graph.type(op.results[0]);
}

}  // namespace

GraphId GiveGradient(std::string name, GraphId body,
                     const CustomGradient& gradient) {
  const OpCall& call = OpCall::Current();
  if (!call.ok()) return {};
  BuilderState& builder = *call.builder();
  return Define(
      std::move(name), ParametersOf(Callee(body)), [&](const Tensors& inputs) {
        const Operation site = EmitOperation(prim::Call{body}, inputs);
        if (!site.ok()) return Tensors();
        const Op& op = builder.graph().op(site.id());
        builder.graph().gradient = gradient;
        builder.draft().rules[site.id()] = {
            op.operands,
            {op.results.begin(), op.results.end() - std::ssize(op.updates)},
            [gradient](const Forward& forward) {
              return CallGivenRule(gradient, forward);
            }};
        return site.outputs();
      });
}

void AttachCompositeRule(OpId id) {
  BuilderState& builder = *OpCall::Current().builder();
  const Op& op = builder.graph().op(id);
  const Composite* composite = CompositeOf(builder.program, op);
  if (composite == nullptr) return;
  if (composite->name == kStopGradientName) {
    builder.draft().rules[id] = {{}, op.results, nullptr};
  } else if (const auto attention = AttentionComposite::From(*composite);
             attention &&
             IsAttentionAsPromised(*attention, builder.graph(), op)) {
    builder.draft().rules[id] = {op.operands, op.results,
                                 [form = *attention](const Forward& forward) {
                                   return AttentionPullback(form, forward);
                                 }};
  }
}

}  // namespace sluice::internal
