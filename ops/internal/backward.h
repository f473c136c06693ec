// The backward pass over the current graph, and what its rules work with.
//
// Everything here may be used only inside an OpCall, and sees no named axes.

#ifndef SLUICE_OPS_INTERNAL_BACKWARD_H_
#define SLUICE_OPS_INTERNAL_BACKWARD_H_

#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/program.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::internal {

using Tensors = std::vector<Tensor>;

// Given the gradient of each of `results`, returns that of each of `wanted`.
// After an error the list has the right length, and its handles mean nothing.
Tensors Backward(const std::vector<ValueId>& results, const Tensors& seeds,
                 const std::vector<ValueId>& wanted);

// One forward op, as its rule sees it.
struct Forward {
  // An operand or the first result, as it was when the op ran.
  Tensor operand(int slot) const;
  Tensor result() const;

  Op op;
  std::vector<TensorType> types;  // Of the operands.
  std::vector<bool> wanted;       // By slot.
  Tensors gradients;              // Of the results; empty handles for none.
};

// The gradient of the operand in `slot`, or an empty handle if it is zero. It
// may still have the axes that the op broadcast the operand to.
Result Pullback(const Forward& forward, int slot);
Tensor ScalarPullback(ScalarFunction function, const Forward& forward,
                      int slot);

// For an op that runs graphs: the gradients of the wanted operands, in order.
absl::StatusOr<Tensors> ControlPullback(const Forward& forward);

Tensor Filled(const TensorType& type, double value);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_BACKWARD_H_
