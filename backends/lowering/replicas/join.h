// Joins small collectives of one kind, whose time would all be latency.

#ifndef SLUICE_BACKENDS_LOWERING_REPLICAS_JOIN_H_
#define SLUICE_BACKENDS_LOWERING_REPLICAS_JOIN_H_

#include <cstdint>

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"

namespace sluice::lowering {

// No joined collective is larger than `most_bytes`. Leaves the graph's bodies
// as they are.
FlatGraph JoinCollectives(const FlatGraph& graph, int64_t most_bytes,
                          Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_REPLICAS_JOIN_H_
