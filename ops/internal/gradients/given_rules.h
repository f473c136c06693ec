// Gradients that a Program records: those that users give to subgraphs, and
// those of Sluice's own composites. They hold again in any copy of a graph.
//
// Everything here may be used only inside an OpCall.

#ifndef SLUICE_OPS_INTERNAL_GRADIENTS_GIVEN_RULES_H_
#define SLUICE_OPS_INTERNAL_GRADIENTS_GIVEN_RULES_H_

#include <string>
#include <string_view>

#include "sluice/ir/program.h"

namespace sluice::internal {

inline constexpr std::string_view kStopGradientName = "sluice.StopGradient";

// A subgraph that calls `body`, and has this gradient. Invalid after an error.
GraphId GiveGradient(std::string name, GraphId body,
                     const CustomGradient& gradient);

// If the op of the current graph calls one of Sluice's composites, gives it the
// rule of that.
void AttachCompositeRule(OpId id);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_GRADIENTS_GIVEN_RULES_H_
