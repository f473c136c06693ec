// Attention and its gradients as ordinary ops. These are the bodies of its
// composites, and so the reference for every kernel.

#ifndef SLUICE_OPS_INTERNAL_ATTENTION_FORMULA_H_
#define SLUICE_OPS_INTERNAL_ATTENTION_FORMULA_H_

#include "sluice/ops/internal/gradients/backward.h"
#include "sluice/ops/primitives/attention.h"

namespace sluice::internal {

// The outputs of the composite for these inputs.
Tensors AttentionFormula(const AttentionComposite& attention,
                         const Tensors& inputs);

// For the inputs of the gradient's composite, with a bias. It has the shape of
// the scores.
Tensor AttentionBiasGradient(const AttentionComposite& attention,
                             const Tensors& inputs);

// The gradients of the inputs of a Call to the composite.
Tensors AttentionPullback(const AttentionComposite& attention,
                          const Forward& forward);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_ATTENTION_FORMULA_H_
