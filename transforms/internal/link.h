// Makes one program of a pass's graphs and the subgraphs that it has built.

#ifndef SLUICE_TRANSFORMS_INTERNAL_LINK_H_
#define SLUICE_TRANSFORMS_INTERNAL_LINK_H_

#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/program.h"

namespace sluice::internal {

// How the graphs of `source` call those of `built`: by ids past their own.
std::vector<GraphId> IdsOfBuiltGraphs(const Program& source,
                                      const Program& built);

// `graphs` stand for those of `source`. Their new variables move to the main
// graph, and reach them as further inputs. Unused graphs are left out.
absl::StatusOr<Program> Link(const Program& source, std::vector<Graph> graphs,
                             const Program& built);

}  // namespace sluice::internal

#endif  // SLUICE_TRANSFORMS_INTERNAL_LINK_H_
