#include "sluice/backends/session/one_step.h"

#include <algorithm>
#include <vector>

#include "sluice/ir/call_sites.h"

namespace sluice {
namespace {

struct LoopFacts {
  bool has_loop = false;
  bool is_one_step = false;  // With its by-ref inputs as its variables.
};

LoopFacts LoopFactsOf(const Graph& graph, const std::vector<LoopFacts>& known) {
  std::vector<bool> is_variable(graph.values.size());
  std::vector<bool> is_from_loop(graph.values.size());
  for (const Graph::Data& data : graph.variables) {
    is_variable[data.value.index()] = true;
  }
  for (const Graph::Input& input : graph.inputs) {
    is_variable[input.value.index()] = input.by_ref;
  }
  LoopFacts facts;
  for (const Op& op : graph.ops) {
    const bool is_loop = internal::IsLoop(op.primitive);
    LoopFacts inside = {.has_loop = is_loop};
    for (const GraphId callee : op.primitive.callees()) {
      inside.has_loop |= known[callee.index()].has_loop;
      inside.is_one_step |= known[callee.index()].is_one_step;
    }
    bool updates = false;
    for (int i = 0; i < op.updates.size(); ++i) {
      if (!is_variable[op.operands[op.updates[i]].index()]) continue;
      is_variable[op.updated(i).index()] = updates = true;
    }
    const bool reads_loop = std::ranges::any_of(
        op.operands, [&](ValueId id) { return is_from_loop[id.index()]; });
    for (const ValueId result : op.results) {
      is_from_loop[result.index()] = !(is_loop && updates) &&
                                     !is_variable[result.index()] &&
                                     (reads_loop || inside.has_loop);
    }
    facts.has_loop |= inside.has_loop;
    facts.is_one_step |=
        updates && !is_loop && (reads_loop || inside.is_one_step);
  }
  return facts;
}

}  // namespace

bool IsOneStep(const Program& program) {
  std::vector<LoopFacts> known(program.graphs.size());
  for (int i = 1; i < program.graphs.size(); ++i) {
    known[i] = LoopFactsOf(program.graphs[i], known);
  }
  return LoopFactsOf(program.main(), known).is_one_step;
}

}  // namespace sluice
