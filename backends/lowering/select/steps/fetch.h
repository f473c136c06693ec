// The steps that copy parts of late constants.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_FETCH_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_FETCH_H_

#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/backends/lowering/select/steps/standalone_ops.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"

namespace sluice::lowering {

// These also make the buffer of their first operand late.
Results WriteSteps(StepWriter& writer, const Fetch& fetch, const Site& site);
Results WriteSteps(StepWriter& writer, const FetchRows& fetch,
                   const Site& site);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_FETCH_H_
