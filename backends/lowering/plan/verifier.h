// The rules that a backend relies on, checked in linear time.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_VERIFIER_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_VERIFIER_H_

#include "absl/status/status.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::lowering {

// An error is a fault in lowering, and names the step.
absl::Status Verify(const Plan& plan);

// That the edges of step `number` come from earlier steps.
absl::Status VerifyEdges(const Step& step, int number);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_VERIFIER_H_
