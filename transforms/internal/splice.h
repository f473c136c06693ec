// Puts the ops that a pass has built into a graph.

#ifndef SLUICE_TRANSFORMS_INTERNAL_SPLICE_H_
#define SLUICE_TRANSFORMS_INTERNAL_SPLICE_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/program.h"
#include "sluice/transforms/internal/edits.h"

namespace sluice::internal {

// The graph with all its edits, pruned. `built` is the workshop's program, and
// `ids` has the id that each of its graphs is to be called by. Any graph may
// come out with variables.
absl::StatusOr<Graph> Spliced(const Edits& edits, const Program& built,
                              absl::Span<const GraphId> ids);

}  // namespace sluice::internal

#endif  // SLUICE_TRANSFORMS_INTERNAL_SPLICE_H_
