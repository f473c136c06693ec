// The graph stage of lowering: from a verified Program to a FlatProgram.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_FLATTEN_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_FLATTEN_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/transforms/rewritten.h"

namespace sluice::lowering {

// Refuses a program with an ordering cycle. `speculation_limit` is the
// Target's. A call to a graph that has one of `stand_ins` becomes that op.
absl::StatusOr<FlatProgram> Flatten(const transforms::Rewritten& program,
                                    int64_t speculation_limit,
                                    std::vector<const Op*> stand_ins = {});

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_FLATTEN_H_
