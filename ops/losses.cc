#include "sluice/ops/losses.h"

#include <cstdint>
#include <limits>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/gradients/backward.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/nn.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/ops/reduction.h"

namespace sluice {
namespace {

using internal::Narrowed;
using internal::Result;
using internal::Widened;

// For each class, whether it is the label of its row.
Tensor IsLabel(const Tensor& label, int64_t classes) {
  return Equal(internal::Emit(prim::Iota{label.dtype(), {classes}, 0}, {}),
               label);
}

// One fused step, which keeps only the logits.
internal::Tensors LabelLossPullback(const internal::Forward& forward) {
  const Tensor shares = Softmax(forward.operand(0));
  const Tensor label = forward.operand(1);
  const Tensor is_label = IsLabel(label, forward.types[0].shape.back());
  const Tensor gradient =
      forward.gradients[0] * (shares - Cast(is_label, shares.dtype()));
  // The shares of an ignored row may be NaN, which a factor of 0 would keep.
  return {Select(label < 0, 0, gradient), {}};
}

// Picks each label's logit by comparison: unlike the gradient of a Gather, that
// of a Select fuses with the softmax's.
Tensor LabelLosses(const Tensor& logits, const Tensor& labels) {
  constexpr ReduceOptions kKeepClasses = {.keep_dims = true};
  const int64_t classes = logits.shape().back();
  const DType narrow =
      classes < std::numeric_limits<int32_t>::max() ? kI32 : kI64;
  // Clamped first, so that no label wraps into the range.
  const Tensor wide = IsSignedInteger(labels.dtype())
                          ? Clamp(Narrowed(labels, kI64), -1, classes)
                          : Minimum(Narrowed(labels, kU64), classes);
  const Tensor label = ExpandDims(Cast(wide, narrow), -1);
  const Tensor is_label = IsLabel(label, classes);

  const Tensor shifted = logits - Max(logits, -1, kKeepClasses);
  const Tensor log_total = Log(Sum(Exp(shifted), -1, kKeepClasses));
  const Tensor loss =
      log_total - Sum(Select(is_label, shifted, 0), -1, kKeepClasses);
  if (label.dims().empty() || label.dims() == logits.dims()) {
    internal::WithRule(loss, {logits, label}, LabelLossPullback);
  }
  const Tensor checked =
      Select(label < classes, loss, std::numeric_limits<double>::quiet_NaN());
  return Squeeze(Select(label < 0, 0, checked), -1);
}

}  // namespace

Tensor CrossEntropy(const Operand& logits, const Operand& targets) {
  auto body = [&](const Tensor& x) -> Result {
    SLUICE_RETURN_IF_ERROR(internal::CheckFloat(x));
    if (x.rank() == 0 || x.shape().back() == 0) {
      return InvalidArgument("the logits need a last axis of classes");
    }
    const Tensor given = internal::AsTensor(targets);
    if (given.type() == x.type()) {
      const Tensor shares = Widened(given);
      const Tensor logs = LogSoftmax(Widened(x));
      // A class that has no share may have a logit of minus infinity.
      const Tensor has_share = NotEqual(shares, 0);
      const Tensor is_counted = has_share | IsFinite(logs);
      return Narrowed(-Sum(shares * Select(is_counted, logs, 0), -1),
                      x.dtype());
    }
    const Shape rows(x.shape().begin(), x.shape().end() - 1);
    if (!IsInteger(given.dtype()) || given.shape() != rows) {
      return InvalidArgument("the targets must be integer labels of shape ",
                             ShapeToString(rows), ", or probabilities of type ",
                             x.type());
    }
    return Narrowed(LabelLosses(Widened(x), given), x.dtype());
  };
  return internal::Compose("CrossEntropy", {logits, targets}, body);
}

}  // namespace sluice
