// The steps that read weights in blocks, as prim::Dequantize has them.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_BLOCK_WEIGHTS_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_BLOCK_WEIGHTS_H_

#include "absl/types/span.h"
#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/backends/lowering/select/steps/product_operands.h"
#include "sluice/backends/lowering/select/steps/standalone_ops.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"

namespace sluice::lowering {

// In every run, so that no session keeps the result.
Results WriteSteps(StepWriter& writer, const prim::Dequantize& dequantize,
                   const Site& site);

// `blocks` are the op's operands after its input. Returns the result.
View WriteBlockMatMul(StepWriter& writer, const BlockMatMul& product,
                      const ProductOperands& operands,
                      absl::Span<const View> blocks, const TensorType& type);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_BLOCK_WEIGHTS_H_
