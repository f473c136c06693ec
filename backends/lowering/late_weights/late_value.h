// A late constant behind any casts and views, and the ops that fetch it, whole
// or in part.

#ifndef SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_LATE_VALUE_H_
#define SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_LATE_VALUE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/ir/array.h"

namespace sluice::lowering {

// It belongs to no graph, so a body can fetch what its caller was given.
struct LateValue {
  struct Stage {
    const FlatOp* op = nullptr;  // A Cast, Transpose, Reshape or Slice.
    Shape shape;                 // Of its operand.
  };

  // The result of `op` on this value, if `op` can be a stage.
  std::optional<LateValue> Through(const FlatOp& op,
                                   const Shape& operand_shape) const;

  Array constant;
  std::vector<Stage> stages;
};

// Some positions along an axis, all in range.
struct Positions {
  int64_t axis = 0;
  int64_t count = 0;
  // Either a list of i64, or else adjacent ones from `offset` on. A run-time
  // `start`, an i64 of rank 0, is added to that.
  ValueId list;
  ValueId start;
  int64_t offset = 0;
};

// Adds the ops that fetch one value for one reader.
class FetchWriter {
 public:
  FetchWriter(GraphWriter& writer, const LateValue& value)
      : writer_(writer), value_(value) {}

  ValueId Whole() { return Whole(std::ssize(value_.stages)); }

  // Whether positions along this axis are whole slices of the constant.
  bool HasParts(int64_t axis) const {
    return HasParts(std::ssize(value_.stages), axis);
  }
  ValueId Part(const Positions& positions) {
    return Part(std::ssize(value_.stages), positions);
  }

  // The result of the Fetch or FetchRows, once one of the above has added it.
  ValueId copy() const { return copy_; }
  // How many separate stretches of the constant that reads.
  int64_t pieces() const { return pieces_; }

 private:
  // The same for what the first `depth` stages give.
  ValueId Whole(int64_t depth);
  bool HasParts(int64_t depth, int64_t axis) const;
  ValueId Part(int64_t depth, Positions positions);

  ValueId FetchPart(const Positions& positions);
  Positions BeforeSlice(Positions positions, int64_t start, int64_t step);
  ValueId Start(const Positions& positions);

  GraphWriter& writer_;
  const LateValue& value_;
  ValueId copy_;
  int64_t pieces_ = 1;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_LATE_VALUE_H_
