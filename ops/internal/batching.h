// How each primitive works on operands with named axes: as if once for every
// combination of their Dims. Composites see only positional axes, so they batch
// with no rule of their own.

#ifndef SLUICE_OPS_INTERNAL_BATCHING_H_
#define SLUICE_OPS_INTERNAL_BATCHING_H_

#include <vector>

#include "absl/types/span.h"
#include "sluice/ir/primitive.h"
#include "sluice/ops/internal/op_call.h"

namespace sluice::internal {

// The operands' Dims, each once, in order of first appearance.
std::vector<Dim> AllDims(absl::Span<const Tensor> operands);

// x with exactly `dims`, among which are all its own. It repeats along the new.
Tensor WithDims(const Tensor& x, const std::vector<Dim>& dims);

// The type rule, applied to the positional axes.
absl::StatusOr<TensorType> PositionalResult(const Primitive& primitive,
                                            absl::Span<const Tensor> operands);

// The result has AllDims(operands).
Result EmitBatched(const Primitive& primitive,
                   absl::Span<const Tensor> operands, bool in_place);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_BATCHING_H_
