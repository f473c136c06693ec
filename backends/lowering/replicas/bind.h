// Fixes the number of replicas, which a program leaves open.

#ifndef SLUICE_BACKENDS_LOWERING_REPLICAS_BIND_H_
#define SLUICE_BACKENDS_LOWERING_REPLICAS_BIND_H_

#include "absl/status/statusor.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {

// Whether it or an entry point has a collective or a replica's index.
bool UsesReplicas(const Program& program);

// The program without its entry points, and with the size of every group. A
// collective that would move nothing becomes a copy. Ops keep their ids.
absl::StatusOr<Program> BindToReplicas(const Program& program, int count);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_REPLICAS_BIND_H_
