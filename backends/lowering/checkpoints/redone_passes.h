// Rewrites the loops of a pair so that the forward one stacks only its state,
// and each backward pass starts with the forward pass. They are still a pair.
// What a loop within the one body stacked for a loop within the other now stays
// in one graph, so those are a pair too.

#ifndef SLUICE_BACKENDS_LOWERING_CHECKPOINTS_REDONE_PASSES_H_
#define SLUICE_BACKENDS_LOWERING_CHECKPOINTS_REDONE_PASSES_H_

#include <memory>

#include "sluice/backends/lowering/checkpoints/loop_pairs.h"
#include "sluice/backends/lowering/checkpoints/loop_writing.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"

namespace sluice::lowering {

// Whether a pass saves a result of a loop within it.
bool SavesFromInnerLoop(const FlatGraph& graph, const LoopPair& pair);

// Inner loops go on filling the stacks that are no longer needed, until
// DropDeadCarries.
std::unique_ptr<PairWriter> RedonePasses(const FlatGraph& graph,
                                         const LoopPair& pair,
                                         Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_CHECKPOINTS_REDONE_PASSES_H_
