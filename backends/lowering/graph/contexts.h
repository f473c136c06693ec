// Splits the main graph into its execution contexts, and finds the tensors that
// outlast one.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_CONTEXTS_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_CONTEXTS_H_

#include <array>
#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/graph/analysed_program.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/inliner.h"

namespace sluice::lowering {

// A FlatContext, with the region that its graph is to be made from.
struct ContextRegion {
  void Read(ValueId value, int32_t global) {
    region.inputs.push_back(value);
    context.sources.push_back(global);
  }
  void Deliver(ValueId value, int32_t global) {
    region.outputs.push_back(value);
    context.destinations.push_back(global);
  }

  FlatContext context;
  Region region = {kMainGraph};
};

struct MainRegions {
  std::vector<Global> globals;
  std::array<ContextRegion, 3> regions;  // By ExecutionContext.
};

MainRegions SplitContexts(const AnalysedProgram& program);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_CONTEXTS_H_
