#include "sluice/backends/lowering/graph/analysed_program.h"

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/graph/op_traits.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

// Creation order, except that an op that could overwrite its operand waits for
// the operand's other readers. Storage is shared according to this order.
std::vector<int64_t> Priorities(const Graph& graph) {
  std::vector<int64_t> last_readers(graph.values.size());
  for (int64_t i = 0; i < graph.ops.size(); ++i) {
    for (ValueId operand : graph.ops[i].operands)
      last_readers[operand.index()] = i;
  }
  std::vector<int64_t> priorities;
  priorities.reserve(graph.ops.size());
  for (const Op& op : graph.ops) {
    priorities.push_back(TraitsOf(op.primitive).first == FirstOperand::kChanged
                             ? 2 * last_readers[op.operands[0].index()] + 1
                             : 2 * std::ssize(priorities));
  }
  return priorities;
}

}  // namespace

absl::StatusOr<AnalysedProgram> AnalysedProgram::Of(
    const transforms::Rewritten& rewritten) {
  const Program& program = rewritten.program();
  AnalysedProgram analysed = {.rewritten = &rewritten,
                              .effects = Effects(program),
                              .speculation = SpeculationCosts(program)};
  for (const Graph& graph : program.graphs) {
    SLUICE_ASSIGN_OR_RETURN(
        analysed.orders.emplace_back(),
        TopologicalOrder(graph, Priorities(graph), analysed.effects));
    analysed.last_versions.push_back(LastVersions(graph));
  }
  return analysed;
}

ValueId AnalysedProgram::Written(GraphId graph, int input) const {
  const Graph::Input& declared = program->graph(graph).inputs[input];
  const ValueId last = last_versions[graph.index()][declared.value.index()];
  return declared.by_ref && last != declared.value ? last : ValueId();
}

}  // namespace sluice::lowering
