// Chooses the dimension along which each op is to be cut.
//
// A cut starts from an axis of a large temporary, and spreads to the ops that
// make and read it, and on through their large tensors for as far as the axis
// passes. Of the axes, the one is taken that leaves the fewest bytes whole, and
// among near equals the one whose slices repeat the least work.

#ifndef SLUICE_BACKENDS_LOWERING_SPLIT_CUTS_H_
#define SLUICE_BACKENDS_LOWERING_SPLIT_CUTS_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/split/dimensions.h"
#include "sluice/backends/lowering/split/tensors.h"

namespace sluice::lowering {

struct Cut {
  static constexpr int32_t kNone = -1;

  int32_t region = kNone;  // The same for the ops that one cut has reached.
  Dimension dimension;
  // Slices advance through the dimensions of a region in these proportions.
  int64_t rate = 0;

  bool exists() const { return region != kNone; }
};

// By op. Temporaries of more than `largest_whole` bytes are large. A loop that
// the host may stop is not cut where its op `is_lasting`.
std::vector<Cut> FindCuts(const Tensors& tensors, int64_t largest_whole,
                          const std::vector<bool>& is_lasting);

// Whether the op `reader` can take the operand in `slot` slice by slice, as its
// maker gives it.
bool FlowsInSlices(const Tensors& tensors, const std::vector<Cut>& cuts,
                   int32_t reader, int slot);

// What the op that makes `value` gives of it.
const Reach& ReachOf(const Tensors& tensors, const Cut& maker, ValueId value);

// The bytes that the op touches once more for each further slice.
double RepeatedBytes(const FlatGraph& graph, const FlatOp& op,
                     const Dimension& dimension);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SPLIT_CUTS_H_
