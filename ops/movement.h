// Ops that rearrange elements in a way that is known when the graph is built.
//
// Each result is a tensor of its own: later updates of the source do not reach
// it. Axes are positional, and a negative one counts from the end.

#ifndef SLUICE_OPS_MOVEMENT_H_
#define SLUICE_OPS_MOVEMENT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/ir/tensor_type.h"
#include "sluice/ops/dim.h"
#include "sluice/ops/tensor.h"

namespace sluice {

Tensor Broadcast(const Operand& x, const Shape& shape);
// One extent may be -1, for whatever the others leave.
Tensor Reshape(const Operand& x, Shape shape);
// Removes axes of extent 1: the listed ones, or all.
Tensor Squeeze(const Operand& x, const Axes& axes = Axes::All());
// Inserts an axis of extent 1, which becomes `axis` of the result.
Tensor ExpandDims(const Operand& x, int64_t axis);

// Axis i of the result is axis permutation[i] of x.
Tensor Transpose(const Operand& x, const Axes& permutation);
Tensor SwapAxes(const Operand& x, int64_t a, int64_t b);
Tensor Reverse(const Operand& x, const Axes& axes);

// As Python's start:stop:step. Negative bounds count from the end, and bounds
// beyond the axis are clamped.
struct SliceRange {
  std::optional<int64_t> start = std::nullopt;
  std::optional<int64_t> stop = std::nullopt;
  int64_t step = 1;
};

// One range for each leading axis: Slice(x, {{0, 2}, {}, {.step = -1}}).
Tensor Slice(const Operand& x, const std::vector<SliceRange>& ranges);
Tensor Slice(const Operand& x, int64_t axis, const SliceRange& range);

// Puts `value` before, after and between the elements of each axis.
Tensor Pad(const Operand& x, const std::vector<int64_t>& low,
           const std::vector<int64_t>& high, const Operand& value = 0,
           std::vector<int64_t> interior = {});

Tensor Concat(const Operands& pieces, int64_t axis = 0,
              Location where = Location::current());
// Joins tensors of one shape along a new axis.
Tensor Stack(const Operands& pieces, int64_t axis = 0,
             Location where = Location::current());

// Consecutive slices. One integer gives pieces of that size, the last possibly
// shorter, and a list must add up to the extent. With a list of Dims, `axis`
// may be a Dim too, piece i has Dim i in its place, and the unbound Dims share
// what the bound ones leave. A refused call returns inert pieces.
std::vector<Tensor> Split(const Operand& x, const SplitSizes& sizes,
                          const Axis& axis = 0);

}  // namespace sluice

#endif  // SLUICE_OPS_MOVEMENT_H_
