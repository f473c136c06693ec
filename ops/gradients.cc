#include "sluice/ops/gradients.h"

#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/backward.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice {
namespace {

absl::Status CheckGradOperands(const Tensor& loss,
                               const std::vector<Tensor>& tensors) {
  using internal::ValueOf;
  if (!IsFloat(loss.dtype()) ||
      internal::Unnamed(loss).type().element_count() != 1) {
    return InvalidArgument("the loss must be one float, not ", loss);
  }
  const auto& values = internal::OpCall::Current().builder()->draft().values;
  const ValueId target = ValueOf(loss);
  for (const Tensor& tensor : tensors) {
    if (absl::Status status = internal::CheckFloat(tensor); !status.ok())
      return status;
    const ValueId value = ValueOf(tensor);
    if (!value.valid() || !target.valid()) continue;
    const auto& facts = values[value.index()];
    if (facts.first != value &&
        facts.producer > values[target.index()].producer) {
      return InvalidArgument(
          tensor, " was updated in place after the loss was computed");
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Tensor> Grad(const Operand& loss,
                         const std::vector<Tensor>& tensors) {
  using internal::Unnamed;
  std::vector<Operand> operands = {loss};
  operands.insert(operands.end(), tensors.begin(), tensors.end());
  internal::OpCall call("Grad", operands, loss.where());
  const Tensor target = internal::AsTensor(loss);
  std::vector<Tensor> gradients;
  if (call.ok() && call.Check(CheckGradOperands(target, tensors)).ok()) {
    const Tensor seed = internal::Filled(Unnamed(target).type(), 1);
    std::vector<ValueId> wanted;
    wanted.reserve(tensors.size());
    for (const Tensor& tensor : tensors)
      wanted.push_back(internal::ValueOf(tensor));
    gradients = internal::Backward({internal::ValueOf(target)}, {seed}, wanted);
  }
  gradients.resize(tensors.size());
  for (int i = 0; i < tensors.size(); ++i) {
    // A tensor of its own, even where two gradients are the same value.
    gradients[i] = call.Run([&] {
      return internal::Named(
          internal::Emit(prim::Reshape{gradients[i].shape()}, {gradients[i]}),
          tensors[i].dims());
    });
  }
  return gradients;
}

Tensor Grad(const Operand& loss, const Tensor& tensor) {
  return Grad(loss, std::vector{tensor})[0];
}

}  // namespace sluice
