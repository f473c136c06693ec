// A rough price for running a step, the same on every device, so that a plan
// does not depend on a clock.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_COST_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_COST_H_

#include "sluice/backends/lowering/select/draft.h"

namespace sluice::lowering {

// In floating-point operations of a large matrix product. The blocks of a
// control step are not counted.
double EstimatedCost(const Step& step, const Draft::Note& note);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_COST_H_
