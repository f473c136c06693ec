// If, Repeat and While as steps that hold blocks.
//
// Each result has a buffer in the enclosing block, which the inner blocks
// deliver to. Carried and by-ref values are first copied into theirs; that copy
// is removed later wherever the original is not needed again. The inner blocks'
// temporaries share one more buffer, which is live only during the step.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_CONTROL_FLOW_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_CONTROL_FLOW_H_

#include <vector>

#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/backends/lowering/select/steps/block_writer.h"
#include "sluice/backends/lowering/select/steps/standalone_ops.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"
#include "sluice/ir/control_flow.h"

namespace sluice::lowering {

// By value: the input of the region whose memory it is delivered to, if the op
// that makes it is the last to read that input. Else invalid.
std::vector<ValueId> ReplacedInputs(const FlatGraph& graph,
                                    const Binding& binding);

Results WriteSteps(StepWriter& writer, const prim::Switch& branch,
                   const Site& site);
Results WriteSteps(StepWriter& writer, const prim::If& branch,
                   const Site& site);
Results WriteSteps(StepWriter& writer, const prim::Repeat& loop,
                   const Site& site);
Results WriteSteps(StepWriter& writer, const prim::While& loop,
                   const Site& site);
Results WriteSteps(StepWriter& writer, const SplitLoop& loop, const Site& site);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_CONTROL_FLOW_H_
