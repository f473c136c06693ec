// Rewrites the loops of a pair so that they go segment by segment:
//
//   forward:   for each segment s
//                checkpoints[checkpoint[s]] = state
//                for each pass of s: the forward body, stacking from row 0
//   backward:  for each segment s, from the last
//                state = checkpoints[checkpoint[restart[s]]]
//                as above, for the segments from restart[s] to s
//                for each pass of s, from the last: the backward body
//
// Both bodies keep their ops, and rows still pass through stacks. So they fuse
// as they did, and results keep their bits.

#ifndef SLUICE_BACKENDS_LOWERING_CHECKPOINTS_SEGMENTED_LOOPS_H_
#define SLUICE_BACKENDS_LOWERING_CHECKPOINTS_SEGMENTED_LOOPS_H_

#include <memory>

#include "sluice/backends/lowering/checkpoints/loop_pairs.h"
#include "sluice/backends/lowering/checkpoints/loop_writing.h"
#include "sluice/backends/lowering/checkpoints/segments.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"

namespace sluice::lowering {

std::unique_ptr<PairWriter> SegmentedLoops(const FlatGraph& graph,
                                           const LoopPair& pair,
                                           const Segmenting& segmenting,
                                           Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_CHECKPOINTS_SEGMENTED_LOOPS_H_
