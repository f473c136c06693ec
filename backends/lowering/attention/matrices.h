// Tensors seen as stacks of matrices, whatever the shape of their batch.
//
// Exporters and gradients reshape the batch, swap the last two axes, cast and
// repeat heads in many ways. None of that changes which matrices are meant.

#ifndef SLUICE_BACKENDS_LOWERING_ATTENTION_MATRICES_H_
#define SLUICE_BACKENDS_LOWERING_ATTENTION_MATRICES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/backends/lowering/attention/graph_index.h"
#include "sluice/backends/lowering/graph/graph_writer.h"

namespace sluice::lowering {

// All extents but the last two.
Shape BatchOf(const Shape& shape);

// What an op does to a stack of matrices, if it keeps their elements.
enum class Move : uint8_t { kNone, kKeeps, kTransposes };
Move MoveOf(const GraphIndex& index, const FlatOp& op);

// Axis i of a tensor is axis frame[i] of a stack of matrices. Empty if the
// tensor is that stack, in any shape of its batch.
using Frame = std::vector<int64_t>;
Frame Permuted(const Frame& frame, const std::vector<int64_t>& permutation);
Frame SwapOfLastAxes(int rank);

// A batch, as runs of axes that either step through a stack or repeat it.
struct BatchRun {
  int64_t extent = 1;
  bool repeats = false;

  bool operator==(const BatchRun&) const = default;
};

// Where an operand of a product comes from.
struct Matrices {
  ValueId value;
  bool transposed = false;
  double factor = 1;
  std::vector<BatchRun> runs;  // How they cover the batch of the product.
};

// The operand in `slot`, traced back through moves and repeats, and with
// `through_scales` through multiples.
Matrices TraceOperand(const GraphIndex& index, const FlatOp& product, int slot,
                      bool transposed, bool through_scales);

bool AreSame(const GraphIndex& index, const Matrices& a, const Matrices& b);

// Whether the elements of a row are likely to be adjacent in memory.
bool LiesByRows(const GraphIndex& index, const Matrices& matrices);

// The extents in which the matrices serve `batch` as the keys of an
// AttentionStep do, without being repeated. Nothing if there are none.
std::optional<Shape> SharedBatch(const Matrices& matrices, const Shape& batch);

// Adds the ops that give the matrices, without their factor, this dtype and
// batch: their SharedBatch, or the whole one.
ValueId AddMatrices(GraphWriter& writer, const Matrices& matrices, DType dtype,
                    const Shape& batch);

// These add an op only if it changes something.
ValueId AddCast(GraphWriter& writer, ValueId value, DType dtype);
ValueId AddReshape(GraphWriter& writer, ValueId value, const Shape& shape);
ValueId AddScaling(GraphWriter& writer, ValueId value, double factor);

ValueId AddTransposed(GraphWriter& writer, ValueId matrices);
ValueId AddLiteral(GraphWriter& writer, double value, DType dtype);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_ATTENTION_MATRICES_H_
