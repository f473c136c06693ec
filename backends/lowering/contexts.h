// Splits the main graph into its execution contexts, and gives a buffer to
// everything that outlasts one: inputs, outputs, variables, and results that a
// later context reads.

#ifndef SLUICE_BACKENDS_LOWERING_CONTEXTS_H_
#define SLUICE_BACKENDS_LOWERING_CONTEXTS_H_

#include <array>
#include <vector>

#include "sluice/backends/lowering/plan.h"
#include "sluice/backends/lowering/region.h"
#include "sluice/backends/lowering/step_writer.h"

namespace sluice::lowering {

struct MainRegions {
  std::array<BoundRegion, 3> regions;  // By ExecutionContext.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> variables;
  // The buffers that only the host and the load-weights context change.
  std::vector<BufferId> loaded;
};

MainRegions SplitContexts(Context& context);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_CONTEXTS_H_
