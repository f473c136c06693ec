// The backward pass over one graph, and what its rules work with.
//
// Everything here may be used only inside an OpCall, and sees no named axes.

#ifndef SLUICE_OPS_INTERNAL_GRADIENTS_BACKWARD_H_
#define SLUICE_OPS_INTERNAL_GRADIENTS_BACKWARD_H_

#include <functional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/ir/program.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/state.h"

namespace sluice::internal {

using Tensors = std::vector<Tensor>;
using ValueIds = std::vector<ValueId>;
// Gives a value of the graph that is being differentiated, as a tensor of the
// current graph.
using Recall = absl::FunctionRef<Tensor(ValueId)>;

// One forward op, or the ends of a Rule, as its gradient sees it.
struct Forward {
  // As they were when the op ran. What is asked for stays in memory till then.
  Tensor operand(int slot) const { return recall(op.operands[slot]); }
  Tensor result(int index = 0) const { return recall(op.results[index]); }

  Op op;
  Recall recall;
  std::vector<TensorType> types;  // Of the operands.
  std::vector<bool> wanted;       // By slot.
  Tensors gradients;              // Of the results; empty handles for none.
  // By slot of a Call or Repeat: a running sum, or an empty handle. The op's
  // gradient for that slot is to include it.
  Tensors sums;
};

// Given the gradient of each of `results` of the open graph `draft`, adds ops
// to the current graph for that of each of `wanted`. An empty handle is zero.
//
// For an input of `draft`, `sums` may have a running sum, which is at least
// f32. Its gradient is added to that, so a loop whose passes each read a little
// of a tensor pays only for that little.
Tensors Backward(Draft& draft, const ValueIds& results, const Tensors& seeds,
                 const ValueIds& wanted, Recall recall,
                 const Tensors& sums = {});

// Returns `result`, whose gradient with respect to `operands` is now that of
// Rule::pullback. It must be the result of a new op.
Tensor WithRule(Tensor result, const Tensors& operands,
                std::function<Tensors(const Forward&)> pullback);

// Undoes broadcasting.
Tensor SumTo(const Tensor& gradient, const Shape& shape);
Tensor Filled(const TensorType& type, double value);
// The sum of two gradients, either of which may be an empty handle.
Tensor Plus(const Tensor& a, const Tensor& b);
Tensor OrZeros(const Tensor& gradient, const TensorType& type);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_GRADIENTS_BACKWARD_H_
