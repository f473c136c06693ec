// Composites of f16 and bf16 compute in f32 and round once, at the end.

#ifndef SLUICE_OPS_INTERNAL_PRECISION_H_
#define SLUICE_OPS_INTERNAL_PRECISION_H_

#include "absl/status/status.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/errors.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/tensor.h"

namespace sluice::internal {

inline absl::Status CheckFloat(const Tensor& x) {
  if (IsFloat(x.dtype())) return absl::OkStatus();
  return InvalidArgument("needs a float dtype, not ", x.dtype());
}

inline DType WideDType(DType dtype) {
  return dtype == kF16 || dtype == kBF16 ? kF32 : dtype;
}

inline Tensor Widened(const Tensor& x) {
  return WideDType(x.dtype()) != x.dtype() ? Cast(x, kF32) : x;
}

inline Tensor Narrowed(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : Cast(x, dtype);
}

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_PRECISION_H_
