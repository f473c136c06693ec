// The pass that makes each op send a Finding.

#ifndef SLUICE_TRANSFORMS_DEBUG_CHECKS_H_
#define SLUICE_TRANSFORMS_DEBUG_CHECKS_H_

#include <vector>

#include "sluice/transforms/rewriter.h"

namespace sluice::transforms {

// `silent` is what SilentGraphs gives, and is false for this graph.
void AddChecks(Rewriter& rewriter, const std::vector<bool>& silent);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_DEBUG_CHECKS_H_
