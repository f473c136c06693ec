// Facts about a verified graph, as side tables.

#ifndef SLUICE_IR_ANALYSIS_H_
#define SLUICE_IR_ANALYSIS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/id.h"
#include "sluice/ir/program.h"
#include "sluice/ir/streams.h"

namespace sluice {

// By value: the op that defines it. Invalid for inputs, variables and
// constants.
std::vector<OpId> Producers(const Graph& graph);

// By value: its first version. All versions of a value are one tensor.
std::vector<ValueId> FirstVersions(const Graph& graph);

// By value: its last version.
std::vector<ValueId> LastVersions(const Graph& graph);

// Everything that must happen in order, possibly with duplicates: producers
// before readers, readers of a value before its update, each use of a stream
// before the next, and the ordering edges.
std::vector<OrderingEdge> Dependencies(const Graph& graph,
                                       const Effects& effects = {});

// The order nearest to creation order that honours the dependencies and runs
// each execution context before the next. With `priority` (by op), ready ops go
// lowest first. Where there is no such order, a kFailedPrecondition error names
// the ops of a cycle.
absl::StatusOr<std::vector<OpId>> TopologicalOrder(
    const Graph& graph, const std::vector<int64_t>& priority = {},
    const Effects& effects = {});

}  // namespace sluice

#endif  // SLUICE_IR_ANALYSIS_H_
