// Attention as one op, and as the ops that lowering is to recognise.

#include <cstdint>
#include <limits>
#include <vector>

#include "sluice/ops/ops.h"
#include "sluice/tests/conformance/rows.h"

namespace sluice::conformance {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

// Multiples of 1/8, up to 1.
Tensor Eighths(Rows& rows, const TensorType& type) {
  return rows.Small(type, 8) / 8;
}

// Sums of a few dozen terms near 1, or one rounding of them to 16 bits.
Tolerance AttentionTolerance(DType dtype) {
  return {.ulps = ByteSize(dtype) == 2 ? 1.0 : 32.0,
          .scale = 1,
          .either_zero = true};
}

void ExpectWithGradients(Rows& rows, const Tensor& y, const Tensors& operands) {
  const Tolerance tolerance = AttentionTolerance(y.dtype());
  rows.Expect(y, tolerance);
  const Tensor seed = Eighths(rows, y.type());
  for (const Tensor& gradient : Grad(Sum(y * seed), operands))
    rows.Expect(gradient, tolerance);
}

// Four heads over two, 6 queries and 11 keys.
Tensors GroupedOperands(Rows& rows, DType dtype) {
  return {Eighths(rows, {dtype, {2, 4, 6, 5}}),
          Eighths(rows, {dtype, {2, 2, 11, 5}}),
          Eighths(rows, {dtype, {2, 2, 11, 3}})};
}

void ExpectAttention(Rows& rows, DType dtype, const AttentionOptions& options) {
  const Tensors x = GroupedOperands(rows, dtype);
  ExpectWithGradients(rows, Attention(x[0], x[1], x[2], options), x);
}

// NaN from position `length` on.
Tensor CacheOf(Rows& rows, const Tensor& length, int64_t width) {
  const Tensor place = rows.builder().Iota({kI32, {40, 1}});
  const Tensor is_used = place < Reshape(length, {-1, 1, 1, 1});
  return Select(is_used, Eighths(rows, {kF32, {3, 1, 40, width}}),
                std::numeric_limits<double>::quiet_NaN());
}

// Of [2, 3, 9, 4] each. `finish` leads from the product to the weights.
void ExpectSpelled(Rows& rows, auto finish) {
  const TensorType type = {kF32, {2, 3, 9, 4}};
  const Tensors x = {Eighths(rows, type), Eighths(rows, type),
                     Eighths(rows, type)};
  const Tensor weights = finish(MatMul(x[0], SwapAxes(x[1], 2, 3)));
  ExpectWithGradients(rows, MatMul(weights, x[2]), x);
}

}  // namespace

void AttentionRows(Rows& rows) {
  for (const DType dtype : {kF32, kF64, kF16, kBF16})
    ExpectAttention(rows, dtype, {.causal = true});
  ExpectAttention(rows, kF32, {});
  ExpectAttention(rows, kF32, {.scale = -0.5, .softcap = 0.75, .window = 3});
  ExpectAttention(rows, kF32,
                  {.mask = rows.Small({kBool, {2, 1, 6, 11}}, 1),
                   .bias = Eighths(rows, {kF32, {4, 1, 11}})});
  // Whole queries see nothing.
  ExpectAttention(rows, kF32, {.mask = rows.Small({kBool, {4, 6, 1}}, 1)});

  const Tensor length = rows.Given(ArrayOf(kI32, {0, 35, 2}));
  for (const int64_t queries : {1, 5}) {
    const Tensors x = {Eighths(rows, {kF32, {3, 2, queries, 8}}),
                       CacheOf(rows, length, 8), CacheOf(rows, length, 8)};
    ExpectWithGradients(
        rows, Attention(x[0], x[1], x[2], {.causal = true, .length = length}),
        x);
  }
}

void SpelledAttentionRows(Rows& rows) {
  const Tensor place = rows.builder().Iota({kI64, {9, 1}});
  const Tensor is_past = rows.builder().Iota({kI64, {9}}) <= place;
  // The first queries of a text that is padded on the left see nothing.
  const Tensor is_word =
      Reshape(rows.Given(ArrayOf(kBool, {1, 1, 1, 1, 1, 1, 1, 0, 0,  //
                                         0, 0, 0, 1, 1, 1, 1, 1, 1})),
              {2, 1, 1, 9});
  const Tensor seen = is_past & is_word;
  constexpr double kLowest = std::numeric_limits<float>::lowest();

  ExpectSpelled(rows, [&](const Tensor& s) { return Softmax(s / 2); });
  ExpectSpelled(rows, [&](const Tensor& s) {
    return Softmax(s + Select(seen, 0.0, kLowest));
  });
  ExpectSpelled(rows, [&](const Tensor& s) {
    return Softmax(Select(seen, s, -1e20) * 0.5);
  });
  ExpectSpelled(rows, [&](const Tensor& s) {
    const Tensor capped = Tanh(s / 3) * 1.5;
    return Softmax(Select(Not(is_past), kNever, capped - Cast(place, kF32)));
  });
  ExpectSpelled(rows, [&](const Tensor& s) {
    const Tensor weights = Softmax(Select(seen, s, kNever));
    return Select(IsNan(weights), 0, weights);
  });
  ExpectSpelled(rows, [&](const Tensor& s) {
    return Softmax(SwapAxes(SwapAxes(s, 1, 2), 1, 2) / 2);
  });

  // With equal extents, only the values show which axis is which.
  const Tensor x = Eighths(rows, {kF32, {8, 8, 4}});
  const Tensor bias = Eighths(rows, {kF32, {8, 8, 8}});
  const std::vector<std::vector<int64_t>> orders = {
      {0, 1, 2}, {1, 0, 2}, {0, 2, 1}, {2, 0, 1}, {1, 2, 0}};
  for (const std::vector<int64_t>& there : orders) {
    for (const std::vector<int64_t>& back : orders) {
      const Tensor keys = SwapAxes(Eighths(rows, x.type()), 1, 2);
      const Tensor scores = Transpose(MatMul(x, keys), there) + bias;
      const Tensor weights = Softmax(scores, back[0] == 1 ? 2 : back[2]);
      rows.Expect(MatMul(Transpose(weights, back), x),
                  AttentionTolerance(kF32));
    }
  }
}

}  // namespace sluice::conformance
