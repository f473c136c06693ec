// The rules of a placement.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_VERIFIER_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_VERIFIER_H_

#include "absl/status/status.h"
#include "sluice/backends/lowering/memory/placement.h"

namespace sluice::lowering {

// Every temporary in use lies inside another buffer, and steps that share a
// byte, one of them writing, have an edge. An error is a fault in lowering.
absl::Status Verify(const Placement& placement);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_VERIFIER_H_
