// Float ops whose operands have just been dequantised work on the integers
// instead, so that weights stay narrow. Each function gives nothing where the
// op is to be imported as it stands.

#ifndef SLUICE_PROTO_ONNX_OPS_QUANTIZED_FUSION_H_
#define SLUICE_PROTO_ONNX_OPS_QUANTIZED_FUSION_H_

#include <optional>

#include "sluice/ops/tensor.h"
#include "sluice/proto/onnx/context.h"

namespace sluice::onnx {

// With `transposes`, b is a matrix that is given as [N, K].
std::optional<Tensor> MatMulOfQuantized(Context& n, const Tensor& a,
                                        const Tensor& b,
                                        bool transposes = false);
std::optional<Tensor> ConvOfQuantized(Context& n);
std::optional<Tensor> TakeOfQuantized(Context& n, const Tensor& table,
                                      const Tensor& indices, int64_t axis);

// The float sum. If it is quantised again, the integers are scaled only once.
Tensor AddOfQuantized(Context& n, const Tensor& a, const Tensor& b);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_QUANTIZED_FUSION_H_
