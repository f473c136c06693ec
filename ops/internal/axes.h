// Axes as users give them, and as the IR numbers them.
//
// The value behind a tensor has the named axes first, in the order of dims(),
// and then the positional ones. Naming axes adds no op: it makes another handle
// to the same value.

#ifndef SLUICE_OPS_INTERNAL_AXES_H_
#define SLUICE_OPS_INTERNAL_AXES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ops/dim.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/tensor.h"

namespace sluice::internal {

// A negative axis counts from the end.
absl::StatusOr<int64_t> WrapAxis(int64_t axis, int rank);
// Refuses Dims and duplicates.
absl::StatusOr<Ints> PositionalAxes(const Axes& axes, int rank);

// The axes of Unnamed(x) that are meant. Refuses duplicates.
absl::StatusOr<int64_t> UnnamedAxis(const Tensor& x, const Axis& axis);
absl::StatusOr<Ints> UnnamedAxes(const Tensor& x, const Axes& axes);

// The same value with every axis positional.
Tensor Unnamed(const Tensor& x);
// The same value with exactly `dims` named. Binds nothing.
Tensor Named(const Tensor& x, std::vector<Dim> dims);

// Its place in `dims`, or -1.
int64_t IndexOf(const std::vector<Dim>& dims, const Dim& dim);
// The Dims must be bound.
Shape SizesOf(const std::vector<Dim>& dims);

// These add no op where it would change nothing.
Tensor Reshaped(const Tensor& x, const Shape& shape);
Tensor Transposed(const Tensor& x, const Ints& permutation);
// A negative axis counts from the end. An inert tensor stays as it is.
Tensor MoveAxis(const Tensor& x, int64_t from, int64_t to);

// first, first + 1, ... up to `end`.
Ints Consecutive(int64_t first, int64_t end);
Ints Joined(Ints front, const Ints& back);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_AXES_H_
