// Which values depend on which. An output of a Call, an If or a Switch depends
// only on the arguments that reach it, and one of a loop on them all.
//
// Everything here may be used only inside an OpCall.

#ifndef SLUICE_OPS_INTERNAL_GRADIENTS_DEPENDENCE_H_
#define SLUICE_OPS_INTERNAL_GRADIENTS_DEPENDENCE_H_

#include <vector>

#include "sluice/ir/program.h"
#include "sluice/ops/internal/state.h"

namespace sluice::internal {

// By value: whether it has a gradient and depends on one of `sources`.
std::vector<bool> Downstream(Draft& draft, const std::vector<ValueId>& sources);
// By value: whether one of `sinks` depends on it.
std::vector<bool> Upstream(const Graph& graph,
                           const std::vector<ValueId>& sinks);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_GRADIENTS_DEPENDENCE_H_
