// Convolution by a node's attributes, for the float op and the quantised ones.

#ifndef SLUICE_PROTO_ONNX_OPS_WINDOW_H_
#define SLUICE_PROTO_ONNX_OPS_WINDOW_H_

#include "sluice/ops/nn.h"
#include "sluice/ops/tensor.h"
#include "sluice/proto/onnx/context.h"

namespace sluice::onnx {

// Without a bias. Each list has an entry for every spatial axis.
ConvOptions ConvOptionsOf(Context& n, const Tensor& x, const Tensor& weights);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_WINDOW_H_
