// Convolution by a node's attributes, for the float op and the quantised ones.

#ifndef SLUICE_PROTO_ONNX_OPS_WINDOW_H_
#define SLUICE_PROTO_ONNX_OPS_WINDOW_H_

#include <optional>

#include "sluice/ops/tensor.h"
#include "sluice/proto/onnx/context.h"

namespace sluice::onnx {

Tensor Convolve(Context& n, const Tensor& x, const Tensor& weights,
                const std::optional<Tensor>& bias);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_WINDOW_H_
