#include "sluice/ir/control_flow.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/ir/call_sites.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/program.h"
#include "sluice/ir/status_macros.h"

namespace sluice::prim {
namespace {

using Types = std::vector<TensorType>;

absl::Status CheckCondition(std::string_view role, TypeSpan types) {
  if (types.empty()) return InvalidArgument(role, " is missing");
  if (types[0].dtype != kBool || types[0].element_count() != 1) {
    return InvalidArgument(role, " must be a one-element bool, not ", types[0]);
  }
  return absl::OkStatus();
}

absl::Status CheckArguments(const Graph& callee, TypeSpan arguments) {
  if (arguments.size() != callee.inputs.size()) {
    return InvalidArgument("graph ", Quoted(callee.name), " has ",
                           callee.inputs.size(), " inputs, but is given ",
                           arguments.size());
  }
  for (int i = 0; i < arguments.size(); ++i) {
    const TensorType& expected = callee.type(callee.inputs[i].value);
    if (arguments[i] != expected) {
      return InvalidArgument("input ", i, " of graph ", Quoted(callee.name),
                             " is ", expected, ", but is given ", arguments[i]);
    }
  }
  return absl::OkStatus();
}

Types OutputTypes(const Graph& graph) {
  Types types;
  types.reserve(graph.outputs.size());
  for (const Graph::Output& output : graph.outputs) {
    types.push_back(graph.type(output.value));
  }
  return types;
}

absl::StatusOr<Types> InferBranches(const std::vector<GraphId>& branches,
                                    bool is_switch, TypeSpan arguments,
                                    const Program& program) {
  for (const GraphId& id : branches) {
    const Graph& branch = program.graph(id);
    const TypeSpan own = &id == &branches.back()
                             ? arguments
                             : arguments.subspan(0, branch.inputs.size());
    SLUICE_RETURN_IF_ERROR(CheckArguments(branch, own));
    arguments.remove_prefix(own.size());
  }
  Types types = OutputTypes(program.graph(branches[0]));
  const std::string first = internal::BranchName(is_switch, 0);
  for (int k = 1; k < branches.size(); ++k) {
    const Types other = OutputTypes(program.graph(branches[k]));
    const std::string name = internal::BranchName(is_switch, k);
    if (types.size() != other.size()) {
      return InvalidArgument("the branches must agree in their outputs, but ",
                             first, " has ", types.size(), " and ", name,
                             " has ", other.size());
    }
    for (int i = 0; i < types.size(); ++i) {
      if (types[i] == other[i]) continue;
      return InvalidArgument("the branches must agree in their outputs, but ",
                             "output ", i, " is ", types[i], " in ", first,
                             " and ", other[i], " in ", name);
    }
  }
  return types;
}

absl::StatusOr<Types> InferLoop(const Graph& body, TypeSpan arguments,
                                TypeSpan carried) {
  SLUICE_RETURN_IF_ERROR(CheckArguments(body, arguments));
  if (carried.size() > arguments.size()) {
    return InvalidArgument("body ", Quoted(body.name),
                           " has more outputs to carry (", carried.size(),
                           ") than inputs (", arguments.size(), ")");
  }
  for (int i = 0; i < carried.size(); ++i) {
    if (carried[i] != arguments[i]) {
      return InvalidArgument("carried value ", i, " of body ",
                             Quoted(body.name), " enters as ", arguments[i],
                             " but leaves as ", carried[i]);
    }
  }
  return Types(carried.begin(), carried.end());
}

// The by-ref inputs of `callees`, numbered consecutively from `slot`.
std::vector<int32_t> ByRefInputs(const Program& program,
                                 const std::vector<GraphId>& callees,
                                 int32_t slot) {
  std::vector<int32_t> slots;
  for (GraphId callee : callees) {
    for (const Graph::Input& input : program.graph(callee).inputs) {
      if (input.by_ref) slots.push_back(slot);
      ++slot;
    }
  }
  return slots;
}

}  // namespace

absl::StatusOr<Types> Call::Infer(TypeSpan operands,
                                  const Program& program) const {
  SLUICE_RETURN_IF_ERROR(CheckArguments(program.graph(callee), operands));
  return OutputTypes(program.graph(callee));
}

absl::StatusOr<Types> If::Infer(TypeSpan operands,
                                const Program& program) const {
  SLUICE_RETURN_IF_ERROR(CheckCondition("the condition", operands));
  return InferBranches(Callees(), /*is_switch=*/false, operands.subspan(1),
                       program);
}

absl::StatusOr<Types> Switch::Infer(TypeSpan operands,
                                    const Program& program) const {
  if (branches.empty() || branches.size() > kMaxBranches) {
    return InvalidArgument("it needs from 1 to ", kMaxBranches,
                           " branches, not ", branches.size());
  }
  if (operands.empty()) return InvalidArgument("the index is missing");
  if (operands[0].dtype != kI32 || operands[0].element_count() != 1) {
    return InvalidArgument("the index must be a one-element i32, not ",
                           operands[0]);
  }
  return InferBranches(branches, /*is_switch=*/true, operands.subspan(1),
                       program);
}

absl::StatusOr<Types> Repeat::Infer(TypeSpan operands,
                                    const Program& program) const {
  if (count < 0) return InvalidArgument("the count is negative: ", count);
  const Graph& graph = program.graph(body);
  return InferLoop(graph, operands, OutputTypes(graph));
}

absl::StatusOr<Types> While::Infer(TypeSpan operands,
                                   const Program& program) const {
  if (max_trips < kUnlimited) {
    return InvalidArgument("the trip limit is negative: ", max_trips);
  }
  SLUICE_RETURN_IF_ERROR(CheckCondition("the condition", operands));
  const Graph& graph = program.graph(body);
  const Types outputs = OutputTypes(graph);
  SLUICE_RETURN_IF_ERROR(
      CheckCondition("the next condition (the body's first output)", outputs));
  return InferLoop(graph, operands.subspan(1), TypeSpan(outputs).subspan(1));
}

std::vector<int32_t> Call::ByRefSlots(const Program& program) const {
  return ByRefInputs(program, Callees(), 0);
}

std::vector<int32_t> If::ByRefSlots(const Program& program) const {
  return ByRefInputs(program, Callees(), 1);
}

std::vector<int32_t> Switch::ByRefSlots(const Program& program) const {
  return ByRefInputs(program, Callees(), 1);
}

std::vector<int32_t> Repeat::ByRefSlots(const Program& program) const {
  return ByRefInputs(program, Callees(), 0);
}

std::vector<int32_t> While::ByRefSlots(const Program& program) const {
  return ByRefInputs(program, Callees(), 1);
}

}  // namespace sluice::prim
