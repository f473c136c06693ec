// Finds the variables that the replicas train together, and chooses those to
// shard.

#ifndef SLUICE_BACKENDS_LOWERING_REPLICAS_REPLICATED_VARIABLES_H_
#define SLUICE_BACKENDS_LOWERING_REPLICAS_REPLICATED_VARIABLES_H_

#include <cstdint>

#include "absl/status/status.h"
#include "sluice/backends/lowering/replicas/replication.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {

// A smaller tensor is not worth a collective of its own.
inline constexpr int64_t kLeastShardedElements = 2048;

// Fills in `replication`'s sets of variables, for the program and its entry
// points.
absl::Status FindReplicatedVariables(const Program& program,
                                     Replication& replication);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_REPLICAS_REPLICATED_VARIABLES_H_
