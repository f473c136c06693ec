#include "sluice/ops/internal/batched_sites.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/batching.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/gradients/given_rules.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/replay.h"
#include "sluice/ops/reduction.h"

namespace sluice::internal {
namespace {

// The Dims of each of some tensors.
using DimLists = std::vector<std::vector<Dim>>;

DimLists DimsOf(const Tensors& tensors) {
  DimLists lists;
  lists.reserve(tensors.size());
  for (const Tensor& tensor : tensors) lists.push_back(tensor.dims());
  return lists;
}

Tensors EachUnnamed(Tensors tensors) {
  for (Tensor& tensor : tensors) tensor = Unnamed(tensor);
  return tensors;
}

Tensors EachNamed(Tensors tensors, const DimLists& dims) {
  for (int i = 0; i < tensors.size(); ++i)
    tensors[i] = Named(tensors[i], dims[i]);
  return tensors;
}

// `front`, and then those of `back` that it lacks.
std::vector<Dim> UnionOf(std::vector<Dim> front, const std::vector<Dim>& back) {
  for (const Dim& dim : back) {
    if (IndexOf(front, dim) < 0) front.push_back(dim);
  }
  return front;
}

// The graph's parameters, with an axis in front for each Dim.
Parameters BatchedParameters(const Graph& graph, const DimLists& dims) {
  Parameters parameters = ParametersOf(graph);
  for (int i = 0; i < parameters.size(); ++i) {
    Shape& shape = parameters[i].type.shape;
    shape = Joined(SizesOf(dims[i]), shape);
  }
  return parameters;
}

// An input's gradient is summed over the Dims that the input lacks.
CustomGradient BatchGradient(const CustomGradient& gradient,
                             const DimLists& inputs, const DimLists& outputs) {
  DimLists dims = outputs;
  dims.insert(dims.end(), inputs.begin(), inputs.end());
  dims.insert(dims.end(), outputs.begin(), outputs.end());
  const auto body = [&](const Tensors& in) {
    Tensors shares =
        EmitSite(prim::Call{gradient.graph}, EachNamed(in, dims)).outputs();
    for (int i = 0; i < shares.size(); ++i) {
      const std::vector<Dim>& own = inputs[gradient.inputs[i]];
      std::vector<Dim> others = shares[i].dims();
      std::erase_if(others, [&](const Dim& d) { return IndexOf(own, d) >= 0; });
      if (!others.empty()) shares[i] = Sum(shares[i], others);
      shares[i] = Unnamed(WithDims(shares[i], own));
    }
    return shares;
  };
  const Graph& graph = Callee(gradient.graph);
  return {Define(graph.name + "/batched", BatchedParameters(graph, dims), body),
          gradient.inputs};
}

// `outputs` has the Dims that each output is to have at least, and gets those
// that it has.
GraphId Batch(GraphId id, const Tensors& arguments, DimLists& outputs) {
  const Graph graph = Callee(id);  // Defining graphs moves the original.
  const DimLists inputs = DimsOf(arguments);
  if (graph.gradient) {
    for (std::vector<Dim>& dims : outputs)
      dims = UnionOf(dims, AllDims(arguments));
  }
  const auto body = [&](const Tensors& in) {
    Tensors results = Replay(graph, {}).RunSubgraph(EachNamed(in, inputs));
    for (int i = 0; i < results.size(); ++i) {
      outputs[i] = UnionOf(outputs[i], results[i].dims());
      results[i] = Unnamed(WithDims(results[i], outputs[i]));
    }
    return results;
  };
  const std::string name = graph.name + "/batched";
  GraphId batched = Define(name, BatchedParameters(graph, inputs), body);
  if (batched.valid() && graph.gradient) {
    batched = GiveGradient(name, batched,
                           BatchGradient(*graph.gradient, inputs, outputs));
  }
  // Other composites promise the shapes that they were made for.
  if (batched.valid() && graph.composite &&
      graph.composite->name == kStopGradientName) {
    OpCall::Current().builder()->program.graphs[batched.index()].composite =
        graph.composite;
  }
  return batched;
}

// A carried value may gain Dims in a pass, so it starts with all of those.
absl::StatusOr<GraphId> BatchLoopBody(GraphId id, int first, Tensors& operands,
                                      DimLists& carried) {
  const auto count = static_cast<int64_t>(Callee(id).outputs.size());
  while (true) {
    const DimLists before = DimsOf(Part(operands, 0, count));
    carried = before;
    const GraphId body =
        Batch(id, Part(operands, first, std::ssize(operands)), carried);
    SLUICE_RETURN_IF_ERROR(OpCall::Current().status());
    if (carried == before) {
      carried.erase(carried.begin(), carried.begin() + first);
      return body;
    }
    for (int i = 0; i < count; ++i) {
      if (carried[i] == before[i]) continue;
      if (i < first || Callee(id).inputs[i - first].by_ref) {
        return InvalidArgument(
            i < first ? "a loop's condition" : "a by-ref tensor",
            " would come to depend on Dim ", Quoted(carried[i].back().label()));
      }
      operands[i] = WithDims(operands[i], carried[i]);
    }
  }
}

// Gives the Dims of the site's outputs too.
absl::StatusOr<Primitive> BatchCallees(const Primitive& primitive,
                                       Tensors& operands, DimLists& outputs) {
  BuilderState& builder = *OpCall::Current().builder();
  std::vector<TensorType> types;
  for (const Tensor& operand : operands) types.push_back(operand.type());
  SLUICE_ASSIGN_OR_RETURN(types, primitive.Infer(types, builder.program));
  int64_t slot = FirstArgumentSlot(primitive);
  if (slot > 0) SLUICE_RETURN_IF_ERROR(CheckUnnamed(operands[0]));
  std::vector<GraphId> callees = primitive.callees();
  if (IsLoop(primitive)) {
    SLUICE_ASSIGN_OR_RETURN(
        callees[0],
        BatchLoopBody(callees[0], static_cast<int>(slot), operands, outputs));
    return WithCallees(primitive, callees);
  }
  // Branches must agree in their outputs.
  outputs.assign(types.size(), IsBranching(primitive) ? AllDims(operands)
                                                      : std::vector<Dim>());
  for (GraphId& callee : callees) {
    const int64_t first =
        std::exchange(slot, slot + std::ssize(Callee(callee).inputs));
    callee = Batch(callee, Part(operands, first, slot), outputs);
  }
  return WithCallees(primitive, callees);
}

}  // namespace

Operation EmitSite(const Primitive& primitive, Tensors operands) {
  OpCall& call = OpCall::Current();
  if (!call.ok() || AllDims(operands).empty())
    return EmitOperation(primitive, operands);
  DimLists dims;
  const absl::StatusOr<Primitive> batched =
      BatchCallees(primitive, operands, dims);
  if (!call.Check(batched.status()).ok())
    return Access::InertOperation(call.status());
  const Operation site = EmitOperation(*batched, EachUnnamed(operands));
  if (!site.ok()) return Access::InertOperation(call.status());
  return Access::WithTensors(site, operands, EachNamed(site.outputs(), dims));
}

}  // namespace sluice::internal
