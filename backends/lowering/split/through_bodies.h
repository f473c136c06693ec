// The axes that pass through a branch or a loop.
//
// An axis is followed from an operand or a result to every op of the bodies
// that it touches, and to the values that are carried or updated with it. It
// passes if none of those ops reduces it or reads across it. No condition can
// then depend on it, so every slice takes the same branch and the same passes.

#ifndef SLUICE_BACKENDS_LOWERING_SPLIT_THROUGH_BODIES_H_
#define SLUICE_BACKENDS_LOWERING_SPLIT_THROUGH_BODIES_H_

#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/split/dimensions.h"

namespace sluice::lowering {

// None if a body holds an effect, an ordering edge or a user's kernel.
std::vector<Dimension> DimensionsThroughBodies(const FlatGraph& graph,
                                               const FlatOp& op);

// Whether the host can end a loop in this op early, at any depth. Its slices
// would then be left at different passes.
bool MayStop(const FlatOp& op);

// By op: whether it bears on an effect, or on one of these values.
std::vector<bool> OpsBehind(const FlatGraph& graph,
                            const std::vector<ValueId>& values);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SPLIT_THROUGH_BODIES_H_
