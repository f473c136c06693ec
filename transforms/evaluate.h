// Computes primitives on small arrays, for folding and for the arithmetic that
// decides an imported model's shapes.
//
// Results follow scalar_function.h, so folding an op does not change its
// meaning.

#ifndef SLUICE_TRANSFORMS_EVALUATE_H_
#define SLUICE_TRANSFORMS_EVALUATE_H_

#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "sluice/ir/array.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::transforms {

// Larger tensors are left to the device.
inline constexpr int64_t kMaxEvaluatedElements = 4096;

// The one result of an op that passed its type rule, or nothing if that is too
// large, an operand's file cannot be read, or the primitive is left to devices.
std::optional<Array> Evaluate(const Primitive& primitive,
                              absl::Span<const Array> operands,
                              const TensorType& result);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_EVALUATE_H_
