// Moves each reduction across replicas up to where its operand is made.
//
// The collectives of a graph run in the order of its ops. A program lists the
// all-reduces of its gradients after the whole backward pass, and that order
// would keep every gradient in memory until the last is made.

#ifndef SLUICE_BACKENDS_LOWERING_REPLICAS_HOIST_H_
#define SLUICE_BACKENDS_LOWERING_REPLICAS_HOIST_H_

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"

namespace sluice::lowering {

// Leaves the graph's bodies as they are.
FlatGraph HoistReductions(const FlatGraph& graph, Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_REPLICAS_HOIST_H_
