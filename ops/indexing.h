// Ops that find elements by indices computed at run time. No index, however
// wrong, touches memory outside a tensor.

#ifndef SLUICE_OPS_INDEXING_H_
#define SLUICE_OPS_INDEXING_H_

#include <cstdint>

#include "sluice/ir/tensor_type.h"
#include "sluice/ops/dim.h"
#include "sluice/ops/primitives/scalar_function.h"
#include "sluice/ops/tensor.h"

namespace sluice {

// `sizes` elements along each of `axes`, from one-element integer `starts`.
// Starts are clamped so that the slice lies inside x.
Tensor DynamicSlice(const Operand& x, const Axes& axes, const Operands& starts,
                    const Shape& sizes);

// x with such a slice replaced. `slice` spans the whole of the other axes.
Tensor DynamicUpdate(const Operand& x, const Operand& slice, const Axes& axes,
                     const Operands& starts);
Tensor DynamicUpdateInPlace(const Operand& x, const Operand& slice,
                            const Axes& axes, const Operands& starts);

// result[i, j, k] = x[i, indices[i, j, k], k] for axis 1. The operands have one
// rank and broadcast along the other axes. A negative index counts from the
// end, and one still out of range is clamped.
Tensor Gather(const Operand& x, const Operand& indices, int64_t axis);

// Whole slices of x, as in an embedding lookup: the axes of `indices` take the
// place of `axis`. Indices are treated as by Gather.
Tensor Take(const Operand& x, const Operand& indices, int64_t axis = 0);

// x with updates[i, j, k] combined into x[i, indices[i, j, k], k] for axis 1,
// in order of j. The operands have one rank, and `indices` broadcasts to
// `updates`, unless that is a scalar for every index. A negative index counts
// from the end, and one still out of range is dropped.
Tensor Scatter(const Operand& x, const Operand& indices, const Operand& updates,
               int64_t axis, Combiner combiner = Combiner::kReplace);
Tensor ScatterInPlace(const Operand& x, const Operand& indices,
                      const Operand& updates, int64_t axis,
                      Combiner combiner = Combiner::kReplace);

}  // namespace sluice

#endif  // SLUICE_OPS_INDEXING_H_
