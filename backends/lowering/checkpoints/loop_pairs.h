// Finds the two halves of a differentiated Repeat by their structure: one loop
// fills stacks row by row, and others read them from the last row to the first.

#ifndef SLUICE_BACKENDS_LOWERING_CHECKPOINTS_LOOP_PAIRS_H_
#define SLUICE_BACKENDS_LOWERING_CHECKPOINTS_LOOP_PAIRS_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"

namespace sluice::lowering {

// A result that each pass of a Repeat delivers.
struct Carry {
  int32_t slot = 0;  // Of the operand that it starts as.
  ValueId input;     // Of the body. Invalid if the next pass does not see it.
  ValueId output;    // Of the body.
  ValueId result;

  bool operator==(const Carry&) const = default;
};

std::vector<Carry> CarriesOf(const FlatOp& loop);

// As much of a Repeat as some values of its body depend on, over all passes.
struct LoopPart {
  std::vector<Carry> carries;
  std::vector<int32_t> fixed;  // The slots of operands that no pass changes.
};

// Its first carries are `wanted`.
LoopPart PartFor(const FlatOp& loop, std::vector<Carry> wanted,
                 std::vector<ValueId> values = {});

struct LoopPair {
  int32_t forward = 0;
  std::vector<int32_t> backwards;  // Ascending. Only they read the stacks.
  int64_t count = 0;               // Of passes.
  std::vector<Carry> stacks;
  // By stack: what a pass puts into it, and that before it was reshaped.
  std::vector<ValueId> rows;
  std::vector<ValueId> saved;
  LoopPart state;  // What the rows depend on.
  // The ops that are ordered after the forward loop, and so after its repeats.
  std::vector<int32_t> gates;
};

// Those whose forward passes may run again within the backward loops. No op is
// in two of them.
std::vector<LoopPair> FindLoopPairs(const FlatGraph& graph);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_CHECKPOINTS_LOOP_PAIRS_H_
