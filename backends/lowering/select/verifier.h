// The rules of a selection, which the memory stage relies on.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_VERIFIER_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_VERIFIER_H_

#include "absl/status/status.h"
#include "sluice/backends/lowering/select/draft.h"

namespace sluice::lowering {

// An error is a fault in lowering, and names the step.
absl::Status Verify(const Selection& selection);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_VERIFIER_H_
