// The gradient rule of each primitive.

#ifndef SLUICE_OPS_INTERNAL_GRADIENTS_PULLBACKS_H_
#define SLUICE_OPS_INTERNAL_GRADIENTS_PULLBACKS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sluice/ops/internal/gradients/backward.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::internal {

// The gradient of the operand in `slot`, or an empty handle if it is zero. It
// may still have the axes that the op broadcast the operand to.
Result Pullback(const Forward& forward, int slot);
// For a Gather, a DynamicSlice or a Slice with steps of 1: adds the gradient of
// its first operand to `sum`, and touches only the part that the op read. `sum`
// may be an empty handle. It and the result may be wider than the operand.
Tensor AddPart(const Forward& forward, const Tensor& sum);
// Pullback for every slot of op `id` of `draft`, which runs graphs. It changes
// the op to one that also outputs what the gradients need.
absl::StatusOr<Tensors> ControlPullback(const Forward& forward, Draft& draft,
                                        OpId id);

absl::StatusOr<Tensors> LoopPullback(const Forward& forward, Draft& draft,
                                     OpId id);
Tensor ScalarPullback(ScalarFunction function, const Forward& forward,
                      int slot);
Tensor ConvPullback(const prim::Conv& conv, const Forward& forward, int slot);
Tensor PoolPullback(const prim::Pool& pool, const Forward& forward);
// For an operand of this shape. It asks only for the values that it needs.
Tensor ReducePullback(const prim::Reduce& reduce, const Tensor& gradient,
                      const Shape& shape, absl::FunctionRef<Tensor()> operand,
                      absl::FunctionRef<Tensor()> result);

// A Slice with steps of 1.
Tensor Box(const Tensor& x, const Ints& starts, const Shape& sizes);
// The inverse of a Slice with positive steps: zeros around and between.
Tensor Embed(const Tensor& x, const Ints& starts, const Ints& steps,
             const Shape& shape);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_GRADIENTS_PULLBACKS_H_
