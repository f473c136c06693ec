// Writes a stretch as loops over its slices.

#ifndef SLUICE_BACKENDS_LOWERING_SPLIT_LOOP_WRITER_H_
#define SLUICE_BACKENDS_LOWERING_SPLIT_LOOP_WRITER_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/lowering/split/slicing.h"
#include "sluice/backends/lowering/split/stretches.h"
#include "sluice/backends/lowering/split/tensors.h"

namespace sluice::lowering {

struct LoopPlan {
  const Tensors& tensors;
  const std::vector<Cut>& cuts;
  const Stretches& stretches;
  const Stretch& stretch;
  const Slicing& slicing;
  int64_t width;
  // Whether nothing after the stretch needs a value, or a view of it.
  absl::FunctionRef<bool(ValueId)> dies;
};

// The kept results of the stretch that can overwrite a dying operand slice by
// slice, each with that operand.
std::vector<std::pair<ValueId, ValueId>> FindOverwrites(const LoopPlan& plan);

// An uncut Add of `sum` to an input, which is all that reads it. The loop can
// then start from that input, so that nested loops share one running sum.
const FlatOp* SoleAddition(const LoopPlan& plan, ValueId sum);

// Adds one loop for each run of passes, and replaces the results that the
// stretch keeps. `finish` may change each body.
void WriteLoops(const LoopPlan& plan, GraphWriter& writer, Additions& additions,
                absl::FunctionRef<FlatGraph(FlatGraph)> finish);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SPLIT_LOOP_WRITER_H_
