// Finds the values of a flat graph that are only wider forms of narrow ones.

#ifndef SLUICE_BACKENDS_LOWERING_NARROW_WIDENING_H_
#define SLUICE_BACKENDS_LOWERING_NARROW_WIDENING_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"

namespace sluice::lowering {

// A Dequantize or a Cast that loses nothing, and the ops that rearrange its
// result.
struct Widening {
  bool is_cast() const { return op->As<prim::Cast>() != nullptr; }

  // Applies the later ops to `x`.
  ValueId Rearrange(GraphWriter& writer, ValueId x) const;
  // Writes all the ops again, on these operands.
  ValueId Write(GraphWriter& writer, absl::Span<const ValueId> operands) const;

  const FlatOp* op = nullptr;
  std::vector<const FlatOp*> later;  // After a Dequantize, they may cast too.
};

class Widenings {
 public:
  explicit Widenings(const FlatGraph& graph);

  // Nothing if an ordering edge holds one of the ops in its place.
  std::optional<Widening> Behind(ValueId value) const;

  // Whether it casts another op's f16 or bf16 to f32, and is free to move.
  bool WidensComputedHalves(const FlatOp& op) const;

 private:
  // Follows the ops that rearrange, and adds them to `passed`, the last first.
  ValueId SkipViews(ValueId value, std::vector<const FlatOp*>& passed) const;
  const FlatOp* MovableMaker(ValueId value) const;

  const FlatGraph& graph_;
  std::vector<int32_t> makers_;
  std::vector<bool> is_awaited_;  // By op.
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_NARROW_WIDENING_H_
