#include "sluice/ops/builder.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/state.h"
#include "sluice/ops/internal/unread_updates.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice {

using internal::Access;
using internal::AsTensor;
using internal::Emit;
using internal::OpCall;
using internal::Result;

namespace {

// `Input "x"`, for messages.
std::string Title(const char* kind, const std::string& name) {
  return name.empty() ? kind : absl::StrCat(kind, " ", Quoted(name));
}

Result Fill(const TensorType& type, const Operand& value) {
  SLUICE_RETURN_IF_ERROR(type.Validate());
  const Tensor element = AsTensor(value, type.dtype);
  if (element.dtype() != type.dtype) {
    return InvalidArgument("the value is ", element.dtype(), ", not ",
                           type.dtype);
  }
  return Emit(prim::Broadcast{type.shape}, {element});
}

// Later stages tell primitives apart by name. So another struct with a known
// name counts as the known one, as it would after saving and loading.
absl::StatusOr<Primitive> OwnForm(const Primitive& primitive) {
  if (!prim::CheckKnown(primitive).ok()) return primitive;
  SLUICE_ASSIGN_OR_RETURN(Primitive own,
                          prim::Make(primitive.name(), primitive.attributes()));
  internal::CalleeDigests::CopyStamp(primitive, own);
  return own;
}

absl::Status CheckComplete(const internal::BuilderState& state) {
  SLUICE_RETURN_IF_ERROR(state.status);
  if (state.open.size() == 1) return absl::OkStatus();
  return FailedPrecondition(
      state.open.empty() ? "Build has already moved the program out"
                         : "Build cannot be called in the body of a subgraph");
}

}  // namespace

Parameter ByValue(const Tensor& like) {
  return {like.type(), false, like.status()};
}

Parameter ByRef(const Tensor& like) {
  Parameter parameter = ByValue(like);
  parameter.by_ref = true;
  return parameter;
}

Parameter ByRef(TensorType type) { return {std::move(type), true}; }

std::vector<Parameter> ByRef(const std::vector<Tensor>& like) {
  std::vector<Parameter> parameters;
  parameters.reserve(like.size());
  for (const Tensor& tensor : like) parameters.push_back(ByRef(tensor));
  return parameters;
}

Builder::Builder() : state_(std::make_shared<internal::BuilderState>()) {}

const std::shared_ptr<internal::BuilderState>& Access::StateOf(
    const Builder& builder) {
  return builder.state_;
}

Builder Access::MakeBuilder(std::shared_ptr<internal::BuilderState> state) {
  Builder builder;
  builder.state_ = std::move(state);
  return builder;
}

Tensor Builder::Input(std::string name, TensorType type, Location where) {
  return AddInput(std::move(name), {std::move(type)}, where);
}

Tensor Builder::AddInput(std::string name, const Parameter& parameter,
                         Location where) {
  const std::string title = Title("Input", name);
  return OpCall(title, {}, where, state_).Run([&]() -> Result {
    SLUICE_RETURN_IF_ERROR(parameter.status);
    SLUICE_ASSIGN_OR_RETURN(
        const ValueId value,
        state_->AddInput(std::move(name), parameter.type, parameter.by_ref));
    return Access::MakeTensor(state_, state_->draft(), value);
  });
}

Tensor Builder::Variable(std::string name, absl::StatusOr<Array> initial,
                         Location where) {
  const std::string title = Title("Variable", name);
  return OpCall(title, {}, where, state_).Run([&]() -> Result {
    SLUICE_RETURN_IF_ERROR(initial.status());
    SLUICE_ASSIGN_OR_RETURN(
        const ValueId value,
        state_->AddVariable(std::move(name), *std::move(initial)));
    return Access::MakeTensor(state_, state_->draft(), value);
  });
}

Tensor Builder::Constant(absl::StatusOr<Array> array, std::string name,
                         Location where) {
  const std::string title = Title("Constant", name);
  return OpCall(title, {}, where, state_).Run([&]() -> Result {
    SLUICE_RETURN_IF_ERROR(array.status());
    const ValueId value =
        state_->AddConstant(std::move(name), *std::move(array));
    return Access::MakeTensor(state_, state_->draft(), value);
  });
}

void Builder::Output(std::string name, const Operand& tensor) {
  const std::string title = Title("Output", name);
  OpCall call(title, {&tensor, 1}, tensor.where(), state_);
  const Tensor output = AsTensor(tensor);
  if (!call.Check(internal::CheckUnnamed(output)).ok()) return;
  call.Check(state_->AddOutput(std::move(name), output.value()));
}

Tensor Builder::Full(const TensorType& type, const Operand& value) {
  return OpCall("Full", {&value, 1}, value.where(), state_).Run([&] {
    return Fill(type, value);
  });
}

Tensor Builder::Zeros(const TensorType& type, Location where) {
  return OpCall("Zeros", {}, where, state_).Run([&] { return Fill(type, 0); });
}

Tensor Builder::Iota(const TensorType& type, int64_t axis, Location where) {
  return OpCall("Iota", {}, where, state_).Run([&]() -> Result {
    SLUICE_ASSIGN_OR_RETURN(axis, internal::WrapAxis(axis, type.rank()));
    return Emit(prim::Iota{type.dtype, type.shape, axis}, {});
  });
}

Subgraph Builder::DynamicSubgraph(std::string name,
                                  absl::FunctionRef<std::vector<Tensor>()> body,
                                  Location where) {
  // The body may assign to this very handle.
  Builder self = *this;
  internal::BuilderState& state = *self.state_;
  sluice::Subgraph subgraph;
  subgraph.builder_ = self.state_;
  subgraph.name_ = name;
  subgraph.status_ =
      OpCall(Title("Subgraph", name), {}, where, self.state_).status();
  if (state.open.empty()) return subgraph;

  // The body runs even after an error, so that its lists keep their lengths.
  internal::Scopes& scopes = internal::ThreadScopes();
  std::string outer_name = std::exchange(scopes.name, "");
  auto outer_builder = std::exchange(scopes.builder, self.state_);
  state.OpenSubgraph(std::move(name));
  const absl::Cleanup leave = [&] {
    scopes.builder = std::move(outer_builder);
    scopes.name = std::move(outer_name);
  };
  absl::Cleanup if_unwinding = [&] { state.Abandon(); };
  const std::vector<Tensor> returned = body();
  for (const Tensor& output : returned) self.Output("", {output, where});
  std::move(if_unwinding).Cancel();

  auto handle = [&](ValueId value) {
    return Access::MakeTensor(self.state_, state.draft(), value);
  };
  for (const Graph::Input& input : state.graph().inputs) {
    subgraph.inputs_.push_back(handle(input.value));
  }
  for (const Graph::Output& output : state.graph().outputs) {
    subgraph.outputs_.push_back(handle(output.value));
  }
  if (!state.status.ok()) {
    subgraph.outputs_.assign(returned.size(), internal::Inert(state.status));
  }
  std::ranges::copy(internal::WarningsOfUnreadUpdates(state),
                    std::back_inserter(state.warnings));
  subgraph.status_ = state.status;
  subgraph.id_ = state.CloseSubgraph();
  return subgraph;
}

void Builder::AddEdge(const Operation& before, const Operation& after,
                      Location where) {
  OpCall call("AddEdge", {}, where, state_);
  for (const Operation* op : {&before, &after}) {
    if (!call.Check(op->status()).ok()) return;
    if (Access::DraftOf(*op) != &state_->draft()) {
      call.Check(InvalidArgument("an edge cannot cross graphs, and op #",
                                 op->id(), " is not in the current graph ",
                                 Quoted(state_->graph().name)));
    }
  }
  if (call.ok()) call.Check(state_->AddEdge(before.id(), after.id()));
}

Operation Builder::Apply(const Primitive& primitive, const Operands& operands,
                         bool in_place, Location where) {
  OpCall call(primitive.label(), operands.flat(), where, state_);
  const absl::StatusOr<Primitive> own = OwnForm(primitive);
  call.Check(own.status());
  return internal::EmitOperation(
      own.value_or(primitive), internal::AsTensors(operands.flat()), in_place);
}

const absl::Status& Builder::status() const { return state_->status; }

const Program& Builder::program() const { return state_->program; }

const Graph& Builder::current_graph() const {
  return state_->open.empty() ? state_->program.main() : state_->graph();
}

std::vector<std::string> Builder::warnings() const {
  std::vector<std::string> all = state_->warnings;
  if (state_->open.size() == 1) {
    std::ranges::copy(internal::WarningsOfUnreadUpdates(*state_),
                      std::back_inserter(all));
  }
  return all;
}

absl::StatusOr<Program> Builder::Build() const& {
  SLUICE_RETURN_IF_ERROR(CheckComplete(*state_));
  internal::LogWarnings(warnings());
  return state_->Finished(state_->program);
}

absl::StatusOr<Program> Builder::Build() && {
  SLUICE_RETURN_IF_ERROR(CheckComplete(*state_));
  state_->warnings = warnings();
  internal::LogWarnings(state_->warnings);
  if (state_->store_calls.empty()) {
    SLUICE_RETURN_IF_ERROR(Verify(state_->program));
  } else {
    SLUICE_ASSIGN_OR_RETURN(state_->program, state_->Finished(state_->program));
  }
  state_->open.clear();
  return std::exchange(state_->program, {});
}

}  // namespace sluice
