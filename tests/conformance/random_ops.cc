// One function for each family of ops. Each picks its operands, makes them
// small enough for the result to be exact, and may work in place.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "sluice/ops/primitives/primitives.h"
#include "sluice/ops/scopes.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/random_values.h"

namespace sluice::conformance {
namespace {

using enum ScalarFunction;
using prim::Ints;

// The bound of a float, and something harmless for any other dtype.
int64_t Bound(const Value* x) { return IsFloat(x->dtype()) ? x->bound : 1; }

Value* Hide(Value* x) {
  x->hidden = true;
  return x;
}

bool InPlace(Values& v, const Value* x) {
  return x->writable && v.dice().OneIn(x->lasting ? 2 : 4);
}

Value* Numeric(Values& v, Value* x) {
  return x->dtype() == kBool ? v.Cast(x, v.dice().Among({kI32, kF32})) : x;
}

Value* WithAnAxis(Values& v) {
  Value* x = v.Pick();
  if (!x->shape().empty()) return x;
  return v.Apply(prim::Broadcast{{3}}, {x}, x->bound);
}

int64_t AxisOf(Values& v, const Value* x) {
  return v.dice().Between(0, x->type().rank() - 1);
}

// A shape that broadcasts to `shape`.
Shape Narrower(Values& v, Shape shape, bool same_rank = false) {
  if (v.dice().OneIn(2)) return shape;
  for (int64_t& extent : shape) extent = v.dice().OneIn(2) ? 1 : extent;
  if (!same_rank) {
    shape.erase(shape.begin(),
                shape.begin() + v.dice().Between(0, std::ssize(shape)));
  }
  return shape;
}

Value* Partner(Values& v, const Value* x) {
  return v.Like({x->dtype(), Narrower(v, x->shape())});
}

// Mostly inside an axis of this extent, counting from either end.
Value* Indices(Values& v, const Shape& shape, int64_t extent) {
  const DType dtype = v.dice().Among({kI32, kI32, kI64, kI64, kI8, kU8, kU64});
  Value* indices = v.Like({dtype, shape});
  if (v.dice().OneIn(6)) return indices;
  return v.Apply(kRem, {indices, v.Literal(dtype, extent + 1)}, 1);
}

// `function` must take any whole numbers to whole numbers.
Value* Binary(Values& v, ScalarFunction function, Value* a, Value* b) {
  const bool in_place = InPlace(v, a) && !InfoOf(function).returns_bool &&
                        *BroadcastShapes(a->shape(), b->shape()) == a->shape();
  const int64_t limit = ExactLimit(a->dtype());
  const int64_t room =
      function == kMul ? static_cast<int64_t>(std::sqrt(limit)) : limit / 2;
  a = v.Tame(a, room, in_place);
  b = v.Tame(b, room);
  return v.Apply(function, {a, b},
                 function == kMul ? Bound(a) * Bound(b) : Bound(a) + Bound(b),
                 in_place);
}

void Arithmetic(Values& v) {
  Value* a = v.Pick();
  Value* b = Partner(v, a);
  if (v.dice().OneIn(4)) std::swap(a, b);
  ScalarFunction function = v.dice().Among({kXor, kXor, kAnd, kOr, kMin, kMax});
  if (IsInteger(a->dtype()) && v.dice().OneIn(5)) {
    function = v.dice().Among({kDiv, kRem, kPow, kShiftLeft, kShiftRight});
    b = v.Apply(kAnd, {b, v.Literal(b->dtype(), 7)}, 1);
  } else if (IsFloat(a->dtype()) ||
             (a->dtype() != kBool && !v.dice().OneIn(4))) {
    function =
        v.dice().Among({kAdd, kAdd, kAdd, kSub, kSub, kMul, kMul, kMin, kMax});
  }
  Binary(v, function, a, b);
}

void Unary(Values& v) {
  Value* x = v.Pick();
  const bool flips =
      x->dtype() == kBool || (IsInteger(x->dtype()) && v.dice().OneIn(3));
  const ScalarFunction function =
      flips ? kNot : v.dice().Among({kNeg, kNeg, kAbs, kSign, kRelu});
  v.Apply(function, {x}, std::max<int64_t>(x->bound, 1), InPlace(v, x));
}

// Leaves the whole numbers and comes back. For whole x up to 3, 4 f(x) is
// nowhere near a tie for any of these functions, and division is exact to the
// last bit.
void Fractional(Values& v) {
  Value* x = v.Cast(v.Pick(), v.dice().Among({kF32, kF32, kF64, kF16, kBF16}));
  if (v.dice().OneIn(3)) {
    Value* quotient = Hide(
        v.Apply(kDiv, {x, v.Literal(x->dtype(), v.dice().Among({2, 3, -4}))},
                x->bound));
    v.Apply(v.dice().Among({kFloor, kCeil, kRound}), {quotient}, x->bound);
    return;
  }
  x = v.Tame(x, 3);
  const ScalarFunction function =
      v.dice().Among({kExp, kSin, kCos, kTanh, kErf, kSigmoid, kAtan, kSqrt});
  if (function == kSqrt) x = v.Apply(kAbs, {x}, 3);
  const NameScope scope{std::string(kRoundingScope)};
  x = Hide(v.Apply(function, {x}, 21));
  x = Hide(v.Apply(kMul, {x, v.Literal(x->dtype(), 4)}, 81));
  v.Apply(kRound, {x}, 81);
}

void Select(Values& v) {
  Value* a = v.Pick();
  Value* b = Partner(v, a);
  const ScalarFunction comparison = v.dice().Among(
      {kEqual, kNotEqual, kLess, kLessEqual, kGreater, kGreaterEqual});
  Value* condition = v.Apply(comparison, {a, Partner(v, a)}, 1);
  v.Apply(kSelect, {condition, a, b}, std::max(a->bound, b->bound));
}

void Cast(Values& v) {
  Value* x = v.Pick();
  v.Cast(x, v.RandomDType());
}

void Iota(Values& v) {
  const Shape shape = v.RandomShape(static_cast<int>(v.dice().Between(1, 3)));
  const int64_t axis = v.dice().Between(0, std::ssize(shape) - 1);
  const DType dtype = shape[axis] > 256 ? kI32 : v.RandomDType();
  v.Apply(prim::Iota{dtype, shape, axis}, {}, shape[axis]);
}

Value* Transpose(Values& v, Value* x) {
  const Ints order = v.dice().Permutation(x->type().rank());
  return v.Apply(prim::Transpose{order}, {x}, x->bound);
}

// With `whole`, the slice only reverses axes.
Value* Slice(Values& v, Value* x, bool whole) {
  prim::Slice slice;
  for (int64_t extent : x->shape()) {
    int64_t start = whole ? 0 : v.dice().Between(0, extent / 2);
    int64_t step = whole || !v.dice().OneIn(4) ? 1 : 2;
    int64_t size = (extent - start + step - 1) / step;
    if (!whole && size > 1) size -= v.dice().Between(0, 1);
    if (size > 0 && v.dice().OneIn(whole ? 2 : 5)) {
      start += (size - 1) * step;
      step = -step;
    }
    slice.starts.push_back(start);
    slice.sizes.push_back(size);
    slice.steps.push_back(step);
  }
  return v.Apply(slice, {x}, x->bound,
                 whole && v.dice().OneIn(6) && x->writable);
}

void View(Values& v) {
  Value* x = v.Pick();
  Shape shape = x->shape();
  switch (v.dice().Between(0, 4)) {
    case 0:
      Transpose(v, x);
      break;
    case 1:
    case 2:
      Slice(v, x, /*whole=*/false);
      break;
    case 3:
      if (shape.size() > 1 && !v.dice().OneIn(3)) {
        const auto axis =
            shape.begin() + v.dice().Between(1, std::ssize(shape) - 1);
        axis[-1] *= *axis;
        shape.erase(axis);
      } else if (!shape.empty() && shape.back() % 2 == 0 && shape.size() < 5) {
        shape.back() /= 2;
        shape.push_back(2);
      }
      v.Apply(prim::Reshape{shape}, {x}, x->bound);
      break;
    default:
      if (shape.size() > 4 || ElementCount(shape) > v.max_elements() / 3)
        return;
      if (const auto one = std::ranges::find(shape, 1); one != shape.end()) {
        *one = 3;
      } else {
        shape.insert(shape.begin(), 2);
      }
      v.Apply(prim::Broadcast{shape}, {x}, x->bound);
  }
}

// Updates a tensor from a view of itself, with an earlier view still to be
// read.
void UpdateFromItself(Values& v) {
  Value* x = v.Pick([](const Value& each) { return each.writable; });
  if (x == nullptr) return;
  Value* earlier = Transpose(v, x);
  Value* view =
      earlier->type() == x->type() ? earlier : Slice(v, x, /*whole=*/true);
  if (v.dice().OneIn(2)) {
    v.Apply(prim::Assign{}, {x, view}, view->bound, /*in_place=*/true);
  } else {
    v.Apply(kMax, {x, view}, std::max(x->bound, view->bound),
            /*in_place=*/true);
  }
  earlier->used = false;
}

void Assign(Values& v) {
  const bool lasting = v.dice().OneIn(2);
  Value* x = v.Pick([&](const Value& each) {
    return each.writable && each.lasting == lasting;
  });
  if (x == nullptr) return;
  Value* value = Partner(v, x);
  v.Apply(prim::Assign{}, {x, value}, value->bound, !v.dice().OneIn(8));
}

void Pad(Values& v) {
  Value* x = v.Pick();
  if (x->type().rank() > 4) return;
  prim::Pad pad;
  for (int i = 0; i < x->type().rank(); ++i) {
    pad.low.push_back(v.dice().Among({0, 0, 1, 2}));
    pad.high.push_back(v.dice().Among({0, 0, 1}));
    pad.interior.push_back(v.dice().OneIn(6));
  }
  Value* filler = v.Like({x->dtype(), {}});
  v.Apply(pad, {x, filler}, std::max(x->bound, filler->bound));
}

void Concat(Values& v) {
  std::vector<Value*> pieces = {WithAnAxis(v)};
  TensorType type = pieces[0]->type();
  const int64_t axis = AxisOf(v, pieces[0]);
  int64_t bound = pieces[0]->bound;
  for (int64_t more = v.dice().Between(1, 2); more > 0; --more) {
    if (v.dice().OneIn(2)) type.shape[axis] = v.dice().Between(0, 2);
    bound = std::max(bound, pieces.emplace_back(v.Like(type))->bound);
  }
  v.Apply(prim::Concat{axis}, pieces, bound);
}

void DynamicWindow(Values& v) {
  Value* x = WithAnAxis(v);
  Ints axes = v.dice().Permutation(x->type().rank());
  axes.resize(std::min<size_t>(axes.size(), v.dice().Between(1, 2)));
  TensorType window = x->type();
  Ints sizes;
  std::vector<Value*> operands = {x};
  for (int64_t axis : axes) {
    const int64_t extent = window.shape[axis];
    window.shape[axis] = v.dice().Between(std::min<int64_t>(extent, 1), extent);
    sizes.push_back(window.shape[axis]);
    operands.push_back(Indices(v, Shape(v.dice().OneIn(4), 1), extent));
  }
  if (v.dice().OneIn(2)) {
    v.Apply(prim::DynamicSlice{axes, sizes}, operands, x->bound);
    return;
  }
  Value* slice = v.Like(window);
  operands.insert(operands.begin() + 1, slice);
  v.Apply(prim::DynamicUpdate{axes}, operands, std::max(x->bound, slice->bound),
          x->writable && v.dice().OneIn(2));
}

void Gather(Values& v) {
  Value* x = WithAnAxis(v);
  const int64_t axis = AxisOf(v, x);
  if (x->shape()[axis] == 0) return;
  Shape shape = Narrower(v, x->shape(), /*same_rank=*/true);
  shape[axis] = v.dice().Between(1, std::min<int64_t>(x->shape()[axis] + 1, 9));
  v.Apply(prim::Gather{axis}, {x, Indices(v, shape, x->shape()[axis])},
          x->bound);
}

Combiner CombinerFor(Values& v, DType dtype) {
  if (dtype == kBool || v.dice().OneIn(3)) {
    return v.dice().Among({Combiner::kMin, Combiner::kMax});
  }
  return v.dice().OneIn(5) ? Combiner::kProduct : Combiner::kSum;
}

// Makes x fit to be combined `count` elements at a time, and gives the bound of
// the result.
int64_t Prepare(Values& v, Value*& x, Combiner& combiner, int64_t count) {
  const int64_t limit = ExactLimit(x->dtype());
  count = std::max<int64_t>(count, 1);
  if (combiner == Combiner::kProduct && count > 5) combiner = Combiner::kSum;
  if (combiner == Combiner::kSum && count > limit) combiner = Combiner::kMax;
  if (combiner == Combiner::kProduct) {
    x = v.Tame(x, 3);
    return 243;
  }
  if (combiner != Combiner::kSum) return x->bound;
  x = v.Tame(x, limit / count);
  return count * Bound(x);
}

void Scatter(Values& v) {
  Value* x = WithAnAxis(v);
  const int64_t axis = AxisOf(v, x);
  TensorType type = x->type();
  for (int64_t& extent : type.shape) extent -= extent > 1 && v.dice().OneIn(5);
  type.shape[axis] = v.dice().Between(1, 3);
  Value* indices =
      Indices(v, Narrower(v, type.shape, /*same_rank=*/true), x->shape()[axis]);
  Value* updates = v.Like(type);
  Combiner combiner =
      v.dice().OneIn(3) ? Combiner::kReplace : CombinerFor(v, x->dtype());
  const int64_t count = type.shape[axis] + 1;
  const int64_t own_bound = Prepare(v, x, combiner, count);
  const int64_t bound =
      std::max(own_bound, Prepare(v, updates, combiner, count));
  v.Apply(prim::Scatter{axis, combiner}, {x, indices, updates}, bound,
          x->writable && v.dice().OneIn(2));
}

// Min and Max of nothing are infinite.
Value* Finite(Values& v, Value* x, Combiner combiner) {
  if (!IsFloat(x->dtype()) || combiner < Combiner::kMin) return x;
  return v.Clamp(Hide(x), x->bound);
}

// Often feeds the result back into its operand, as softmax does.
void Reduce(Values& v) {
  Value* x = v.Pick();
  Ints axes;
  int64_t count = 1;
  for (int64_t axis : v.dice().Permutation(x->type().rank())) {
    if (!v.dice().OneIn(axes.empty() ? 1 : 4)) continue;
    axes.push_back(axis);
    count *= x->shape()[axis];
  }
  for (bool again = true; again;) {
    Combiner combiner = CombinerFor(v, x->dtype());
    const int64_t bound = Prepare(v, x, combiner, count);
    const bool feeds_back = v.dice().OneIn(2);
    Value* total =
        v.Apply(prim::Reduce{combiner, axes, feeds_back || v.dice().OneIn(4)},
                {x}, bound);
    if (count == 0) total = Finite(v, total, combiner);
    if (feeds_back) x = Binary(v, x->dtype() == kBool ? kXor : kSub, x, total);
    again = feeds_back && v.dice().OneIn(2);
  }
}

void Scan(Values& v) {
  Value* x = WithAnAxis(v);
  const int64_t axis = AxisOf(v, x);
  Combiner combiner = CombinerFor(v, x->dtype());
  const int64_t bound = Prepare(v, x, combiner, x->shape()[axis]);
  const prim::Scan scan = {combiner, axis, v.dice().OneIn(3)};
  v.Apply(scan, {x}, bound, InPlace(v, x));
}

void Sort(Values& v) {
  Value* x = WithAnAxis(v);
  const int64_t axis = AxisOf(v, x);
  const int64_t extent = x->shape()[axis];
  const int64_t count =
      v.dice().OneIn(2) ? extent : v.dice().Between(0, extent);
  v.Apply(prim::ArgSort{axis, count, v.dice().OneIn(2)}, {x}, extent);
}

// A product of `depth` terms an element, with part of an epilogue.
void Contract(Values& v, const Primitive& primitive, Value* x,
              const Shape& weights, int64_t depth, int bias_trailing_axes) {
  Value* w = v.Like({x->dtype(), weights});
  const auto room = static_cast<int64_t>(
      std::sqrt(ExactLimit(x->dtype()) / 2 / std::max<int64_t>(depth, 1)));
  x = v.Tame(x, room);
  w = v.Tame(w, room);
  Value* y = v.Apply(primitive, {x, w}, depth * Bound(x) * Bound(w));
  if (v.dice().OneIn(2)) {
    Shape bias(1 + bias_trailing_axes, 1);
    bias[0] = y->shape().end()[-1 - bias_trailing_axes];
    y = Binary(v, kAdd, y, v.Source({y->dtype(), bias}));
  }
  if (v.dice().OneIn(3)) {
    Value* residual = v.Like(y->type());
    y = v.dice().OneIn(2) ? Binary(v, kAdd, y, residual)
                          : Binary(v, kAdd, residual, y);
  }
  if (v.dice().OneIn(3)) v.Apply(kRelu, {y}, y->bound, InPlace(v, y));
}

void MatMul(Values& v) {
  Value* x = Numeric(v, v.Pick());
  if (x->type().rank() < 2 || x->shape().back() > 64) {
    x = v.Like({x->dtype(), {v.dice().Between(1, 5), v.dice().Between(1, 9)}});
  }
  const int64_t depth = x->shape().back();
  Shape shape = Narrower(v, Shape(x->shape().begin(), x->shape().end() - 2));
  shape.push_back(depth);
  shape.push_back(v.dice().OneIn(2) ? depth : v.dice().Between(1, 4));
  Contract(v, prim::MatMul{}, x, shape, depth, 0);
}

// With weights of 16-bit floats, of bytes or in blocks.
void NarrowMatMul(Values& v) {
  const int64_t blocks = v.dice().Between(1, 2);
  const int64_t depth = 8 * blocks;
  const int64_t columns = v.dice().Among({3, 8, 9});
  const Shape rows = {v.dice().Between(1, 5), depth};
  if (v.dice().OneIn(3)) {
    Value* x = v.Like({v.dice().Among({kU8, kI8}), rows});
    Value* w = v.Source({kI8, {depth, columns}});
    x = v.Cast(x, kI32);
    v.Apply(prim::MatMul{}, {x, v.Cast(w, kI32)}, 1);
    return;
  }
  Value* x = v.Tame(v.Like({kF32, rows}), kInterfaceBound);
  Value* w = nullptr;
  if (v.dice().OneIn(2)) {
    w = v.Cast(v.Source({v.dice().Among({kF16, kBF16}), {columns, depth}}),
               kF32);
  } else {
    const int64_t bits = v.dice().Among({2, 4, 8});
    std::vector<Value*> operands = {v.Source({kU8, {columns, blocks, bits}})};
    operands.push_back(
        v.Source({v.dice().Among({kF32, kF16}), {columns, blocks}}));
    if (v.dice().OneIn(2)) operands.push_back(v.Like({kU8, {columns, blocks}}));
    w = v.Apply(prim::Dequantize{bits}, operands, 255 * operands[1]->bound);
  }
  w = v.Apply(prim::Transpose{{1, 0}}, {w}, w->bound);
  v.Apply(prim::MatMul{}, {x, w}, depth * x->bound * w->bound);
}

void Window(Values& v) {
  Value* x = v.Pick();
  if (x->type().rank() < 3 || x->type().rank() > 5 || x->shape()[1] > 8 ||
      x->type().element_count() > 2000) {
    Shape shape = {v.dice().Between(1, 2), v.dice().Between(1, 4)};
    shape.resize(v.dice().Among({3, 4, 4, 5}), 3);
    x = v.Like({x->dtype(), shape});
  }
  prim::Sliding sliding;
  Ints window;
  for (int axis = 2; axis < x->type().rank(); ++axis) {
    window.push_back(v.dice().Between(1, axis == 2 ? 3 : 2));
    sliding.strides.push_back(v.dice().Among({1, 1, 2}));
    sliding.dilations.push_back(v.dice().Among({1, 1, 1, 2}));
    sliding.pad_low.push_back(v.dice().Between(0, 1));
    const int64_t lacking = (window.back() - 1) * sliding.dilations.back() + 1 -
                            x->shape()[axis] - sliding.pad_low.back();
    sliding.pad_high.push_back(std::max(lacking, v.dice().Between(0, 1)));
  }
  if (x->dtype() == kBool || v.dice().OneIn(2)) {
    Combiner combiner = CombinerFor(v, x->dtype());
    const int64_t bound = Prepare(v, x, combiner, ElementCount(window));
    Finite(v, v.Apply(prim::Pool{combiner, window, sliding}, {x}, bound),
           combiner);
    return;
  }
  const int64_t channels = x->shape()[1];
  int64_t groups = v.dice().Among<int64_t>({1, 1, 2, channels});
  if (groups == 0 || channels % groups != 0) groups = 1;
  Shape shape = {groups * v.dice().Between(1, 3), channels / groups};
  shape.insert(shape.end(), window.begin(), window.end());
  Contract(v, prim::Conv{sliding, groups}, x, shape,
           shape[1] * ElementCount(window), static_cast<int>(window.size()));
}

}  // namespace

void AddRandomOp(Values& values) {
  values.dice().Among({Arithmetic,
                       Arithmetic,
                       Arithmetic,
                       Arithmetic,
                       Unary,
                       Fractional,
                       Select,
                       Cast,
                       Iota,
                       View,
                       View,
                       View,
                       UpdateFromItself,
                       Assign,
                       Pad,
                       Concat,
                       DynamicWindow,
                       Gather,
                       Scatter,
                       Reduce,
                       Reduce,
                       Scan,
                       Sort,
                       MatMul,
                       NarrowMatMul,
                       Window})(values);
}

}  // namespace sluice::conformance
