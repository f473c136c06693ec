// Ops that combine many elements into each of their results.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "sluice/ops/nn.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/tests/conformance/rows.h"

namespace sluice::conformance {
namespace {

using prim::Ints;

std::vector<Combiner> CombinersOf(DType dtype) {
  if (dtype == kBool) return {Combiner::kMin, Combiner::kMax};
  return {Combiner::kSum, Combiner::kProduct, Combiner::kMin, Combiner::kMax};
}

// Data whose combination is the same in every order, and depends on much of it:
// factors are odd or powers of two, and bools are nearly all alike.
Tensor DataFor(Rows& rows, Combiner combiner, const TensorType& type) {
  if (type.dtype != kBool && combiner != Combiner::kProduct)
    return rows.Noise(type);
  std::vector<Number> values(type.element_count());
  for (Number& value : values) {
    Dice& dice = rows.dice();
    if (type.dtype == kBool) {
      value = dice.OneIn(20) == (combiner == Combiner::kMax);
    } else if (IsFloat(type.dtype)) {
      value = dice.Among<Number>({1, -1, 1, -1, 2, 0.5});
    } else {
      value = 2 * dice.Between(-9, 9) + 1;
    }
  }
  return rows.Given(*ArrayOf(type.dtype, values).Reshape(type.shape));
}

// Rows with a NaN first, a NaN last, one infinity and both.
Tensor NonFinite(Rows& rows, DType dtype) {
  std::vector<Number> values(size_t{4} * 37, -1);
  values[0] = values[73] = std::numeric_limits<Number>::quiet_NaN();
  values[90] = values[120] = reference::Highest(dtype);
  values[140] = reference::Lowest(dtype);
  return rows.Given(*ArrayOf(dtype, values).Reshape({4, 37}));
}

Tensor Transposed(Rows& rows, const Tensor& x, const Ints& permutation) {
  return rows.Op(prim::Transpose{permutation}, {x});
}

// Adds a bias, a residual and a ReLU, as the bits of `parts` say.
void ExpectEpilogue(Rows& rows, Tensor y, const Shape& bias, int parts) {
  if (parts & 1) y = y + rows.Weights({y.dtype(), bias}, 9);
  if (parts & 2) y = rows.Small(y.type(), 9) + y;
  if (parts & 4) y = rows.Op(ScalarFunction::kRelu, {y});
  rows.Expect(y, kAnyOrder);
}

}  // namespace

void ReductionRows(Rows& rows) {
  for (DType dtype : kAllDTypes) {
    for (Combiner combiner : CombinersOf(dtype)) {
      rows.Row(prim::Reduce{combiner, {1}},
               {DataFor(rows, combiner, {dtype, {5, 37}})}, kAnyOrder);
    }
  }
  for (DType dtype : {kBool, kI8, kU64, kF16, kF32}) {
    for (Combiner combiner : CombinersOf(dtype)) {
      rows.Row(prim::Reduce{combiner, {0}},
               {DataFor(rows, combiner, {dtype, {21, 19}})}, kAnyOrder);
      rows.Row(prim::Reduce{combiner, {1}}, {rows.Noise({dtype, {2, 0}})});
    }
  }
  const Tensor x = rows.Noise({kF32, {3, 4, 5}});
  for (const Ints& axes :
       {Ints{}, {0}, {1}, {2}, {0, 1}, {2, 0}, {1, 2}, {0, 1, 2}}) {
    rows.Row(prim::Reduce{Combiner::kSum, axes, axes.size() == 2}, {x},
             kAnyOrder);
  }
  for (const Tensor& view :
       {Transposed(rows, x, {2, 0, 1}),
        rows.Op(prim::Slice{{2, 3, 0}, {3, 4, 3}, {-1, -1, 2}}, {x}),
        rows.Op(prim::Broadcast{{2, 6, 3}}, {rows.Noise({kF32, {2, 1, 3}})}),
        rows.Op(prim::Broadcast{{2, 6}}, {rows.Noise({kF32, {}})}),
        rows.Noise({kF32, {4, 1}}), rows.Noise({kF32, {0, 3}})}) {
    rows.Row(prim::Reduce{Combiner::kSum, {1}}, {view}, kAnyOrder);
  }
  for (DType dtype : {kBF16, kF32, kF64}) {
    const Tensor wild = NonFinite(rows, dtype);
    for (Combiner combiner : {Combiner::kSum, Combiner::kMin, Combiner::kMax}) {
      rows.Row(prim::Reduce{combiner, {1}}, {wild});
      rows.Row(prim::Reduce{combiner, {0}}, {wild});
    }
  }
}

void LongReductionRows(Rows& rows) {
  const std::pair<Shape, Ints> shapes[] = {
      {{70001}, {0}},      {{3, 4099}, {1}},       {{4099, 3}, {0}},
      {{1025, 2}, {1}},    {{2, 1025}, {0}},       {{9, 32}, {1}},
      {{9, 257}, {1}},     {{2, 1024}, {1}},       {{260, 257}, {0}},
      {{3, 130, 17}, {1}}, {{17, 3, 130}, {0, 2}},
  };
  for (const auto& [shape, axes] : shapes) {
    const Tensor x = rows.Noise({kF32, shape});
    rows.Row(prim::Reduce{Combiner::kSum, axes}, {x}, kAnyOrder);
    if (x.type().element_count() > 20000) continue;
    rows.Row(prim::Reduce{Combiner::kMax, axes}, {rows.Noise({kI64, shape})});
  }
  // Only a sum kept in f32 gets this far.
  for (DType dtype : {kF16, kBF16}) {
    const Tensor x = rows.Given(rows.dice().Integers({dtype, {9001, 2}}, 1, 3));
    rows.Row(prim::Reduce{Combiner::kSum, {0}}, {x});
    rows.Row(prim::Reduce{Combiner::kSum, {0, 1}}, {x});
  }
}

void ScanRows(Rows& rows) {
  for (DType dtype : kAllDTypes) {
    for (Combiner combiner : CombinersOf(dtype)) {
      rows.Row(prim::Scan{combiner, 1, rows.dice().OneIn(2)},
               {DataFor(rows, combiner, {dtype, {3, 35}})}, kAnyOrder);
    }
  }
  for (const Shape& shape : {Shape{1, 9001, 1},
                             {2, 7, 33},
                             {1, 1025, 3},
                             {300, 2, 1},
                             {2, 1, 2},
                             {2, 0, 2}}) {
    const Tensor x = rows.Noise({kF32, shape});
    rows.Row(prim::Scan{Combiner::kSum, 1, false}, {x}, kAnyOrder);
    rows.Row(prim::Scan{Combiner::kSum, 1, true}, {x}, kAnyOrder);
  }
  const Tensor wild = NonFinite(rows, kF32);
  rows.Row(prim::Scan{Combiner::kMax, 1}, {wild});
  rows.Row(prim::Scan{Combiner::kMin, 0}, {Transposed(rows, wild, {1, 0})});
}

void SortRows(Rows& rows) {
  for (DType dtype : kAllDTypes) {
    const Tensor x = rows.Noise({dtype, {2, 70}});
    rows.Row(prim::ArgSort{1, 70, false}, {x});
    rows.Row(prim::ArgSort{1, 3, true}, {x});
  }
  for (DType dtype : {kF16, kF32, kF64}) {
    const Tensor wild = NonFinite(rows, dtype);
    const Tensor zeros = rows.Given(ArrayOf(dtype, {0.0, -0.0, 1, 0.0, -0.0}));
    for (const bool descending : {false, true}) {
      for (const int64_t count : {1, 37})
        rows.Row(prim::ArgSort{1, count, descending}, {wild});
      rows.Row(prim::ArgSort{0, 5, descending}, {zeros});
    }
  }
  // Few values, so that most are tied.
  const Tensor tied = rows.Small({kF32, {2100}}, 40);
  for (const int64_t count : {0, 1, 2, 50, 1100, 2100})
    rows.Row(prim::ArgSort{0, count, count % 4 == 0}, {tied});
  const Tensor cube = rows.Noise({kF32, {5, 1, 3}});
  rows.Row(prim::ArgSort{0, 4}, {cube});
  rows.Row(prim::ArgSort{1, 1}, {cube});
  rows.Row(prim::ArgSort{0, 2}, {rows.Noise({kF32, {2, 0}})});
  // Every element beats all before it, and then the first ones are NaN.
  std::vector<Number> values(200);
  std::iota(values.begin(), values.end(), 0);
  rows.Row(prim::ArgSort{0, 3, true}, {rows.Given(ArrayOf(kF32, values))});
  std::fill_n(values.begin(), 40, std::numeric_limits<Number>::quiet_NaN());
  rows.Row(prim::ArgSort{0, 3, false}, {rows.Given(ArrayOf(kF32, values))});
}

void MatMulRows(Rows& rows) {
  auto product = [&](const Tensor& a, const Tensor& b) {
    rows.Row(prim::MatMul{}, {a, b}, kAnyOrder);
  };
  for (DType dtype : kAllDTypes) {
    if (dtype == kBool) continue;
    const Tensor a = rows.Noise({dtype, {5, 37}});
    product(a, rows.Small({dtype, {37, 9}}, 20));
  }
  const std::pair<Shape, Shape> shapes[] = {
      {{1, 1}, {1, 1}},
      {{1, 70}, {70, 1}},
      {{1, 33}, {33, 65}},
      {{65, 33}, {33, 1}},
      {{7, 1}, {1, 9}},
      {{3, 0}, {0, 4}},
      {{0, 3}, {3, 4}},
      {{65, 48}, {48, 67}},
      {{3, 4, 5}, {3, 5, 6}},
      {{3, 4, 5}, {5, 6}},
      {{4, 5}, {3, 5, 6}},
      {{2, 1, 4, 5}, {3, 5, 6}},
      {{1, 1, 4, 8}, {1, 1, 8, 8}},
      {{2, 3, 1, 8}, {2, 3, 8, 2}},
  };
  for (const auto& [left, right] : shapes) {
    const Tensor a = rows.Noise({kF32, left});
    product(a, rows.Noise({kF32, right}));
    if (a.type().element_count() < 3000) {
      product(a, rows.Weights({kF32, right}, 100));
    }
  }
  // These need more digits than TF32 has.
  const Tensor precise = rows.Small({kF32, {16, 16}}, 1 << 17);
  product(precise, rows.Small({kF32, {16, 16}}, 3));

  for (DType dtype : {kF16, kBF16, kF32, kF64}) {
    // Sums stay exact in bf16, so it cannot matter when they are rounded.
    auto small = [&](const Shape& shape) {
      return rows.Small({dtype, shape}, 3);
    };
    const Tensor a = small({2, 6, 8});
    const Tensor b = small({8, 16});
    const Tensor wide = small({9, 35});
    product(Transposed(rows, small({8, 2, 6}), {1, 2, 0}), b);
    product(a, Transposed(rows, rows.Weights({dtype, {16, 8}}, 3), {1, 0}));
    product(a, rows.Op(prim::Slice{{1, 1}, {8, 16}, {1, 1}}, {wide}));
    product(a, rows.Op(prim::Slice{{7, 0}, {8, 16}, {-1, 2}}, {wide}));
    product(rows.Op(prim::Broadcast{{6, 8}}, {small({8})}), b);
    for (int parts = 1; parts < 8; ++parts) {
      const Tensor weights =
          parts % 3 == 0 ? small({8, 16}) : rows.Weights({dtype, {8, 16}}, 3);
      ExpectEpilogue(rows, rows.Op(prim::MatMul{}, {a, weights}), {16}, parts);
    }
    ExpectEpilogue(rows, rows.Op(prim::MatMul{}, {small({16, 8}), b}), {16, 1},
                   1);
  }
  // ReLU turns NaN into 0, in an epilogue too.
  ExpectEpilogue(rows,
                 rows.Op(prim::MatMul{}, {NonFinite(rows, kF32),
                                          rows.Weights({kF32, {37, 8}}, 3)}),
                 {8}, 4);
}

void ConvolutionRows(Rows& rows) {
  struct Geometry {
    Shape input;
    Shape weights;
    prim::Conv conv;
  };
  const prim::Sliding plain = {{1, 1}, {0, 0}, {0, 0}, {1, 1}};
  const prim::Sliding same = {{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const Geometry geometries[] = {
      {{1, 3, 7, 8}, {5, 3, 3, 3}, {same}},
      {{2, 4, 9, 8}, {6, 2, 3, 2}, {{{2, 1}, {1, 0}, {2, 1}, {1, 3}}, 2}},
      {{1, 17, 5, 5}, {17, 1, 3, 3}, {same, 17}},
      {{1, 2, 5, 5}, {6, 1, 2, 2}, {plain, 2}},
      {{2, 16, 3, 4}, {33, 16, 1, 1}, {plain}},
      {{1, 8, 5, 5}, {8, 8, 1, 1}, {{{2, 2}, {0, 0}, {0, 0}, {1, 1}}}},
      {{1, 1, 3, 3}, {1, 1, 3, 3}, {plain}},
      {{1, 2, 2, 2}, {2, 2, 2, 2}, {{{3, 1}, {4, 3}, {3, 4}, {1, 1}}}},
      {{2, 3, 20}, {4, 3, 5}, {{{3}, {2}, {0}, {2}}}},
      {{1, 2, 4, 5, 3},
       {3, 2, 2, 3, 1},
       {{{1, 2, 1}, {1, 1, 0}, {0, 1, 0}, {2, 1, 1}}}},
      {{1, 40, 3, 13}, {40, 4, 3, 3}, {same, 10}},
      {{2, 11, 3, 9}, {33, 1, 3, 3}, {same, 11}},
      {{1, 15, 4, 4}, {40, 3, 1, 1}, {plain, 5}},
      {{1, 5, 4, 3, 4},
       {5, 1, 3, 2, 3},
       {{{2, 1, 1}, {1, 1, 2}, {2, 0, 1}, {1, 2, 1}}, 5}},
      {{0, 2, 4, 4}, {3, 2, 3, 3}, {same}},
      {{1, 0, 4, 4}, {3, 0, 3, 3}, {same}},
      {{1, 2, 0, 4}, {3, 2, 2, 3}, {same}},
  };
  for (const auto& [input, weights, conv] : geometries) {
    const Tensor x = rows.Small({kF32, input}, 9);
    rows.Row(conv, {x, rows.Small({kF32, weights}, 9)}, kAnyOrder);
    rows.Row(conv, {x, rows.Weights({kF32, weights}, 9)}, kAnyOrder);
  }
  for (DType dtype : {kI8, kU32, kI64, kF16, kBF16, kF32, kF64}) {
    const auto& [input, weights, conv] = geometries[1];
    const Tensor x = rows.Small({dtype, input}, IsFloat(dtype) ? 3 : 100);
    for (int parts : {0, 1, 6, 7}) {
      if (parts > 0 && !IsFloat(dtype)) continue;
      ExpectEpilogue(rows,
                     rows.Op(conv, {x, rows.Weights({dtype, weights}, 3)}),
                     {6, 1, 1}, parts);
    }
  }
  // A NaN reaches the results whose windows hold it, through a Relu too, and no
  // others.
  for (const DType dtype : {kF16, kF32}) {
    Array image = rows.dice().Integers({kF32, {1, 4, 5, 5}}, -3, 3);
    image.mutable_values<float>()[31] = std::numeric_limits<float>::quiet_NaN();
    const Tensor x = rows.Given(image.Cast(dtype).value());
    for (const int64_t groups : {1, 2}) {
      const Tensor weights = rows.Weights({dtype, {8, 4 / groups, 3, 3}}, 2);
      rows.Expect(Relu(rows.Op(prim::Conv{same, groups}, {x, weights})),
                  kAnyOrder);
    }
  }
  // A chain, whose middle stays in the library's layout.
  Tensor y =
      Transposed(rows, rows.Small({kF32, {1, 6, 6, 4}}, 3), {0, 3, 1, 2});
  for (int layer = 0; layer < 2; ++layer) {
    y = y +
        rows.Op(prim::Conv{same}, {y, rows.Weights({kF32, {4, 4, 3, 3}}, 2)});
  }
  rows.Row(prim::Pool{Combiner::kMax, {2, 2}, plain}, {y}, kAnyOrder);
}

void PoolingRows(Rows& rows) {
  const prim::Sliding halving = {{2, 2}, {1, 1}, {1, 1}, {1, 1}};
  for (DType dtype : {kBool, kI8, kU32, kI64, kF16, kBF16, kF32, kF64}) {
    for (Combiner combiner : CombinersOf(dtype)) {
      rows.Row(prim::Pool{combiner, {3, 3}, halving},
               {DataFor(rows, combiner, {dtype, {2, 3, 7, 8}})}, kAnyOrder);
    }
  }
  const std::pair<Shape, prim::Pool> geometries[] = {
      {{2, 17, 30}, {Combiner::kMax, {4}, {{3}, {0}, {2}, {2}}}},
      {{1, 2, 4, 5, 6},
       {Combiner::kSum,
        {2, 3, 2},
        {{1, 2, 3}, {1, 0, 0}, {0, 1, 1}, {2, 1, 1}}}},
      {{1, 5, 7, 7},
       {Combiner::kSum, {7, 7}, {{1, 1}, {0, 0}, {0, 0}, {1, 1}}}},
      {{1, 2, 20, 20}, {Combiner::kMin, {13, 13}, halving}},
      // Some windows hold nothing but padding.
      {{1, 2, 3}, {Combiner::kMax, {2}, {{1}, {3}, {3}, {1}}}},
      {{1, 2, 3, 3}, {Combiner::kMin, {1, 1}, halving}},
      {{1, 2, 0, 3}, {Combiner::kMax, {2, 2}, halving}},
  };
  for (const auto& [shape, pool] : geometries) {
    rows.Row(pool, {rows.Noise({kF32, shape})}, kAnyOrder);
  }
  // Planes and channels-last images, with lines longer than a vector, in bands.
  for (const Tensor& x :
       {rows.Small({kF32, {1, 2, 70, 67}}, 99),
        Transposed(rows, rows.Small({kF32, {2, 6, 7, 19}}, 99),
                   {0, 3, 1, 2})}) {
    rows.Row(prim::Pool{Combiner::kMax, {3, 3}, halving}, {x}, kAnyOrder);
    rows.Row(
        prim::Pool{Combiner::kSum, {2, 3}, {{1, 1}, {4, 0}, {3, 2}, {2, 2}}},
        {x}, kAnyOrder);
  }
  rows.Row(prim::Pool{Combiner::kMax, {3, 3}, halving},
           {rows.Op(prim::Reshape{{1, 1, 4, 37}}, {NonFinite(rows, kF32)})});
}

void NormalisationRows(Rows& rows) {
  auto add_rows = [&](DType dtype, const Shape& shape, int axis) {
    // Both chain a few approximate ops onto a sum, whose rounding errors add up
    // as a random walk. In 16 bits only the roundings between ops count.
    const double ulps = ByteSize(dtype) == 2
                            ? 3
                            : 8 + std::sqrt(static_cast<double>(shape[axis]));
    const Tensor x = rows.Small({dtype, shape}, 40) / 8;
    rows.Expect(Softmax(x, axis), {.ulps = ulps});
    if (axis + 1 < shape.size()) return;
    const TensorType row = {dtype, {shape[axis]}};
    const Tensor scale = rows.Weights(row, 2);
    rows.Expect(LayerNorm(x, {scale, rows.Weights(row, 2)}),
                {.ulps = ulps, .scale = 2, .either_zero = true});
  };
  for (DType dtype : {kF16, kBF16, kF64}) add_rows(dtype, {5, 100}, 1);
  for (int64_t length : {1, 3, 32, 33, 384, 1025})
    add_rows(kF32, {5, length}, 1);
  add_rows(kF32, {300, 7}, 1);
  add_rows(kF32, {1, 9001}, 1);
  add_rows(kF32, {2, 37, 19}, 1);
  rows.Expect(Softmax(NonFinite(rows, kF32), 1));
}

}  // namespace sluice::conformance
