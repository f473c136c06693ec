// The first stage of lowering: from a Program to a FlatProgram.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_FLATTEN_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_FLATTEN_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {

// Refuses a program that does not verify. `speculation_limit` is the Target's.
absl::StatusOr<FlatProgram> Flatten(const Program& program,
                                    int64_t speculation_limit);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_FLATTEN_H_
