// Keeps f16 and bf16 tensors narrow while they wait for later readers.
//
// Their arithmetic is done on a cast to f32, which a backward pass would
// otherwise hold from the forward one. So a reader that has a product or
// another large op between it and the cast gets a cast of its own.

#ifndef SLUICE_BACKENDS_LOWERING_NARROW_WIDEN_AGAIN_H_
#define SLUICE_BACKENDS_LOWERING_NARROW_WIDEN_AGAIN_H_

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"

namespace sluice::lowering {

// Leaves the graph's bodies as they are.
void WidenAgainForLaterReaders(FlatGraph& graph, Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_NARROW_WIDEN_AGAIN_H_
