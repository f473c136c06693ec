#include "sluice/backends/lowering/graph/speculation.h"

#include <limits>
#include <vector>

#include "sluice/backends/lowering/graph/op_traits.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {
namespace {

constexpr double kCostOfStep = 1 << 16;
constexpr double kCostOfOp = 1 << 10;  // So that long branches stay branches.

double ElementsOf(const Graph& graph, ValueId value) {
  return static_cast<double>(graph.type(value).element_count());
}

}  // namespace

SpeculationCosts::SpeculationCosts(const Program& program)
    : by_graph_(program.graphs.size()) {
  // A subgraph calls only earlier ones, and nothing calls the main graph.
  for (int i = 1; i < program.graphs.size(); ++i) {
    const Graph& graph = program.graphs[i];
    const std::vector<OpId> producers = Producers(graph);
    for (const Op& op : graph.ops) {
      by_graph_[i] += Of(graph, op);
      // These read their operand from memory, so it takes a step of its own.
      const OpTraits traits = TraitsOf(op.primitive);
      const bool ends_step = (traits.kind == OpClass::kView ||
                              traits.first == FirstOperand::kIndexed) &&
                             producers[op.operands[0].index()].valid();
      by_graph_[i] += ends_step ? kCostOfStep : kCostOfOp;
    }
    for (const Graph::Output& output : graph.outputs) {
      by_graph_[i] += ElementsOf(graph, output.value);
    }
  }
}

double SpeculationCosts::Of(const Graph& graph, const Op& op) const {
  if (const auto* call = op.primitive.As<prim::Call>()) {
    return by_graph_[call->callee.index()];
  }
  if (const auto* branch = op.primitive.As<prim::If>()) return Of(*branch);
  const OpClass kind = TraitsOf(op.primitive).kind;
  const bool fuses = kind != OpClass::kReduce && kind != OpClass::kOther;
  return fuses ? ElementsOf(graph, op.results[0])
               : std::numeric_limits<double>::infinity();
}

}  // namespace sluice::lowering
