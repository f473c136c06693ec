// Facts about a flat graph that decide how far an op may be delayed.
//
// Fusing an op into its consumer, or leaving it as a view, makes it read its
// operands later. That costs a copy if an operand is meant to be overwritten in
// between, and costs memory if it keeps many temporaries waiting.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_FUSION_DATAFLOW_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_FUSION_DATAFLOW_H_

#include <cstdint>
#include <limits>
#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/plan/target.h"

namespace sluice::lowering {

// Op i runs at time 2 * i. One that first copies its target and then changes
// the copy reads its other operands a moment later.
using Time = int64_t;
inline constexpr Time kNever = std::numeric_limits<Time>::max();
constexpr Time TimeOf(int32_t op) { return Time{2} * op; }

struct OpFacts {
  OpClass kind = OpClass::kOther;  // That of its traits, refined by its shapes.
  // The last time at which it can read its operands without forcing a copy.
  Time deadline = kNever;
  // Its result is a reduction's, or a map over one of the same size.
  bool follows_reduction = false;
  // It is a map that spreads each row's reduction over that row again, as the
  // end of a softmax does, or a map over such a result.
  bool spreads_rows = false;
  // It is a convolution, whose channels lie side by side in memory,
  // or maps or reduces such a result.
  bool follows_image = false;
  // It combines temporaries that should not wait for yet more of them.
  bool frees_memory = false;
  // It reduces a constant, which no run should have to read for that.
  bool sums_weights = false;
};

std::vector<OpFacts> AnalyseDataflow(const FlatGraph& graph,
                                     const Target& target);

// Whether the op would change the operand in `slot` where it lies, given the
// chance.
bool Overwrites(const FlatOp& op, int slot);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_FUSION_DATAFLOW_H_
