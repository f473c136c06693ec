// Computes primitives on small arrays, for the arithmetic that decides shapes.
//
// Results follow scalar_function.h, so folding an op does not change its
// meaning.

#ifndef SLUICE_PROTO_ONNX_EVALUATE_H_
#define SLUICE_PROTO_ONNX_EVALUATE_H_

#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "sluice/ir/array.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::onnx {

// Larger tensors are left to the device.
inline constexpr int64_t kMaxEvaluatedElements = 4096;

// The one result of an op that passed its type rule, or nothing if that is too
// large or the primitive is not one for shapes.
std::optional<Array> Evaluate(const Primitive& primitive,
                              absl::Span<const Array> operands,
                              const TensorType& result);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_EVALUATE_H_
