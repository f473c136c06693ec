// Matrix products and convolutions: finds a form that the target's library
// takes, and prepares stable weights ahead of the run.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_MATMUL_CONV_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_MATMUL_CONV_H_

#include <optional>

#include "sluice/backends/lowering/select/steps/product_operands.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {

// Both return the result of the epilogue. `type` is that of the product.
View WriteMatMul(StepWriter& writer, const ProductOperands& operands,
                 const TensorType& type);
View WriteConv(StepWriter& writer, const prim::Conv& conv,
               const ProductOperands& operands, const TensorType& type);

// The right-hand matrix of a product that is fused as a reduction. A small
// constant is copied ahead of the run, so that each of its columns is
// contiguous.
View AsColumns(StepWriter& writer, const View& weights);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_MATMUL_CONV_H_
