// Ops that fuse with nothing, and become steps of their own over views.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_STANDALONE_OPS_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_STANDALONE_OPS_H_

#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"
#include "sluice/ir/streams.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {

struct Site {
  const FlatOp& op;
  std::vector<View> operands;
  std::vector<TensorType> types;  // Of the results.
  std::vector<ValueId> replaced;  // By result, from ReplacedInputs().
  std::vector<bool> needed;       // By result. The others may be left unmade.
};

// A view for each result.
using Results = std::vector<View>;

Results WriteSteps(StepWriter& writer, const prim::Scan& scan,
                   const Site& site);
Results WriteSteps(StepWriter& writer, const prim::ArgSort& sort,
                   const Site& site);
Results WriteSteps(StepWriter& writer, const prim::Scatter& scatter,
                   const Site& site);
Results WriteSteps(StepWriter& writer, const prim::Pool& pool,
                   const Site& site);
Results WriteSteps(StepWriter& writer, const prim::Launch& launch,
                   const Site& site);
Results WriteSteps(StepWriter& writer, const prim::Receive& receive,
                   const Site& site);
Results WriteSteps(StepWriter& writer, const prim::Send& send,
                   const Site& site);
Results WriteSteps(StepWriter& writer, const prim::Collective& collective,
                   const Site& site);

// The step that receives into a new buffer. It is not yet written.
TransferStep Receiving(StepWriter& writer, const prim::Receive& receive);

// A copy for a step to change. It keeps the layout, so that the copy itself is
// removed if the original is not needed again.
View CloneToUpdate(StepWriter& writer, const View& view);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_STANDALONE_OPS_H_
