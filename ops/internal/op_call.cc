#include "sluice/ops/internal/op_call.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/batching.h"
#include "sluice/ops/internal/contraction.h"

namespace sluice::internal {
namespace {

thread_local OpCall* outermost_call = nullptr;

std::string Describe(const Operand& operand) {
  if (!operand.is_literal()) return operand.tensor().ToString();
  if (operand.dtype() == kBool)
    return operand.literal() != 0 ? "true" : "false";
  return absl::StrFormat("%.*g", IsInteger(operand.dtype()) ? 20 : 15,
                         operand.literal());
}

// "(f32[2], 1)", or nothing.
std::string Describe(absl::Span<const Operand> operands) {
  constexpr size_t kShown = 8;
  if (operands.empty()) return "";
  std::string text;
  for (const Operand& operand : operands.subspan(0, kShown)) {
    absl::StrAppend(&text, text.empty() ? "(" : ", ", Describe(operand));
  }
  return absl::StrCat(text, operands.size() > kShown ? ", ...)" : ")");
}

absl::StatusOr<Array> LiteralArray(const Operand& operand, DType dtype) {
  SLUICE_ASSIGN_OR_RETURN(Array array, Array::Zeros({dtype, {}}));
  const long double value = operand.literal();
  const bool fits = VisitDType(dtype, [&]<typename T>(std::type_identity<T>) {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      if (value != std::trunc(value) || value < Limits::min() ||
          value > Limits::max()) {
        return false;
      }
      array.mutable_values<T>()[0] = static_cast<T>(value);
    } else {
      array.Fill(static_cast<double>(value));
    }
    return true;
  });
  if (fits) return array;
  return InvalidArgument(dtype, " cannot hold the literal ", Describe(operand));
}

// Invalid after an error.
OpId AddOp(const Primitive& primitive, absl::Span<const Tensor> operands,
           bool in_place) {
  OpCall& call = OpCall::Current();
  if (!call.ok()) return {};
  BuilderState& builder = *call.builder();
  std::vector<ValueId> values;
  values.reserve(operands.size());
  for (const Tensor& operand : operands) values.push_back(ValueOf(operand));
  ProtectFactors(primitive, operands, in_place);
  if (!call.ok()) return {};
  const absl::StatusOr<OpId> id =
      builder.AddOp(primitive, std::move(values), in_place);
  if (!call.Check(id.status()).ok()) return {};
  const Op& op = builder.graph().op(*id);
  for (int i = 0; i < op.updates.size(); ++i)
    builder.draft().update_sites.push_back({op.updated(i), call.where()});
  return *id;
}

}  // namespace

OpCall::OpCall(std::string_view name, absl::Span<const Operand> operands,
               Location where, std::shared_ptr<BuilderState> builder)
    : name_(name),
      operands_(operands),
      where_(where),
      builder_(std::move(builder)) {
  if (outermost_call == nullptr) Begin();
  for (const Operand& operand : operands) {
    if (ok() && !operand.is_literal()) Current().Admit(operand.tensor());
  }
  if (outermost_call == this && builder_ == nullptr) {
    Check(FailedPrecondition(
        "there is no current graph: no operand is a tensor of one"));
  }
}

OpCall::~OpCall() {
  if (outermost_call != this) return;
  if (sizes_before_ && !status_.ok()) RollBack(*sizes_before_);
  outermost_call = nullptr;
}

OpCall& OpCall::Current() { return *outermost_call; }

void OpCall::Begin() {
  outermost_call = this;
  for (const Operand& operand : operands_) {
    if (builder_ != nullptr) break;
    builder_ = Access::StateOf(operand.tensor()).builder;
  }
  if (builder_ == nullptr) builder_ = ThreadScopes().builder;
  if (builder_ == nullptr) return;

  status_ = builder_->status;
  if (builder_->open.empty()) {
    Check(FailedPrecondition("there is no current graph: Build has moved the ",
                             "program out of the builder"));
    return;
  }
  builder_->draft().replaced.clear();
  const Graph& graph = builder_->graph();
  sizes_before_ = {graph.values.size(), graph.constants.size(),
                   graph.ops.size(), graph.edges.size()};
}

void OpCall::Admit(const Tensor& operand) {
  const TensorState& state = Access::StateOf(operand);
  if (!state.status.ok()) {
    // With no builder to keep it, the error travels on in inert handles.
    if (builder_ == nullptr && Access::Pointer(operand) != nullptr) {
      status_ = state.status;
    }
    Check(state.status);
  } else if (state.builder != builder_) {
    Check(InvalidArgument(operand, " belongs to another builder's graph"));
  } else if (state.draft != &builder_->draft()) {
    Check(InvalidArgument(
        operand, " belongs to graph ",
        Quoted(builder_->GraphOf(*state.draft).name),
        ", not to the current graph ", Quoted(builder_->graph().name),
        "; tensors enter a subgraph as arguments and leave it as outputs"));
  }
}

// Versions and chains need no repair: an update is the last op of its call,
// and no op is added after an error.
void OpCall::RollBack(const Sizes& sizes) {
  Graph& graph = builder_->graph();
  for (auto& ops = builder_->draft().replaced; !ops.empty(); ops.pop_back()) {
    graph.ops[ops.back().first.index()] = std::move(ops.back().second);
  }
  builder_->draft().values.resize(sizes.values);
  std::erase_if(builder_->draft().update_sites, [&](const auto& site) {
    return site.version.index() >= sizes.values;
  });
  graph.values.resize(sizes.values);
  graph.constants.resize(sizes.constants);
  graph.edges.resize(sizes.edges);
  while (graph.ops.size() > sizes.ops) graph.ops.pop_back();
}

const absl::Status& OpCall::Check(const absl::Status& status) {
  OpCall& call = Current();
  if (call.status_.ok() && !status.ok()) {
    call.status_ =
        Annotate(status, call.where_.file_name(), ":", call.where_.line(), ": ",
                 call.name_, Describe(call.operands_));
    if (call.builder_ != nullptr) call.builder_->status = call.status_;
  }
  return call.status_;
}

Tensor OpCall::Run(absl::FunctionRef<Result()> body) {
  if (!ok()) return Inert(status());
  Result result = body();
  return Check(result.status()).ok() ? *std::move(result) : Inert(status());
}

Tensor Compose(std::string_view name, absl::Span<const Operand> operands,
               absl::FunctionRef<Result()> body) {
  return OpCall(name, operands, operands.front().where()).Run(body);
}

Tensor Compose(std::string_view name, absl::Span<const Operand> operands,
               absl::FunctionRef<Result(const Tensor&)> body) {
  return Compose(name, operands, [&]() -> Result {
    const Tensor first = AsTensor(operands.front());
    return first.ok() ? body(first) : first;
  });
}

Tensor AsTensor(const Operand& operand, std::optional<DType> dtype) {
  if (!operand.is_literal()) return operand.tensor();
  OpCall& call = OpCall::Current();
  return call.Run([&]() -> Result {
    SLUICE_ASSIGN_OR_RETURN(
        Array array, LiteralArray(operand, dtype.value_or(operand.dtype())));
    const ValueId value = call.builder()->AddConstant("", std::move(array));
    return Access::MakeTensor(call.builder(), call.builder()->draft(), value);
  });
}

std::vector<Tensor> AsTensors(absl::Span<const Operand> operands) {
  // Among literals alone, f32 wins over i32, and i32 over bool.
  DType dtype = kBool;
  for (const Operand& operand : operands) {
    if (!operand.is_literal()) {
      dtype = operand.dtype();
      break;
    }
    dtype = std::max(dtype, operand.dtype());
  }
  std::vector<Tensor> tensors;
  tensors.reserve(operands.size());
  for (const Operand& operand : operands) {
    tensors.push_back(AsTensor(operand, dtype));
  }
  return tensors;
}

ValueId ValueOf(const Tensor& tensor) {
  const TensorState& state = Access::StateOf(tensor);
  if (!state.factors.empty()) Multiply(tensor);
  // A refused call may have taken the value back.
  if (!state.value.valid() ||
      state.value.index() >= state.draft->values.size()) {
    return {};
  }
  return state.draft->values[state.value.index()].current;
}

Tensor Emit(const Primitive& primitive, absl::Span<const Tensor> operands,
            bool in_place) {
  OpCall& call = OpCall::Current();
  for (const Tensor& operand : operands) {
    if (operand.dims().empty()) continue;
    return call.Run([&] { return EmitBatched(primitive, operands, in_place); });
  }
  const OpId id = AddOp(primitive, operands, in_place);
  if (!id.valid()) return Inert(call.status());
  BuilderState& builder = *call.builder();
  return Access::MakeTensor(call.builder(), builder.draft(),
                            builder.graph().op(id).results.front());
}

Operation EmitOperation(const Primitive& primitive,
                        absl::Span<const Tensor> operands, bool in_place) {
  OpCall& call = OpCall::Current();
  for (const Tensor& operand : operands) call.Check(CheckUnnamed(operand));
  const OpId id = AddOp(primitive, operands, in_place);
  if (!id.valid()) return Access::InertOperation(call.status());
  return Access::MakeOperation(call.builder(), call.builder()->draft(), id);
}

absl::Status CheckUnnamed(const Tensor& tensor) {
  if (tensor.dims().empty()) return absl::OkStatus();
  return InvalidArgument(tensor, " has named axes; make them positional with ",
                         "Order first");
}

}  // namespace sluice::internal
