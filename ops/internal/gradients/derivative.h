// The transform from a subgraph to its forward and backward halves.
//
// Everything here may be used only inside an OpCall.

#ifndef SLUICE_OPS_INTERNAL_GRADIENTS_DERIVATIVE_H_
#define SLUICE_OPS_INTERNAL_GRADIENTS_DERIVATIVE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ops/internal/gradients/backward.h"
#include "sluice/ops/internal/state.h"

namespace sluice::internal {

// The lists are as in Derivative, and the builder keeps the answer. With
// `or_more`, an earlier one that has further input gradients will do.
absl::StatusOr<Derivative> DerivativeOf(GraphId id, const Ints& provided,
                                        const Ints& wanted, bool or_more,
                                        const Ints& summed = {});

// The value that an entry of Derivative::provided stands for.
ValueId ProvidedValue(GraphId id, int64_t index);

// Calls the forward half, and returns all of its outputs.
Tensors RunForward(const Derivative& derivative, const Tensors& inputs);
// Calls the backward half. Returns a gradient or an empty handle for each input
// of the forward half.
Tensors RunBackward(const Derivative& derivative, const Tensors& arguments);

// Defining another graph moves it, so keep no reference to it.
const Graph& Callee(GraphId id);
TensorType OutputType(GraphId id, int64_t index);

Tensors Part(const Tensors& list, int64_t begin, int64_t end);
Tensors Chained(const std::vector<Tensors>& lists);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_GRADIENTS_DERIVATIVE_H_
