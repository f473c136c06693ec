// Reverse-mode differentiation.

#ifndef SLUICE_OPS_GRADIENTS_H_
#define SLUICE_OPS_GRADIENTS_H_

#include <vector>

#include "sluice/ops/tensor.h"

namespace sluice {

// The gradient of a one-element float `loss` with respect to each of `tensors`,
// as they are now. They are float tensors of the current graph, and each
// gradient has its tensor's type and Dims. One that the loss does not depend on
// is zero.
//
// The gradients are ordinary ops, so they can be differentiated in turn. An op
// that has no derivative is refused by name.
std::vector<Tensor> Grad(const Operand& loss,
                         const std::vector<Tensor>& tensors);
Tensor Grad(const Operand& loss, const Tensor& tensor);

}  // namespace sluice

#endif  // SLUICE_OPS_GRADIENTS_H_
