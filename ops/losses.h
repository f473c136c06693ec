// Loss functions. On f16 and bf16 they compute in f32 and round at the end.

#ifndef SLUICE_OPS_LOSSES_H_
#define SLUICE_OPS_LOSSES_H_

#include "sluice/ops/tensor.h"

namespace sluice {

// The loss of each row of `logits`, [..., classes], so that the usual loss is
// Mean(CrossEntropy(logits, targets)). The targets are one of:
// - integer labels, [...]. A negative one marks a row to ignore, whose loss and
//   gradient are 0. One beyond the classes makes the row's loss NaN.
// - the probability of each class, with the type of the logits.
Tensor CrossEntropy(const Operand& logits, const Operand& targets);

}  // namespace sluice

#endif  // SLUICE_OPS_LOSSES_H_
