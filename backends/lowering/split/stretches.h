// Groups the ops that are cut into stretches, each of which can be one loop.
//
// A stretch ends where a result is needed whole: a sum over the axis, or an
// operand of an op outside. It also ends at every ordering edge, since the
// slices of two ops in one loop take turns. A tensor that several stretches
// read is either kept whole, or computed again in each.

#ifndef SLUICE_BACKENDS_LOWERING_SPLIT_STRETCHES_H_
#define SLUICE_BACKENDS_LOWERING_SPLIT_STRETCHES_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/split/cuts.h"
#include "sluice/backends/lowering/split/tensors.h"

namespace sluice::lowering {

struct Stretch {
  std::vector<int32_t> ops;  // Ascending. One may be in other stretches too.
  // Those whose results it leaves behind whole, ascending. No other does.
  // Branches and loops are among them, so that none is in two stretches.
  std::vector<int32_t> sinks;
};

struct Stretches {
  std::vector<Stretch> all;
  // By value: whether it exists whole. Those of ops without a cut do.
  std::vector<bool> is_kept;
};

// Large tensors that are dear to compute are kept, unless `repeats_products`.
// Then only every so many are, so that no stretch redoes a whole network.
Stretches FindStretches(const Tensors& tensors, const std::vector<Cut>& cuts,
                        int64_t largest_whole, bool repeats_products);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SPLIT_STRETCHES_H_
