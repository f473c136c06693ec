#include "sluice/ops/gradients.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/gradients/backward.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"

namespace sluice {
namespace {

using internal::Access;
using internal::Callee;
using internal::Draft;
using internal::Ints;
using internal::OpCall;
using internal::Tensors;
using internal::Unnamed;
using internal::ValueIds;
using internal::ValueOf;

// The values that the gradients are with respect to.
absl::StatusOr<ValueIds> WantedValues(const Tensor& loss,
                                      const Tensors& tensors) {
  if (!IsFloat(loss.dtype()) || Unnamed(loss).type().element_count() != 1) {
    return InvalidArgument("the loss must be one float, not ", loss);
  }
  ValueIds wanted;
  for (const Tensor& tensor : tensors) {
    SLUICE_RETURN_IF_ERROR(internal::CheckFloat(tensor));
    wanted.push_back(ValueOf(tensor));
  }
  SLUICE_RETURN_IF_ERROR(OpCall::Current().status());
  internal::BuilderState& builder = *OpCall::Current().builder();
  const std::vector<Draft::Value>& values = builder.draft().values;
  const std::vector<bool> used =
      internal::Upstream(builder.graph(), {ValueOf(loss)});
  for (int i = 0; i < wanted.size(); ++i) {
    const Draft::Value& facts = values[wanted[i].index()];
    wanted[i] = facts.origin;
    // Zero would be true of the new contents, but cannot be what was meant.
    for (ValueId v = facts.first;
         !used[facts.origin.index()] && v != wanted[i];) {
      if (used[v.index()]) {
        return InvalidArgument(
            tensors[i], " was updated in place after the loss had read it; ",
            "take the gradient first, or update a Copy");
      }
      v = *std::ranges::find(
          builder.graph().op(values[v.index()].updater).results, facts.first,
          [&](ValueId result) { return values[result.index()].first; });
    }
  }
  return wanted;
}

std::vector<int> OrAllFloats(const std::optional<std::vector<int>>& given,
                             const Tensors& tensors) {
  if (given) return *given;
  std::vector<int> indices;
  for (int i = 0; i < tensors.size(); ++i) {
    if (IsFloat(tensors[i].dtype())) indices.push_back(i);
  }
  return indices;
}

absl::Status CheckChoice(std::string_view kind, const std::vector<int>& indices,
                         const Tensors& tensors) {
  for (int i : indices) {
    if (i < 0 || i >= tensors.size()) {
      return OutOfRange(kind, " ", i, " is out of range [0, ", tensors.size(),
                        ")");
    }
    if (!IsFloat(tensors[i].dtype())) {
      return InvalidArgument(kind, " ", i, " is ", tensors[i],
                             ", and only floats have gradients");
    }
  }
  return absl::OkStatus();
}

absl::Status FindHalves(const Subgraph& graph, Differentiated& halves) {
  SLUICE_RETURN_IF_ERROR(OpCall::Current().status());
  SLUICE_RETURN_IF_ERROR(graph.status());
  SLUICE_RETURN_IF_ERROR(
      CheckChoice("output", halves.provided, graph.outputs()));
  SLUICE_RETURN_IF_ERROR(
      CheckChoice("input", halves.provided_by_ref, graph.inputs()));
  SLUICE_RETURN_IF_ERROR(CheckChoice("input", halves.wanted, graph.inputs()));
  Ints provided(halves.provided.begin(), halves.provided.end());
  for (int i : halves.provided_by_ref) {
    if (!Callee(graph.id()).inputs[i].by_ref) {
      return InvalidArgument("input ", i, " is not by-ref");
    }
    provided.push_back(std::ssize(graph.outputs()) + i);
  }
  SLUICE_ASSIGN_OR_RETURN(
      const internal::Derivative derivative,
      internal::DerivativeOf(graph.id(), provided,
                             Ints(halves.wanted.begin(), halves.wanted.end()),
                             /*or_more=*/false));
  const auto& builder = Access::BuilderOf(graph);
  halves.forward = Access::MakeSubgraph(builder, derivative.forward, graph);
  halves.backward = Access::MakeSubgraph(builder, derivative.backward, {});
  for (const auto& [is_input, index] : derivative.saved) {
    halves.saved.push_back(
        (is_input ? halves.forward.inputs() : halves.forward.outputs())[index]);
  }
  return absl::OkStatus();
}

// The Rule that calls a user's gradient. `backward` takes the gradients, the
// inputs and the outputs, and returns the gradients of the inputs in `slots`.
Tensors CallGivenRule(GraphId backward, const Ints& slots,
                      const internal::Forward& forward) {
  const Graph& graph = Callee(backward);
  ValueIds results;
  results.reserve(slots.size());
  for (int i = 0; i < slots.size(); ++i) {
    if (forward.wanted[slots[i]]) results.push_back(graph.outputs[i].value);
  }
  const std::vector<bool> used = internal::Upstream(graph, results);
  ValueIds values = forward.op.operands;
  values.insert(values.end(), forward.op.results.begin(),
                forward.op.results.end());

  // A value that the rule ignores is not kept for it.
  Tensors arguments = forward.gradients;
  for (ValueId value : values) {
    const ValueId input = Callee(backward).inputs[arguments.size()].value;
    arguments.push_back(used[input.index()] ? forward.recall(value) : Tensor());
  }
  const internal::Parameters parameters =
      internal::ParametersOf(Callee(backward));
  for (int i = 0; i < arguments.size(); ++i) {
    arguments[i] = internal::OrZeros(arguments[i], parameters[i].type);
  }
  const Tensors found =
      internal::OutputsOf(prim::Call{backward}, arguments, slots.size());
  Tensors gradients(forward.types.size());
  for (int i = 0; i < slots.size(); ++i) gradients[slots[i]] = found[i];
  return gradients;
}

absl::Status CheckGivenRule(const Subgraph& graph, const Tensors& gradients) {
  if (gradients.size() != graph.inputs().size()) {
    return InvalidArgument(
        "graph ", Quoted(graph.name()), " has ", graph.inputs().size(),
        " inputs, but the rule gives ", gradients.size(), " gradients");
  }
  for (int i = 0; i < gradients.size(); ++i) {
    if (Access::Pointer(gradients[i]) == nullptr) continue;
    SLUICE_RETURN_IF_ERROR(gradients[i].status());
    SLUICE_RETURN_IF_ERROR(CheckChoice("input", {i}, graph.inputs()));
    if (gradients[i].type() != graph.input(i).type()) {
      return InvalidArgument("input ", i, " is ", graph.input(i),
                             ", but its gradient is ", gradients[i]);
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Tensor> Grad(const Operand& loss,
                         const std::vector<Tensor>& tensors) {
  std::vector<Operand> operands = {loss};
  operands.insert(operands.end(), tensors.begin(), tensors.end());
  OpCall call("Grad", operands, loss.where());
  const Tensor target = internal::AsTensor(loss);
  Tensors gradients(tensors.size());
  if (call.ok()) {
    const absl::StatusOr<ValueIds> wanted = WantedValues(target, tensors);
    if (call.Check(wanted.status()).ok()) {
      gradients =
          internal::Backward(call.builder()->draft(), {ValueOf(target)},
                             {internal::Filled(Unnamed(target).type(), 1)},
                             *wanted, internal::IntactTensor);
    }
  }
  for (int i = 0; i < tensors.size(); ++i) {
    // A tensor of its own, even where two gradients are the same value.
    gradients[i] = call.Run([&] {
      return internal::Named(
          Copy(internal::OrZeros(gradients[i], Unnamed(tensors[i]).type())),
          tensors[i].dims());
    });
  }
  return gradients;
}

Tensor Grad(const Operand& loss, const Tensor& tensor) {
  return Grad(loss, std::vector{tensor})[0];
}

Tensor StopGradient(const Operand& x) {
  return internal::Compose("StopGradient", {x}, [](const Tensor& x) {
    return internal::WithRule(Copy(x), {}, nullptr);
  });
}

Differentiated Differentiate(const Subgraph& graph,
                             const DifferentiateOptions& options,
                             Location where) {
  Differentiated halves = {
      .provided = OrAllFloats(options.provided, graph.outputs()),
      .provided_by_ref = options.provided_by_ref,
      .wanted = OrAllFloats(options.wanted, graph.inputs())};
  OpCall call("Differentiate", {}, where, Access::BuilderOf(graph));
  if (!call.Check(FindHalves(graph, halves)).ok()) {
    halves.forward =
        Access::InertSubgraph(call.status(), graph.outputs().size());
    halves.backward =
        Access::InertSubgraph(call.status(), halves.wanted.size());
  }
  return halves;
}

std::vector<Tensor> Differentiated::SavedAt(const CallSite& site,
                                            Location where) const {
  OpCall call("SavedAt", {}, where, Access::BuilderOf(forward));
  call.Check(site.status());
  if (call.ok() && Access::DraftOf(site) != &call.builder()->draft()) {
    call.Check(InvalidArgument("the site is not in the current graph"));
  }
  if (call.ok() &&
      (site.callees() != std::vector{forward} || !Access::IsCall(site))) {
    call.Check(InvalidArgument("the site is not a Call of the forward half, ",
                               Quoted(forward.name())));
  }
  Tensors values(saved.size(), internal::Inert(call.status()));
  if (!call.ok()) return values;

  // By first version: the version that the call read.
  absl::flat_hash_map<ValueId, ValueId> read;
  for (ValueId operand : call.builder()->graph().op(site.id()).operands) {
    read[call.builder()->draft().values[operand.index()].first] = operand;
  }
  for (int i = 0; i < saved.size(); ++i) {
    const Tensor tensor = site.CallerTensor(saved[i]);
    call.Check(tensor.status());
    const ValueId first = Access::StateOf(tensor).value;
    values[i] =
        internal::IntactTensor(read.contains(first) ? read[first] : first);
  }
  return values;
}

Subgraph WithGradient(
    const Subgraph& graph,
    absl::FunctionRef<std::vector<Tensor>(const GradientContext&)> rule,
    Location where) {
  const auto& state = Access::BuilderOf(graph);
  auto check = [&](const absl::Status& status) {
    return absl::Status(OpCall("WithGradient", {}, where, state).Check(status));
  };
  if (const absl::Status status = check(graph.status()); !status.ok()) {
    return Access::InertSubgraph(status, graph.outputs().size());
  }

  // Outside any OpCall, so that errors in the rule name their own lines.
  Ints slots;
  const Subgraph backward = Access::MakeBuilder(state).Subgraph(
      {graph.name() + "/gradient", where},
      [&](const Tensors& seeds, const Tensors& inputs, const Tensors& outputs) {
        const Tensors all = rule({inputs, outputs, seeds});
        Tensors gradients;
        if (!check(CheckGivenRule(graph, all)).ok()) return gradients;
        for (int i = 0; i < all.size(); ++i) {
          if (!all[i].ok()) continue;
          slots.push_back(i);
          gradients.push_back(all[i]);
        }
        return gradients;
      },
      graph.outputs(), graph.inputs(), graph.outputs());

  OpCall call("WithGradient", {}, where, state);
  const GraphId id = internal::Define(
      graph.name(), internal::ParametersOf(state->program.graph(graph.id())),
      [&](const Tensors& inputs) {
        const Operation site =
            internal::EmitOperation(prim::Call{graph.id()}, inputs);
        if (!site.ok()) return Tensors();
        const Op& op = state->graph().op(site.id());
        state->draft().rules[site.id()] = {
            op.operands,
            {op.results.begin(), op.results.end() - std::ssize(op.updates)},
            [id = backward.id(), slots](const internal::Forward& forward) {
              return CallGivenRule(id, slots, forward);
            }};
        return site.outputs();
      });
  return call.ok()
             ? Access::MakeSubgraph(state, id, graph)
             : Access::InertSubgraph(call.status(), graph.outputs().size());
}

}  // namespace sluice
