#include "sluice/ops/control_flow.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/batched_sites.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/state.h"

namespace sluice {
namespace internal {

namespace {

// An integer as an i32 that is on the same side of each end of the branches.
Tensor AsBranchIndex(const Tensor& index, int64_t count) {
  if (!IsInteger(index.dtype()) || index.dtype() == kI32) return index;
  const Tensor wide =
      Cast(index.dtype() == kU64 ? Minimum(index, count) : index, kI64);
  return Cast(Clamp(wide, -1, count), kI32);
}

}  // namespace

// Binds arguments to inputs and adds the op.
class Caller {
 public:
  // `condition` may be null. `refusal` is a fault that the op has found itself.
  static CallSite Add(const Primitive& primitive, const Operand* condition,
                      absl::Span<const Invocation> invocations, Location where,
                      const absl::Status& refusal = absl::OkStatus());

 private:
  // The argument of each input.
  static absl::StatusOr<std::vector<const Operand*>> Match(
      const Invocation& invocation, BuilderState& builder);
};

absl::StatusOr<std::vector<const Operand*>> Caller::Match(
    const Invocation& invocation, BuilderState& builder) {
  const Subgraph& graph = invocation.graph;
  SLUICE_RETURN_IF_ERROR(graph.status());
  const std::string name = absl::StrCat("graph ", Quoted(graph.name()));
  if (graph.builder_.get() != &builder) {
    return InvalidArgument(name, " belongs to another builder");
  }
  const std::vector<Operand>& positional = invocation.arguments.flat();
  std::vector<const Operand*> arguments(graph.inputs().size());
  if (positional.size() > arguments.size()) {
    return InvalidArgument("too many arguments: ", name, " has ",
                           arguments.size(), " inputs, but is given ",
                           positional.size());
  }
  for (int i = 0; i < positional.size(); ++i) arguments[i] = &positional[i];

  absl::flat_hash_map<ValueId, int> index_of;
  for (int i = 0; i < arguments.size(); ++i) {
    index_of[Access::StateOf(graph.inputs()[i]).value] = i;
  }
  for (const auto& [input, value] : invocation.bindings) {
    SLUICE_RETURN_IF_ERROR(input.status());
    const auto found = index_of.find(Access::StateOf(input).value);
    if (found == index_of.end() || graph.inputs()[found->second] != input) {
      return InvalidArgument("a binding's key, ", input,
                             ", is not an input of ", name);
    }
    const int i = found->second;
    if (arguments[i] != nullptr) {
      return InvalidArgument(
          "input ", i, " of ", name, " is bound twice",
          i < positional.size() ? ": by position and by map" : " by map");
    }
    arguments[i] = &value;
  }

  std::vector<std::string> missing;
  for (int i = 0; i < arguments.size(); ++i) {
    if (arguments[i] != nullptr) continue;
    const std::string& label = builder.program.graph(graph.id()).inputs[i].name;
    missing.push_back(label.empty() ? absl::StrCat(i)
                                    : absl::StrCat(i, " ", Quoted(label)));
  }
  if (missing.empty()) return arguments;
  return InvalidArgument(name,
                         " has unbound inputs: ", absl::StrJoin(missing, ", "));
}

CallSite Caller::Add(const Primitive& primitive, const Operand* condition,
                     absl::Span<const Invocation> invocations, Location where,
                     const absl::Status& refusal) {
  CallSite site;
  site.is_call_ = primitive.As<prim::Call>() != nullptr;
  std::vector<Operand> given;
  if (condition != nullptr) given.push_back(*condition);
  for (const auto& [graph, arguments, bindings] : invocations) {
    site.callees_.push_back(graph);
    given.insert(given.end(), arguments.flat().begin(), arguments.flat().end());
    for (const Binding& binding : bindings) given.push_back(binding.value);
  }
  const Subgraph first =
      invocations.empty() ? Subgraph() : invocations.front().graph;
  // The error belongs to the builder of the calling graph.
  const bool has_tensor = std::ranges::any_of(
      given, [](const Operand& operand) { return operand.tensor().ok(); });
  OpCall call(primitive.name(), given, where,
              has_tensor ? nullptr : first.builder_);
  call.Check(refusal);

  std::vector<Tensor> operands;
  if (condition != nullptr) operands.push_back(AsTensor(*condition));
  if (primitive.As<prim::Switch>())
    operands[0] = AsBranchIndex(operands[0], std::ssize(invocations));
  for (const Invocation& invocation : invocations) {
    if (!call.ok()) break;
    const auto arguments = Match(invocation, *call.builder());
    if (!call.Check(arguments.status()).ok()) break;
    for (int i = 0; i < arguments->size(); ++i) {
      operands.push_back(
          AsTensor(*(*arguments)[i], invocation.graph.inputs()[i].dtype()));
    }
  }

  Operation& op = site;
  op = EmitSite(primitive, operands);
  if (op.ok()) {
    site.map_.emplace(call.builder()->program, primitive);
  } else {
    const int hidden = primitive.As<prim::While>() != nullptr ? 1 : 0;
    op = Access::InertOperation(
        call.status(),
        std::max<int64_t>(std::ssize(first.outputs()) - hidden, 0));
  }
  return site;
}

bool Access::IsCall(const CallSite& site) { return site.is_call_; }

const std::shared_ptr<BuilderState>& Access::BuilderOf(const Subgraph& graph) {
  return graph.builder_;
}

Subgraph Access::MakeSubgraph(const std::shared_ptr<BuilderState>& builder,
                              GraphId id, const Subgraph& like) {
  const Graph& graph = builder->program.graph(id);
  Subgraph handle = like;
  handle.status_ = absl::OkStatus();
  handle.builder_ = builder;
  handle.id_ = id;
  handle.name_ = graph.name;
  auto complete = [&](std::vector<Tensor>& tensors, const auto& all) {
    while (tensors.size() < all.size()) {
      tensors.push_back(MakeTensor(builder, builder->finished(id),
                                   all[tensors.size()].value));
    }
  };
  complete(handle.inputs_, graph.inputs);
  complete(handle.outputs_, graph.outputs);
  return handle;
}

Subgraph Access::InertSubgraph(absl::Status status, size_t output_count) {
  Subgraph handle;
  handle.outputs_.assign(output_count, Inert(status));
  handle.status_ = std::move(status);
  return handle;
}

}  // namespace internal

using internal::Caller;
using internal::Inert;

Subgraph::Subgraph()
    : status_(InvalidArgument(
          "the Subgraph handle is empty; a graph can be called only once it ",
          "is finished, so it cannot call itself")) {}

Tensor Subgraph::input(int index) const {
  return internal::ElementOrInert(status_, "graph input", inputs_, index);
}

Tensor Subgraph::output(int index) const {
  return internal::ElementOrInert(status_, "graph output", outputs_, index);
}

absl::StatusOr<int> CallSite::SlotOfInput(int input, Branch branch) const {
  return map_ ? map_->SlotOfInput(input, branch) : status();
}

absl::StatusOr<int> CallSite::InputOfSlot(int slot) const {
  return map_ ? map_->InputOfSlot(slot) : status();
}

absl::StatusOr<Branch> CallSite::BranchOfSlot(int slot) const {
  return map_ ? map_->BranchOfSlot(slot) : status();
}

absl::StatusOr<int> CallSite::OutputOfGraphOutput(int graph_output,
                                                  Branch branch) const {
  return map_ ? map_->OutputOfGraphOutput(graph_output, branch) : status();
}

absl::StatusOr<int> CallSite::GraphOutputOfOutput(int output,
                                                  Branch branch) const {
  return map_ ? map_->GraphOutputOfOutput(output, branch) : status();
}

absl::StatusOr<bool> CallSite::Modifies(int slot) const {
  return map_ ? map_->Modifies(slot) : status();
}

Tensor CallSite::CallerTensor(const Tensor& graph_tensor) const {
  if (!ok()) return Inert(status());
  absl::Status failure = InvalidArgument(
      graph_tensor, " is no input or output of a graph that this op calls");
  for (int side = 0; side < callees_.size(); ++side) {
    const auto branch = static_cast<Branch>(side);
    const Subgraph& callee = callees_[side];
    for (int i = 0; i < callee.inputs().size(); ++i) {
      if (callee.inputs()[i] != graph_tensor) continue;
      return input(*SlotOfInput(i, branch));
    }
    for (int i = 0; i < callee.outputs().size(); ++i) {
      if (callee.outputs()[i] != graph_tensor) continue;
      const absl::StatusOr<int> index = OutputOfGraphOutput(i, branch);
      if (index.ok()) return output(*index);
      failure = index.status();
    }
  }
  return Inert(failure);
}

Tensor CallSite::GraphInput(const Tensor& caller_tensor) const {
  if (!ok()) return Inert(status());
  absl::Status failure =
      InvalidArgument(caller_tensor, " is no input of this op");
  for (int slot = 0; slot < inputs().size(); ++slot) {
    if (inputs()[slot] != caller_tensor) continue;
    const absl::StatusOr<Branch> branch = BranchOfSlot(slot);
    if (branch.ok()) {
      return callees_[static_cast<int>(*branch)].input(*InputOfSlot(slot));
    }
    failure = branch.status();
  }
  return Inert(failure);
}

CallSite Call(const Subgraph& graph, const Operands& arguments,
              const std::vector<Binding>& bindings, Location where) {
  const Invocation invocation = {graph, arguments, bindings};
  return Caller::Add(prim::Call{graph.id()}, nullptr, {&invocation, 1}, where);
}

CallSite If(const Operand& condition, const Invocation& then_branch,
            const Invocation& else_branch) {
  return Caller::Add(prim::If{then_branch.graph.id(), else_branch.graph.id()},
                     &condition, {then_branch, else_branch}, condition.where());
}

CallSite Switch(const Operand& index, const std::vector<Invocation>& branches) {
  prim::Switch primitive;
  for (const Invocation& branch : branches)
    primitive.branches.push_back(branch.graph.id());
  return Caller::Add(primitive, &index, branches, index.where());
}

CallSite Repeat(int64_t count, const Invocation& body, Location where) {
  return Caller::Add(prim::Repeat{body.graph.id(), count}, nullptr, {&body, 1},
                     where);
}

CallSite While(const Operand& condition, const Invocation& body,
               std::optional<int64_t> max_trips) {
  const int64_t limit = max_trips.value_or(prim::While::kUnlimited);
  return Caller::Add(
      prim::While{body.graph.id(), limit}, &condition, {&body, 1},
      condition.where(),
      max_trips && limit < 0
          ? InvalidArgument("the trip limit is negative: ", limit)
          : absl::OkStatus());
}

}  // namespace sluice
