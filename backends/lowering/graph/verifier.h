// The rules of a flat program, which the next stage relies on.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_VERIFIER_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_VERIFIER_H_

#include "absl/status/status.h"
#include "sluice/backends/lowering/graph/flat_program.h"

namespace sluice::lowering {

// An error is a fault in lowering, and names the op.
absl::Status Verify(const FlatProgram& program);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_VERIFIER_H_
