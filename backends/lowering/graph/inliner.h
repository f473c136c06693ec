// Inlines calls, turns cheap branches into selects, and drops dead ops.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_INLINER_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_INLINER_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "sluice/backends/lowering/graph/analysed_program.h"
#include "sluice/backends/lowering/graph/flat_program.h"

namespace sluice::lowering {

// Some ops of a graph, in order, seen as a function from values to values.
struct Region {
  GraphId graph;
  std::vector<OpId> ops;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

// Op names start with `prefix`. `speculation_limit` is the Target's. The
// branches and loops that remain get no bodies yet.
FlatGraph Inline(const AnalysedProgram& program, const Region& region,
                 std::string_view prefix, int64_t speculation_limit);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_INLINER_H_
