// Ops that move elements without changing them. Every row is exact.

#include <cstdint>
#include <vector>

#include "sluice/ops/primitives/primitives.h"
#include "sluice/tests/conformance/rows.h"

namespace sluice::conformance {
namespace {

using enum ScalarFunction;
using prim::Ints;

constexpr DType kOneOfEachSize[] = {kBool, kBF16, kF32, kI64};

// In range for an axis of 5, counting from either end, and far outside it.
Array WildIndices(DType dtype) {
  return ArrayOf(dtype, {0, 4, 2, 2, -1, -5, 5, -6, 0x1p32L + 1,
                         reference::Highest(dtype), reference::Lowest(dtype)});
}

}  // namespace

void MovementRows(Rows& rows) {
  for (DType dtype : kAllDTypes) {
    const Tensor x = rows.Noise({dtype, {5, 7}});
    rows.Row(prim::Transpose{{1, 0}}, {x});
    rows.Row(prim::Pad{{1, 0}, {0, 2}, {0, 1}}, {x, rows.Noise({dtype, {}})});
    rows.Row(prim::Iota{dtype, {2, 300}, 1}, {});
  }
  for (DType dtype : kOneOfEachSize) {
    auto noise = [&](const Shape& shape) { return rows.Noise({dtype, shape}); };
    const Tensor x = noise({3, 4, 9});
    const Tensor scalar = noise({});
    rows.Expect(x);
    rows.Row(prim::Assign{}, {x, noise({4, 1})});
    rows.Row(prim::Broadcast{{2, 3, 5, 17}}, {noise({3, 1, 17})});
    rows.Row(prim::Broadcast{{67}}, {scalar});
    rows.Row(prim::Reshape{{6, 1, 18}}, {x});
    rows.Row(prim::Reshape{{12, 9}},
             {rows.Op(prim::Transpose{{2, 0, 1}}, {x})});
    rows.Row(prim::Slice{{2, 1, 8}, {3, 2, 3}, {-1, 2, -3}}, {x});
    rows.Row(prim::Slice{{1, 2, 3}, {1, 1, 1}, {1, 1, 1}}, {x});
    rows.Row(prim::Concat{0}, {x, noise({0, 4, 9}), x});
    rows.Row(prim::Concat{2}, {noise({3, 4, 1}), x, noise({3, 4, 16})});
    rows.Row(prim::Pad{{1, 0, 3}, {2, 0, 1}, {0, 0, 0}}, {x, scalar});
  }
  const Tensor empty = rows.Noise({kF32, {3, 0}});
  const Tensor scalar = rows.Noise({kF32, {}});
  rows.Expect(rows.Op(kAdd, {empty, scalar}));
  rows.Expect(rows.Op(kMul, {scalar, scalar}));
  rows.Row(prim::Cast{kI8}, {empty});
  rows.Row(prim::Iota{kI32, {0, 4}, 1}, {});
  rows.Row(prim::Iota{kI32, {3, 1, 4}, 1}, {});
  rows.Row(prim::Broadcast{{2, 0}}, {scalar});
  rows.Row(prim::Reshape{{0, 7}}, {empty});
  rows.Row(prim::Reshape{{1, 1}}, {scalar});
  rows.Row(prim::Transpose{{1, 0}}, {empty});
  rows.Row(prim::Transpose{}, {scalar});
  rows.Row(prim::Slice{{1, 9}, {2, 0}, {1, 1}}, {empty});
  rows.Row(prim::Pad{{0, 1}, {1, 1}, {1, 1}}, {empty, scalar});
  rows.Row(prim::Pad{}, {scalar, rows.Noise({kF32, {}})});
  rows.Row(prim::Concat{1}, {empty, empty});

  Ints reversed;
  for (int64_t axis = 9; axis >= 0; --axis) reversed.push_back(axis);
  rows.Row(prim::Transpose{reversed}, {rows.Noise({kI16, Shape(10, 2)})});
  Tensors pieces;
  for (int i = 0; i < 40; ++i) pieces.push_back(rows.Noise({kU8, {2, i % 3}}));
  rows.Row(prim::Concat{1}, pieces);
}

// Sizes on either side of vector, warp and tile widths, and operands that are
// offset, strided, reversed, transposed or broadcast.
void LayoutRows(Rows& rows) {
  for (int64_t size :
       {1, 3, 4, 15, 16, 17, 63, 65, 255, 256, 257, 1023, 1025, 4099, 70001}) {
    const Tensor x = rows.Noise({kF32, {size}});
    rows.Expect(rows.Op(
        kAdd, {x, rows.Op(prim::Cast{kF32}, {rows.Noise({kI8, {size}})})}));
  }
  for (DType dtype : {kU8, kF16, kF32, kF64}) {
    auto noise = [&](const Shape& shape) { return rows.Noise({dtype, shape}); };
    const Tensor x = noise({33, 72});
    const Tensor wide = noise({34, 145});
    for (const Tensor& other : {
             noise({72}),
             noise({33, 1}),
             noise({}),
             rows.Op(prim::Transpose{{1, 0}}, {noise({72, 33})}),
             rows.Op(prim::Slice{{1, 1}, {33, 72}, {1, 1}}, {wide}),
             rows.Op(prim::Slice{{0, 0}, {33, 72}, {1, 2}}, {wide}),
             rows.Op(prim::Slice{{32, 71}, {33, 72}, {-1, -1}}, {x}),
         }) {
      rows.Expect(rows.Op(kSub, {x, other}));
    }
    rows.Row(prim::Transpose{{0, 2, 1}}, {noise({2, 65, 31})});
    rows.Row(prim::Transpose{{2, 0, 3, 1}}, {noise({3, 8, 5, 16})});
    rows.Expect(rows.Op(kMul, {noise({700, 3}), noise({3})}));
  }
  rows.Row(prim::Transpose{{1, 0}}, {rows.Noise({kF32, {257, 260}})});
}

void IndexingRows(Rows& rows) {
  for (DType dtype : kAllDTypes) {
    if (!IsInteger(dtype)) continue;
    const Tensor x = rows.Noise({kF32, {5}});
    const Tensor indices = rows.Given(WildIndices(dtype));
    rows.Row(prim::Gather{0}, {x, indices});
    rows.Row(prim::Scatter{0},
             {x, indices, rows.Noise({kF32, indices.shape()})});
    for (Number start :
         {Number{2}, reference::Lowest(dtype), reference::Highest(dtype)}) {
      const Tensor at = rows.Given(ArrayOf(dtype, {start}));
      rows.Row(prim::DynamicSlice{{0}, {2}}, {x, at});
      rows.Row(prim::DynamicUpdate{{0}}, {x, rows.Noise({kF32, {2}}), at});
    }
  }
  auto indices = [&](const Shape& shape) {
    return rows.Small({kI32, shape}, 8);
  };
  for (DType dtype : kOneOfEachSize) {
    auto noise = [&](const Shape& shape) { return rows.Noise({dtype, shape}); };
    const Tensor x = noise({4, 6, 19});
    const Tensor one = rows.Given(Array::Scalar(1));
    const Tensor three = rows.Given(Array::Scalar(int64_t{3}));
    rows.Row(prim::DynamicSlice{{2, 0}, {16, 2}}, {x, three, one});
    rows.Row(prim::DynamicUpdate{{1, 2}}, {x, noise({4, 2, 17}), three, one});
    rows.Row(prim::Gather{0}, {x, indices({9, 1, 1})});
    rows.Row(prim::Gather{1}, {x, indices({4, 3, 19})});
    rows.Row(prim::Gather{2}, {noise({1, 6, 7}), indices({3, 1, 33})});
    rows.Row(prim::Scatter{0}, {x, indices({9, 1, 1}), noise({9, 6, 19})});
    rows.Row(prim::Scatter{2}, {x, indices({3, 5, 40}), noise({3, 5, 40})});
  }
  for (DType dtype : kAllDTypes) {
    // Large enough that 16-bit floats round at every update.
    const Tensor x = rows.Noise({dtype, {3, 6}});
    const Tensor updates = rows.Small({dtype, {3, 12}}, 999);
    for (Combiner combiner :
         {Combiner::kSum, Combiner::kProduct, Combiner::kMin, Combiner::kMax}) {
      if (dtype == kBool && combiner < Combiner::kMin) continue;
      rows.Row(prim::Scatter{1, combiner}, {x, indices({3, 12}), updates},
               kAnyOrder);
    }
  }
  const Tensor x = rows.Noise({kF32, {3, 4}});
  const Tensor empty = rows.Noise({kF32, {3, 0}});
  rows.Row(prim::Gather{1}, {x, indices({3, 0})});
  rows.Row(prim::Gather{1}, {rows.Noise({kF32, {3, 1}}), indices({3, 4})});
  rows.Row(prim::Scatter{1}, {x, indices({3, 0}), empty});
  rows.Row(prim::Scatter{1}, {empty, indices({3, 4}), x});
  rows.Row(prim::DynamicSlice{{1}, {0}}, {x, indices({})});
  rows.Row(prim::DynamicSlice{{1}, {4}}, {x, indices({})});
  rows.Row(prim::DynamicSlice{}, {x});
  rows.Row(prim::DynamicUpdate{{1}}, {x, empty, indices({})});
  rows.Row(prim::Scatter{0, Combiner::kSum},
           {rows.Noise({kI32, {7}}), indices({5000}), indices({5000})});
}

}  // namespace sluice::conformance
