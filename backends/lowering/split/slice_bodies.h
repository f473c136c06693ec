// Writes a branch or a loop that computes one slice of an old one.

#ifndef SLUICE_BACKENDS_LOWERING_SPLIT_SLICE_BODIES_H_
#define SLUICE_BACKENDS_LOWERING_SPLIT_SLICE_BODIES_H_

#include <vector>

#include "absl/types/span.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/lowering/split/slice_op.h"

namespace sluice::lowering {

// As WriteSlice, which gives the `types` of the results.
std::vector<ValueId> WriteSliceWithBodies(GraphWriter& writer,
                                          const OpSlice& slice,
                                          absl::Span<const TensorType> types);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SPLIT_SLICE_BODIES_H_
