// Pooling, and products that no library takes, as reductions over strided
// windows.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_WINDOWS_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_WINDOWS_H_

#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {

void WritePool(StepWriter& writer, const prim::Pool& pool, const View& input,
               const View& output);

// Both take any views, empty operands too, and ignore the epilogue.
void Expand(StepWriter& writer, const MatMulStep& step);
void Expand(StepWriter& writer, const ConvStep& step);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_WINDOWS_H_
