// A transposed convolution, as ordinary ones.

#ifndef SLUICE_PROTO_ONNX_OPS_TRANSPOSED_CONV_H_
#define SLUICE_PROTO_ONNX_OPS_TRANSPOSED_CONV_H_

#include <cstdint>

#include "sluice/ops/primitives/primitives.h"
#include "sluice/ops/tensor.h"
#include "sluice/proto/onnx/context.h"

namespace sluice::onnx {

// Spreads x by the strides and convolves it with [C, O / groups, window...].
// Nothing is cropped, and zeros fill each axis up to a multiple of its stride.
Tensor SpreadAndConvolve(Context& n, const Tensor& x, const Tensor& weights,
                         const prim::Sliding& sliding, int64_t groups);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_TRANSPOSED_CONV_H_
