// What the rows of the op table are written with.

#ifndef SLUICE_TESTS_CONFORMANCE_ROWS_H_
#define SLUICE_TESTS_CONFORMANCE_ROWS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "sluice/ir/array.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/tensor.h"
#include "sluice/tests/conformance/case.h"
#include "sluice/tests/conformance/dice.h"
#include "sluice/tests/reference/compare.h"
#include "sluice/tests/reference/number.h"

namespace sluice::conformance {

using reference::Number;
using reference::Tolerance;
using Tensors = std::vector<Tensor>;

// For rows whose zeros get their sign from the order of combining.
inline constexpr Tolerance kAnyOrder = {.either_zero = true};

// A rank-1 array of the values, cast to the dtype. Integers wrap.
Array ArrayOf(DType dtype, const std::vector<Number>& values);

class Rows {
 public:
  // Inputs, so that nothing can be folded.
  Tensor Given(const Array& array);
  // Whole numbers of at most this magnitude.
  Tensor Small(const TensorType& type, int64_t bound);
  // Integers from the dtype's whole range, and small floats.
  Tensor Noise(const TensorType& type);
  // As Small, but a constant.
  Tensor Weights(const TensorType& type, int64_t bound);

  Tensor Op(const Primitive& primitive, const Tensors& operands);
  Tensor Op(ScalarFunction function, const Tensors& operands);

  void Expect(const Tensor& result, const Tolerance& tolerance = {});
  void Row(const Primitive& primitive, const Tensors& operands,
           const Tolerance& tolerance = {}) {
    Expect(Op(primitive, operands), tolerance);
  }

  Builder& builder() { return builder_; }
  Dice& dice() { return dice_; }
  Case Finish(std::string name);

 private:
  Builder builder_;
  Dice dice_{1};
  std::vector<Array> inputs_;
  std::vector<Tolerance> tolerances_;
};

// scalar_rows.cc
void UnaryRows(Rows& rows);
void BinaryRows(Rows& rows);
void CastRows(Rows& rows);
void LiteralRows(Rows& rows);
// movement_rows.cc
void MovementRows(Rows& rows);
void LayoutRows(Rows& rows);
void IndexingRows(Rows& rows);
// combining_rows.cc
void ReductionRows(Rows& rows);
void LongReductionRows(Rows& rows);
void ScanRows(Rows& rows);
void SortRows(Rows& rows);
void MatMulRows(Rows& rows);
void ConvolutionRows(Rows& rows);
void PoolingRows(Rows& rows);
void NormalisationRows(Rows& rows);
// narrow_rows.cc
void NarrowFloatRows(Rows& rows);
void IntegerProductRows(Rows& rows);
void BlockRows(Rows& rows);
// attention_rows.cc
void AttentionRows(Rows& rows);
void SpelledAttentionRows(Rows& rows);

}  // namespace sluice::conformance

#endif  // SLUICE_TESTS_CONFORMANCE_ROWS_H_
