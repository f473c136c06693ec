// Finds the programs whose outermost loops are only parts of one step.

#ifndef SLUICE_BACKENDS_SESSION_ONE_STEP_H_
#define SLUICE_BACKENDS_SESSION_ONE_STEP_H_

#include "sluice/ir/program.h"

namespace sluice {

// Whether a variable is updated, outside every loop, from the results of a loop
// that updates none, as a weight is from a loop over layers. Ending such a loop
// early gives a wrong step, not fewer steps. `program` must be verified.
bool IsOneStep(const Program& program);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_ONE_STEP_H_
