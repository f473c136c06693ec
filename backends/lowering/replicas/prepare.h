// Makes the collectives of a flat program ready to become steps.

#ifndef SLUICE_BACKENDS_LOWERING_REPLICAS_PREPARE_H_
#define SLUICE_BACKENDS_LOWERING_REPLICAS_PREPARE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/lowering/replicas/replication.h"

namespace sluice::lowering {

// Shards, orders and joins them, and leaves only reductions that both MPI and
// NCCL have. The replica's index becomes a constant. The program must have been
// bound to the number of replicas.
absl::Status PrepareCollectives(FlatProgram& program,
                                const Replication& replication,
                                int64_t most_joined_bytes,
                                Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_REPLICAS_PREPARE_H_
