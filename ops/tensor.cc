#include "sluice/ops/tensor.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/printable.h"
#include "sluice/ir/signature.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/state.h"

namespace sluice {
namespace internal {

const TensorState& Access::StateOf(const Tensor& tensor) {
  if (tensor.state_ != nullptr) return *tensor.state_;
  static const absl::NoDestructor<TensorState> kEmpty(
      TensorState{InvalidArgument("the Tensor handle is empty")});
  return *kEmpty;
}

Tensor Access::MakeTensor(TensorState state) {
  Tensor tensor;
  tensor.state_ = std::make_shared<TensorState>(std::move(state));
  return tensor;
}

Tensor Access::MakeTensor(const std::shared_ptr<BuilderState>& builder,
                          Draft& draft, ValueId value, std::vector<Dim> dims) {
  const TensorType& whole = builder->GraphOf(draft).type(value);
  Shape positional(whole.shape.begin() + std::ssize(dims), whole.shape.end());
  return MakeTensor({.builder = builder,
                     .draft = &draft,
                     .value = draft.values[value.index()].first,
                     .type = {whole.dtype, std::move(positional)},
                     .dims = std::move(dims)});
}

Operation Access::MakeOperation(const std::shared_ptr<BuilderState>& builder,
                                Draft& draft, OpId id) {
  const Op& op = builder->GraphOf(draft).op(id);
  Operation handle = InertOperation(absl::OkStatus());
  handle.builder_ = builder;
  handle.draft_ = &draft;
  handle.id_ = id;
  for (ValueId operand : op.operands) {
    handle.inputs_.push_back(MakeTensor(builder, draft, operand));
  }
  const size_t hidden = IsInPlace(builder->program, op) ? 0 : op.updates.size();
  for (size_t i = 0; i + hidden < op.results.size(); ++i) {
    handle.outputs_.push_back(MakeTensor(builder, draft, op.results[i]));
  }
  return handle;
}

Operation Access::InertOperation(absl::Status status, size_t output_count) {
  Operation handle;
  if (output_count > 0) handle.outputs_.assign(output_count, Inert(status));
  handle.status_ = std::move(status);
  return handle;
}

Tensor Inert(absl::Status status) {
  return Access::MakeTensor({.status = std::move(status)});
}

Tensor ElementOrInert(const absl::Status& owner, const char* kind,
                      const std::vector<Tensor>& tensors, int index) {
  if (!owner.ok()) return Inert(owner);
  if (index >= 0 && index < tensors.size()) return tensors[index];
  return Inert(OutOfRange(kind, " ", index, " is out of range [0, ",
                          tensors.size(), ")"));
}

}  // namespace internal

using internal::Access;
using internal::TensorState;

const absl::Status& Tensor::status() const {
  return Access::StateOf(*this).status;
}

const TensorType& Tensor::type() const { return Access::StateOf(*this).type; }

const std::vector<Dim>& Tensor::dims() const {
  return Access::StateOf(*this).dims;
}

std::optional<Array> Tensor::constant() const {
  if (!ok() || state_->builder->open.empty() || !state_->factors.empty()) {
    return std::nullopt;
  }
  const ValueId id = value();
  const int32_t place =
      id.valid() ? state_->draft->values[id.index()].constant : -1;
  if (place < 0) return std::nullopt;
  return state_->builder->GraphOf(*state_->draft).constants[place].array;
}

ValueId Tensor::value() const { return internal::ValueOf(*this); }

Operation Tensor::producer() const {
  const ValueId id = value();
  if (!ok()) return Access::InertOperation(status());
  if (state_->builder->open.empty()) {
    return Access::InertOperation(
        FailedPrecondition("Build has moved the program out of the builder"));
  }
  const OpId op =
      id.valid() ? state_->draft->values[id.index()].producer : OpId();
  if (op.valid()) {
    return Access::MakeOperation(state_->builder, *state_->draft, op);
  }
  return Access::InertOperation(InvalidArgument(
      "no op makes ", *this, ": inputs, variables and constants are not ops"));
}

std::string Tensor::ToString() const {
  if (!ok()) return "inert";
  std::vector<std::string> axes;
  for (const Dim& dim : dims()) {
    axes.push_back(absl::StrCat(internal::Escaped(dim.label()), "=",
                                dim.size().value_or(0)));
  }
  for (int64_t extent : shape()) axes.push_back(absl::StrCat(extent));
  return absl::StrCat(dtype(), "[", absl::StrJoin(axes, ","), "]");
}

bool Tensor::operator==(const Tensor& other) const {
  const TensorState& a = Access::StateOf(*this);
  const TensorState& b = Access::StateOf(other);
  return &a == &b || (a.value.valid() && a.value == b.value &&
                      a.draft == b.draft && a.dims == b.dims);
}

void Operands::Append(const Operands& list) {
  flat_.insert(flat_.end(), list.flat_.begin(), list.flat_.end());
}

Operation::Operation()
    : status_(absl::InvalidArgumentError("the Operation handle is empty")) {}

Tensor Operation::input(int slot) const {
  return internal::ElementOrInert(status_, "slot", inputs_, slot);
}

Tensor Operation::output(int index) const {
  return internal::ElementOrInert(status_, "output", outputs_, index);
}

}  // namespace sluice
