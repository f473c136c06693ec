// Writes the ops that compute one slice of an op.

#ifndef SLUICE_BACKENDS_LOWERING_SPLIT_SLICE_OP_H_
#define SLUICE_BACKENDS_LOWERING_SPLIT_SLICE_OP_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/lowering/split/dimensions.h"

namespace sluice::lowering {

// The dtype in which partial results are combined.
constexpr DType PartialType(DType dtype) {
  return IsFloat(dtype) ? RegisterType(dtype) : dtype;
}

struct OpSlice {
  const FlatGraph& graph;
  const FlatOp& op;
  const Dimension& dimension;
  Range positions;
  // What those reach of each operand. Invalid where that is nothing.
  std::vector<ValueId> operands;
  // Gives positions.begin as an i64, which may differ from pass to pass.
  absl::FunctionRef<ValueId()> begin;
  Additions& additions;
};

// Returns what the positions reach of each result, or its partial result.
std::vector<ValueId> WriteSlice(GraphWriter& writer, OpSlice slice);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SPLIT_SLICE_OP_H_
