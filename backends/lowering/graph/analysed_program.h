// The facts about a program that are needed at every call site, found once.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_ANALYSED_PROGRAM_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_ANALYSED_PROGRAM_H_

#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/graph/speculation.h"
#include "sluice/ir/program.h"
#include "sluice/ir/streams.h"
#include "sluice/transforms/rewritten.h"

namespace sluice::lowering {

struct AnalysedProgram {
  static absl::StatusOr<AnalysedProgram> Of(
      const transforms::Rewritten& rewritten);

  // What a subgraph leaves in its input, if that reaches the caller; else
  // invalid.
  ValueId Written(GraphId graph, int input) const;

  const transforms::Rewritten* rewritten;
  const Program* program = &rewritten->program();
  std::vector<std::vector<OpId>> orders;            // By graph.
  std::vector<std::vector<ValueId>> last_versions;  // By graph, then value.
  Effects effects;
  SpeculationCosts speculation;
  // By graph: the op that a call to it becomes, or null if it is inlined.
  std::vector<const Op*> stand_ins;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_ANALYSED_PROGRAM_H_
