// Recomputation across the passes of a differentiated Repeat.
//
// Its forward loop stacks what each pass saves, and its backward loop reads the
// stacks in reverse. Here the stacks shrink to a segment of passes. The forward
// loop keeps its state at the start of some segments, and the backward loop
// runs each segment again from those before it reads the stacks.

#ifndef SLUICE_BACKENDS_LOWERING_CHECKPOINTS_CHECKPOINT_LOOPS_H_
#define SLUICE_BACKENDS_LOWERING_CHECKPOINTS_CHECKPOINT_LOOPS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/memory_report.h"

namespace sluice::lowering {

struct Checkpointed {
  FlatProgram program;
  // The stacks that are no longer whole. Each one's cost is its share of the
  // work that was added, and the shares add up to 1.
  std::vector<RecomputedTensor> recomputed;
  int64_t saved_bytes = 0;  // As SavedBytes counts, with the kept states.
};

// The most bytes that are live together in stacks that could shrink.
int64_t SavedBytes(const FlatProgram& program);

// The cheapest form whose saved bytes are within the limit, or else the
// smallest that adds at most eight runs for each level of nested loops. Nothing
// if no loop changes.
std::optional<Checkpointed> CheckpointLoops(const FlatProgram& program,
                                            int64_t saved_bytes_limit,
                                            Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_CHECKPOINTS_CHECKPOINT_LOOPS_H_
