// Finds and counts the ops of a flat graph, and drops those that nothing needs.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_DEAD_OPS_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_DEAD_OPS_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"

namespace sluice::lowering {

inline constexpr int32_t kNoMaker = -1;

// By value: the op that makes it.
std::vector<int32_t> Makers(const FlatGraph& graph);

// By op: whether an ordering edge leaves it.
std::vector<bool> AwaitedOps(const FlatGraph& graph);

// At any depth.
int64_t CountOps(const FlatProgram& program);

// Fills in FlatGraph::needed. With ordering edges, a dead op that lies on a
// path of them stays, as a barrier.
void RemoveDeadOps(FlatGraph& graph, bool has_edges);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_DEAD_OPS_H_
