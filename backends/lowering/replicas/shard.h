// Divides the updates of replicated variables among the replicas.
//
// An all-reduce that leads to such a variable becomes a reduce-scatter, and the
// ops that work element by element then work on shards. Any other op gets its
// operands gathered just before it, and again if it comes much later.

#ifndef SLUICE_BACKENDS_LOWERING_REPLICAS_SHARD_H_
#define SLUICE_BACKENDS_LOWERING_REPLICAS_SHARD_H_

#include "absl/status/status.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/lowering/replicas/replication.h"

namespace sluice::lowering {

// The sharded variables get the types of their shards, and no initial value.
// Sharded or not, a replicated variable fed by local data is an error.
absl::Status ShardUpdates(FlatProgram& program, const Replication& replication,
                          Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_REPLICAS_SHARD_H_
