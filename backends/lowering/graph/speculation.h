// What it would cost to run both branches of an If and select the results.
//
// No op can trap, so a branch without effects may always run. It only pays for
// ops that fuse into the select, and for few elements.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_SPECULATION_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_SPECULATION_H_

#include <vector>

#include "sluice/ir/control_flow.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {

// Costs count the elements that are computed, and some for each op and step.
// They are infinite for an op that does not fuse.
class SpeculationCosts {
 public:
  explicit SpeculationCosts(const Program& program);

  double Of(const prim::If& branch) const {
    return by_graph_[branch.then_graph.index()] +
           by_graph_[branch.else_graph.index()];
  }

 private:
  double Of(const Graph& graph, const Op& op) const;

  std::vector<double> by_graph_;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_SPECULATION_H_
