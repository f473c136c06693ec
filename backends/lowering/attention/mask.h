// Computes a mask anew for one attention, so that it never exists whole.
//
// The copies of its ops all have the axes of the scores, and no other reader,
// so they fuse into the attention's step. Slices, transposes and reshapes move
// down to the tensors that the mask is made from.

#ifndef SLUICE_BACKENDS_LOWERING_ATTENTION_MASK_H_
#define SLUICE_BACKENDS_LOWERING_ATTENTION_MASK_H_

#include "sluice/backends/lowering/attention/graph_index.h"
#include "sluice/backends/lowering/attention/matrices.h"
#include "sluice/backends/lowering/graph/graph_writer.h"

namespace sluice::lowering {

// `mask` broadcasts to `scores`, seen in `frame`. The result has their axes.
ValueId AddMaskCopy(GraphWriter& writer, const GraphIndex& index, ValueId mask,
                    const Shape& scores, const Frame& frame = {});

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_ATTENTION_MASK_H_
