// Writes the steps of one flat graph into a draft.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_BLOCK_WRITER_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_BLOCK_WRITER_H_

#include <string>
#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/select/draft.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"

namespace sluice::lowering {

// The memory outside a graph that it works on.
struct Binding {
  std::vector<View> sources;  // By input.
  // By output. Each is a different buffer, which it fills in row-major order.
  // It may be a source too: all are read before any is overwritten.
  std::vector<View> destinations;
};

// The draft's temporaries are to go inside `arena`. The names of the copies
// that deliver its outputs start with `prefix`.
Draft WriteBlock(SelectionState& state, const FlatGraph& graph,
                 const Binding& binding, BufferId arena,
                 const std::string& prefix);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_BLOCK_WRITER_H_
