#include "sluice/ops/gradients.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/collectives.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/batched_sites.h"
#include "sluice/ops/internal/batching.h"
#include "sluice/ops/internal/gradients/backward.h"
#include "sluice/ops/internal/gradients/dependence.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/gradients/given_rules.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/primitives/primitives.h"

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

// The values that the gradients of `results` are with respect to.
absl::StatusOr<ValueIds> WantedValues(const ValueIds& results,
                                      const Tensors& tensors) {
  ValueIds wanted;
  for (const Tensor& tensor : tensors) {
    SLUICE_RETURN_IF_ERROR(internal::CheckFloat(tensor));
    wanted.push_back(ValueOf(tensor));
  }
  SLUICE_RETURN_IF_ERROR(OpCall::Current().status());
  internal::BuilderState& builder = *OpCall::Current().builder();
  const std::vector<Draft::Value>& values = builder.draft().values;
  const std::vector<bool> used = internal::Upstream(builder.graph(), results);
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

// The Dims of the loss, along which the tensor has a gradient for each
// position.
std::vector<Dim> DimsApart(const Tensor& loss, const Tensor& tensor) {
  if (Unnamed(loss).type().element_count() == 1) return {};
  std::vector<Dim> dims = loss.dims();
  std::erase_if(dims, [&](const Dim& dim) {
    return internal::IndexOf(tensor.dims(), dim) >= 0;
  });
  return dims;
}

// The backward pass becomes a subgraph, which runs batched over seeds that each
// pick the loss at one position of `dims`.
Tensors BackwardForEach(const Tensor& loss, const std::vector<Dim>& dims,
                        const ValueIds& wanted) {
  const auto& state = OpCall::Current().builder();
  Draft& outer = state->draft();
  const TensorType whole = Unnamed(loss).type();
  Tensors arguments = {internal::Filled(whole, 1)};
  for (const Dim& dim : dims) {
    const int64_t axis = internal::IndexOf(loss.dims(), dim);
    const Tensor places =
        internal::Emit(prim::Iota{kI64, whole.shape, axis}, {});
    const Tensor own = internal::Named(
        internal::Emit(prim::Iota{kI64, {whole.shape[axis]}, 0}, {}), {dim});
    arguments[0] = Select(Equal(places, own), arguments[0], 0);
  }
  absl::flat_hash_map<ValueId, Tensor> imported;
  const auto recall = [&](ValueId value) {
    value = internal::Intact(outer, value);
    if (!imported.contains(value)) {
      arguments.push_back(Access::MakeTensor(state, outer, value));
      imported[value] = Access::MakeTensor(
          state, state->draft(),
          state->AddInput("", arguments.back().type(), false).value());
    }
    return imported[value];
  };
  const ValueId result = ValueOf(loss);
  const GraphId backward =
      internal::Define("backward", {{whole}}, [&](const Tensors& seeds) {
        Tensors found =
            internal::Backward(outer, {result}, seeds, wanted, recall);
        for (int i = 0; i < found.size(); ++i) {
          found[i] = internal::OrZeros(
              found[i], TensorType(state->GraphOf(outer).type(wanted[i])));
        }
        return found;
      });
  Tensors gradients =
      internal::EmitSite(prim::Call{backward}, arguments).outputs();
  for (Tensor& gradient : gradients)
    gradient = Unnamed(internal::WithDims(gradient, dims));
  gradients.resize(wanted.size());
  return gradients;
}

// A tensor of its own, even where two derivatives are the same value.
Tensor Finished(const Tensor& derivative, const Tensor& like,
                std::vector<Dim> dims = {}) {
  dims.insert(dims.end(), like.dims().begin(), like.dims().end());
  return OpCall::Current().Run([&] {
    return internal::Named(
        Copy(internal::OrZeros(derivative, Unnamed(like).type())), dims);
  });
}

absl::StatusOr<Tensors> FindGradients(const Tensor& loss,
                                      const Tensors& tensors) {
  if (!IsFloat(loss.dtype()) || loss.type().element_count() != 1)
    return InvalidArgument("the loss must be one float, not ", loss);
  SLUICE_ASSIGN_OR_RETURN(const ValueIds wanted,
                          WantedValues({ValueOf(loss)}, tensors));
  std::vector<std::vector<Dim>> apart;
  apart.reserve(tensors.size());
  for (const Tensor& tensor : tensors) apart.push_back(DimsApart(loss, tensor));
  // One backward pass serves all the tensors that lack the same Dims.
  Tensors gradients(tensors.size());
  for (auto dims = apart.begin(); dims != apart.end(); ++dims) {
    if (std::ranges::find(apart, *dims) != dims) continue;
    ValueIds some;
    for (int i = 0; i < wanted.size(); ++i) {
      if (apart[i] == *dims) some.push_back(wanted[i]);
    }
    const Tensors found =
        dims->empty()
            ? internal::Backward(OpCall::Current().builder()->draft(),
                                 {ValueOf(loss)},
                                 {internal::Filled(Unnamed(loss).type(), 1)},
                                 some, internal::IntactTensor)
            : BackwardForEach(loss, *dims, some);
    for (int i = 0, next = 0; i < wanted.size(); ++i) {
      if (apart[i] == *dims)
        gradients[i] = Finished(found[next++], tensors[i], *dims);
    }
  }
  return gradients;
}

// A backward pass is linear in its seeds. So its own backward pass, with
// respect to those, is the forward derivative, whatever they hold.
absl::StatusOr<Tensors> FindTangents(const Tensors& outputs,
                                     const Tensors& inputs,
                                     const Tensors& tangents) {
  const auto is_alike = [](const Tensor& a, const Tensor& b) {
    return a.type() == b.type() && a.dims() == b.dims();
  };
  if (!std::ranges::equal(inputs, tangents, is_alike))
    return InvalidArgument("each input needs a tangent of its type and Dims");
  ValueIds results, seed_values;
  Tensors seeds;
  for (const Tensor& output : outputs) {
    SLUICE_RETURN_IF_ERROR(internal::CheckFloat(output));
    results.push_back(ValueOf(output));
    seeds.push_back(internal::Filled(Unnamed(output).type(), 0));
    seed_values.push_back(ValueOf(seeds.back()));
  }
  SLUICE_ASSIGN_OR_RETURN(const ValueIds wanted, WantedValues(results, inputs));
  Draft& draft = OpCall::Current().builder()->draft();
  const Tensors gradients =
      internal::Backward(draft, results, seeds, wanted, internal::IntactTensor);
  ValueIds reached;
  Tensors directions;
  for (int i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].ok()) continue;
    reached.push_back(ValueOf(gradients[i]));
    directions.push_back(Unnamed(tangents[i]));
  }
  Tensors found = internal::Backward(draft, reached, directions, seed_values,
                                     internal::IntactTensor);
  for (int i = 0; i < found.size(); ++i)
    found[i] = Finished(found[i], outputs[i]);
  return found;
}

// What `find` gives, or after an error `count` inert handles.
Tensors OrInert(size_t count,
                absl::FunctionRef<absl::StatusOr<Tensors>()> find) {
  OpCall& call = OpCall::Current();
  if (call.ok()) {
    absl::StatusOr<Tensors> found = find();
    if (call.Check(found.status()).ok()) return *std::move(found);
  }
  return Tensors(count, internal::Inert(call.status()));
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
                         const std::vector<Tensor>& tensors,
                         const GradOptions& options) {
  std::vector<Operand> operands = {loss};
  operands.insert(operands.end(), tensors.begin(), tensors.end());
  const OpCall call("Grad", operands, loss.where());
  const Tensor target = internal::AsTensor(loss);
  return OrInert(tensors.size(), [&]() -> absl::StatusOr<Tensors> {
    SLUICE_ASSIGN_OR_RETURN(Tensors gradients, FindGradients(target, tensors));
    if (!options.data_parallel) return gradients;
    for (Tensor& gradient : gradients)
      gradient = AllReduce(gradient, ReduceOp::kMean);
    return gradients;
  });
}

Tensor Grad(const Operand& loss, const Tensor& tensor,
            const GradOptions& options) {
  return Grad(loss, std::vector{tensor}, options)[0];
}

std::vector<Tensor> Grad(const Operand& loss,
                         const std::vector<Tensor>& tensors) {
  return Grad(loss, tensors, {});
}

Tensor Grad(const Operand& loss, const Tensor& tensor) {
  return Grad(loss, tensor, {});
}

std::vector<Tensor> Jvp(const std::vector<Tensor>& outputs,
                        const std::vector<Tensor>& inputs,
                        const std::vector<Tensor>& tangents, Location where) {
  const Operands operands = {outputs, inputs, tangents};
  const OpCall call("Jvp", operands.flat(), where);
  return OrInert(outputs.size(),
                 [&] { return FindTangents(outputs, inputs, tangents); });
}

Tensor Jvp(const Tensor& output, const Tensor& input, const Tensor& tangent,
           Location where) {
  return Jvp(Tensors{output}, Tensors{input}, Tensors{tangent}, where)[0];
}

Tensor StopGradient(const Operand& x) {
  return internal::Compose("StopGradient", {x}, [](const Tensor& x) {
    // A composite, so that a saved or embedded program still has it.
    const Tensor whole = Unnamed(x);
    const std::string name(internal::kStopGradientName);
    const GraphId graph =
        internal::Define(name, {{whole.type()}}, [&](const Tensors& in) {
          OpCall::Current().builder()->graph().composite = {name};
          return Tensors{Copy(in[0])};
        });
    const Operation site = internal::EmitOperation(prim::Call{graph}, {whole});
    if (site.ok()) internal::AttachCompositeRule(site.id());
    return internal::Named(site.output(0), x.dims());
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
    values[i] = internal::Named(
        internal::IntactTensor(read.contains(first) ? read[first] : first),
        tensor.dims());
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
  const GraphId id =
      internal::GiveGradient(graph.name(), graph.id(), {backward.id(), slots});
  return call.ok()
             ? Access::MakeSubgraph(state, id, graph)
             : Access::InertSubgraph(call.status(), graph.outputs().size());
}

}  // namespace sluice
