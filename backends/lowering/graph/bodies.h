// What of its subgraphs a branch or a loop must run, and where the results go.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_BODIES_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_BODIES_H_

#include <vector>

#include "sluice/backends/lowering/graph/analysed_program.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/inliner.h"

namespace sluice::lowering {

// A FlatBody, with the region that its graph is to be made from.
struct BodyRegion {
  FlatBody body;
  Region region;
};

// `op` is one of `graph`. Only its needed results are computed.
std::vector<BodyRegion> BodiesOf(const AnalysedProgram& program,
                                 const FlatGraph& graph, const FlatOp& op);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_BODIES_H_
