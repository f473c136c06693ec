// Builds a FusedStep from scalar operations, and brings it to the normal form
// that fused_step.h promises.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_EXPRESSION_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_EXPRESSION_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/select/buffer_table.h"

namespace sluice::lowering {

// A set of axes, one bit each.
using AxisSet = uint64_t;

constexpr AxisSet Axis(int64_t axis) { return AxisSet{1} << axis; }

// One scalar of an expression.
struct Term {
  int32_t instruction = Instruction::kNone;
  DType dtype = kF32;  // Before widening.
};

class Expression {
 public:
  // Any of the axes may be the reduced ones, and any extent may be 1. Only
  // reduced extents may be 0.
  Expression(const BufferTable& buffers, Shape extents, AxisSet reduced = 0);

  const Shape& extents() const { return step_.extents; }
  absl::Span<const Operand> loads() const { return step_.loads; }

  // `view` must broadcast to the extents. A constant of one element becomes a
  // literal. `offset` is an i64, in elements.
  Term Load(const View& view, Term offset = {});
  Term Literal(DType dtype, uint64_t register_bits);
  Term Integer(int64_t value);
  Term Coordinate(int axis);
  Term Apply(ScalarFunction function, absl::Span<const Term> arguments);
  Term Cast(Term term, DType dtype);
  Term Reduce(Combiner combiner, Term term);
  // The sum of the products, rounded to their dtype only at the end.
  Term Dot(Term a, Term b);

  // An integer of any dtype as an i64, saturating.
  Term ToIndex(Term term);
  // An i64 limited to [0, highest], times `stride`, plus `sum` if there is one.
  Term AddOffset(Term sum, Term index, int64_t highest, int64_t stride);

  // The first `rank` axes from outermost to innermost in a load that spans them
  // all.
  std::optional<std::vector<int64_t>> LoadOrder(int rank) const;

  // Stores a further result, where nothing is reduced. `store` has the strides
  // of the one that Finish will get.
  void AddStore(Term result, const View& store);

  // `store` has the first axes of the expression; the others must be reduced.
  FusedStep Finish(Term result, const View& store, Term store_offset = {}) &&;
  // As the bias of an attention step, whose axes stay as they are.
  FusedStep FinishUnstored(Term result) &&;

 private:
  int32_t Append(const Instruction& instruction);
  // As products, which are many times faster, if the exponent allows.
  std::optional<Term> SmallPower(Term base, Term exponent);
  const Operand* LargestLoad() const;
  void RemoveUnusedCode();
  void NormaliseAxes();

  const BufferTable* buffers_;
  AxisSet reduced_;
  FusedStep step_;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_EXPRESSION_H_
