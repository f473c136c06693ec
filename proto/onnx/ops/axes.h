// Work with axes that many ops share. Each function accepts an inert tensor.

#ifndef SLUICE_PROTO_ONNX_OPS_AXES_H_
#define SLUICE_PROTO_ONNX_OPS_AXES_H_

#include <cstdint>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"

namespace sluice::onnx {

inline constexpr ReduceOptions kKeep = {.keep_dims = true};

// first, first + 1, ... up to `end`.
Ints Consecutive(int64_t first, int64_t end);

// A negative axis counts from the end. An axis that x lacks has extent 1.
int64_t Extent(const Tensor& x, int64_t axis);
// The product of the extents from `first` up to `end`.
int64_t Extent(const Tensor& x, int64_t first, int64_t end);

// x with the axes from `first` up to `end` replaced by `extents`.
Tensor ReplaceAxes(const Tensor& x, int64_t first, int64_t end,
                   const Shape& extents);
// x with the axes from `first` up to `end` as one.
Tensor MergeAxes(const Tensor& x, int64_t first, int64_t end);
// x with an axis as two, of which the first has `parts` entries.
Tensor SplitAxis(const Tensor& x, int64_t axis, int64_t parts);
Tensor MoveAxis(const Tensor& x, int64_t from, int64_t to);

// The elements of `values`, shaped to broadcast along `axis` of `rank` axes.
Tensor Along(const Tensor& values, int64_t axis, int rank);
// The i64 positions along an axis of x, shaped to broadcast against x.
Tensor Positions(Context& n, const Tensor& x, int64_t axis);

// x[index] along the first axis, for a one-element `index`.
Tensor Row(const Tensor& x, const Tensor& index);

// Pads each axis with `value`, or crops it by a negative amount.
Tensor PadOrCrop(const Tensor& x, const Ints& low, const Ints& high,
                 const Operand& value = 0);

// Adds no op if x has that dtype already.
Tensor As(const Tensor& x, DType dtype);
// f16 and bf16 as f32, so that a formula rounds once.
Tensor Widen(const Tensor& x);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_AXES_H_
