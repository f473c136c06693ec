#include "sluice/ops/internal/gradients/pullbacks.h"

#include <array>
#include <cstdint>
#include <variant>
#include <vector>

#include "absl/algorithm/container.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/collectives.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/nn.h"

namespace sluice::internal {
namespace {

// Indices as i64 that count from the start.
Tensor Wrapped(Tensor indices, int64_t extent) {
  if (indices.dtype() == kU64) indices = Minimum(indices, extent);
  indices = Cast(indices, kI64);
  return Select(indices < 0, indices + extent, indices);
}

// 1 where x equals the minimum or maximum, and 0 elsewhere.
Tensor Ties(const Tensor& x, const Tensor& extreme) {
  return Cast(Equal(x, extreme), x.dtype());
}

// The factors of a product, with the zeros set apart so that none divides.
struct Factors {
  explicit Factors(const Tensor& x)
      : zeros(Cast(Equal(x, 0), kI64)), nonzero(Select(Equal(x, 0), 1, x)) {}

  // For each factor the product of the others, given the product of all that
  // are not zero and the number that are.
  Tensor Others(const Tensor& product, const Tensor& zero_count) const {
    const Tensor quotient = product / nonzero;
    return Select(Equal(zero_count, zeros), quotient, 0);
  }

  Tensor zeros;
  Tensor nonzero;
};

struct PullbackRules {
  Result operator()(const prim::Elementwise* op) const {
    return ScalarPullback(op->function, forward, slot);
  }
  Result operator()(const prim::Cast*) const { return Cast(g, type.dtype); }
  Result operator()(const prim::Assign*) const {
    return slot == 1 ? g : Tensor();
  }
  Result operator()(const prim::Broadcast*) const { return g; }
  Result operator()(const prim::Reshape*) const {
    return Reshaped(g, type.shape);
  }

  Result operator()(const prim::Transpose* op) const {
    Ints inverse(type.rank());
    for (int axis = 0; axis < type.rank(); ++axis)
      inverse[op->permutation[axis]] = axis;
    return Transposed(g, inverse);
  }

  Result operator()(const prim::Slice* op) const {
    Ints starts = op->starts;
    Ints steps = op->steps;
    Ints reversed;
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (steps[axis] > 0) continue;
      starts[axis] += (op->sizes[axis] - 1) * steps[axis];
      steps[axis] = -steps[axis];
      reversed.push_back(axis);
    }
    return Embed(reversed.empty() ? g : Reverse(g, reversed), starts, steps,
                 type.shape);
  }

  Result operator()(const prim::Pad* op) const {
    if (slot == 1) {
      const Tensor is_padding = Emit(
          *op,
          {Filled({kBool, forward.types[0].shape}, 0), AsTensor(true, kBool)});
      return Select(is_padding, g, 0);
    }
    Ints steps = op->interior;
    for (int64_t& step : steps) ++step;
    return Emit(prim::Slice{op->low, type.shape, steps}, {g});
  }

  Result operator()(const prim::Concat* op) const {
    Ints starts(type.rank());
    for (int i = 0; i < slot; ++i)
      starts[op->axis] += forward.types[i].shape[op->axis];
    return Box(g, starts, type.shape);
  }

  Result operator()(const prim::DynamicUpdate* op) const {
    if (slot == 0)
      return Emit(*op, WithOperandsFrom({g, Filled(forward.types[1], 0)}, 2));
    Ints sizes;
    for (int64_t axis : op->axes) sizes.push_back(type.shape[axis]);
    return Emit(prim::DynamicSlice{op->axes, sizes}, WithOperandsFrom({g}, 2));
  }

  Result operator()(const prim::Scatter* op) const {
    if (op->combiner == Combiner::kSum && slot == 0) return g;
    const Shape& updates = forward.types[2].shape;
    const Tensor indices = forward.operand(1);
    Shape reached = updates;
    const int64_t extent = reached[op->axis] = g.shape()[op->axis];
    // For each update, the element of `from` that it went to.
    auto gather = [&](const Tensor& from) {
      return Emit(prim::Gather{op->axis},
                  {Box(from, Ints(type.rank()), reached), indices});
    };
    auto scatter = [&](Combiner combiner, const Tensor& x, const Tensor& with) {
      return Emit(prim::Scatter{op->axis, combiner}, {x, indices, with});
    };
    if (op->combiner == Combiner::kReplace) {
      if (slot == 0)
        return scatter(op->combiner, g, Filled(forward.types[2], 0));
      // Each element remembers which update, if any, it ends up with.
      const Tensor number = Emit(prim::Iota{kI64, updates, op->axis}, {});
      const Tensor winner =
          scatter(op->combiner, Filled({kI64, g.shape()}, -1), number);
      const Tensor won = Equal(gather(winner), number);
      return Select(won, gather(g), 0);
    }

    auto at_terms = [&](const Tensor& x) { return slot == 0 ? x : gather(x); };
    Tensor share = at_terms(g);
    if (op->combiner == Combiner::kProduct) {
      const Factors x(forward.operand(0));
      const Factors with(forward.operand(2));
      const Tensor product =
          at_terms(scatter(op->combiner, x.nonzero, with.nonzero));
      const Tensor zeros =
          at_terms(scatter(Combiner::kSum, x.zeros, with.zeros));
      share = share * (slot == 0 ? x : with).Others(product, zeros);
    } else if (op->combiner != Combiner::kSum) {
      const Tensor result = forward.result();
      const Tensor x = Ties(forward.operand(0), result);
      const Tensor reference = gather(result);
      const Tensor with = Ties(forward.operand(2), reference);
      // Dropped updates are not counted, and get nothing below.
      const Tensor count = at_terms(scatter(Combiner::kSum, x, with));
      share = Select((slot == 0 ? x : with) > 0, share / count, 0);
    }
    if (slot == 0) return share;
    const Tensor place = Wrapped(indices, extent);
    const Tensor inside = place >= 0;
    return Select(inside & (place < extent), share, 0);
  }

  Result operator()(const prim::Reduce* op) const {
    return ReducePullback(
        *op, g, type.shape, [&] { return forward.operand(0); },
        [&] { return forward.result(); });
  }

  Result operator()(const prim::Scan* op) const {
    auto scan = [&](Combiner combiner, bool back, const Tensor& x) {
      return Emit(prim::Scan{combiner, op->axis, op->reverse != back}, {x});
    };
    if (op->combiner == Combiner::kSum) return scan(op->combiner, true, g);
    const Tensor x = forward.operand(0);
    if (op->combiner != Combiner::kProduct) {
      // Each result came from the nearest element that equals it.
      const Tensor place = Emit(prim::Iota{kI64, type.shape, op->axis}, {});
      const Tensor source =
          scan(op->reverse ? Combiner::kMin : Combiner::kMax, false,
               Select(Equal(x, forward.result()), place,
                      op->reverse ? type.shape[op->axis] - 1 : 0));
      return Emit(prim::Scatter{op->axis, Combiner::kSum},
                  {Filled(type, 0), source, g});
    }
    // Up to the first zero, divide by the factor. At it, multiply again without
    // it. After it, every product is zero whatever the factor.
    const Factors factors(x);
    const Tensor zeros = scan(Combiner::kSum, false, factors.zeros);
    const Tensor before = Equal(zeros, 0);
    const Tensor is_first = Equal(zeros * factors.zeros, 1);
    const Tensor without = scan(op->combiner, false, Select(is_first, 1, x));
    const Tensor at_first = scan(Combiner::kSum, true, g * without);
    const Tensor rest = Select(is_first, at_first, 0);
    const Tensor sums = scan(Combiner::kSum, true, g * forward.result());
    return Select(before, sums / factors.nonzero, rest);
  }

  // Only the scales are floats.
  Result operator()(const prim::Dequantize* op) const {
    const DType dtype = WideDType(type.dtype);
    const Tensor steps =
        Emit(prim::Dequantize{op->bits, dtype},
             WithOperandsFrom({forward.operand(0), Filled(type, 1)}, 2));
    Shape blocks = forward.types[0].shape;
    blocks.back() *= 8 / op->bits;
    const Tensor terms = Reshaped(Cast(g, dtype) * steps, blocks);
    return Narrowed(Emit(prim::Reduce{Combiner::kSum, {2}}, {terms}),
                    type.dtype);
  }

  Result operator()(const prim::MatMul*) const {
    const Tensor other = forward.operand(1 - slot);
    auto flipped = [](const Tensor& x) { return SwapAxes(x, -1, -2); };
    const int64_t rows = type.shape[type.rank() - 2];
    const int64_t columns = type.shape.back();
    if (g.rank() == 2 || type.element_count() != rows * columns) {
      return slot == 0 ? MatMul(g, flipped(other)) : MatMul(flipped(other), g);
    }
    // One matrix for the whole batch takes one product, not one for each
    // matrix of the batch and then their sum.
    const Tensor left = Reshape(slot == 0 ? flipped(g) : other, {-1, rows});
    const Tensor right = Reshape(slot == 0 ? flipped(other) : g, {-1, columns});
    return Reshaped(MatMul(flipped(left), right), type.shape);
  }

  Result operator()(const prim::Conv* op) const {
    return ConvPullback(*op, forward, slot);
  }
  Result operator()(const prim::Pool* op) const {
    return PoolPullback(*op, forward);
  }

  Result operator()(const prim::Collective* op) const {
    using enum prim::CollectiveKind;
    prim::Collective back = {op->kind, op->groups};
    if (op->reduces()) return ReductionPullback(*op);
    if (op->kind == kAllGather) back.kind = kReduceScatter;
    if (op->kind == kRingShift) back.offset = -op->offset;
    if (op->kind != kBroadcastFrom) return Emit(back, {g});
    const Tensor is_root =
        Equal(Emit(prim::ReplicaIndex{op->groups}, {}), op->offset);
    return Select(is_root, AllReduce(g, ReduceOp::kSum, op->groups), 0);
  }

  Tensor ReductionPullback(const prim::Collective& op) const {
    const auto across = [&](ReduceOp how, const Tensor& x) {
      return AllReduce(x, how, op.groups);
    };
    const auto gathered = [&](const Tensor& x) {
      return Emit(prim::Collective{prim::CollectiveKind::kAllGather, op.groups},
                  {x});
    };
    if (op.op == ReduceOp::kMean)
      return op.takes_pieces() ? gathered(g / op.groups.size)
                               : across(op.op, g);
    Tensor all = op.takes_pieces() ? gathered(g) : across(ReduceOp::kSum, g);
    if (op.op == ReduceOp::kSum) return all;
    const Tensor x = forward.operand(0);
    if (op.op == ReduceOp::kProduct) {
      const Factors factors(x);
      const Tensor product = across(op.op, factors.nonzero);
      return all *
             factors.Others(product, across(ReduceOp::kSum, factors.zeros));
    }
    const Tensor ties = Ties(
        x, op.takes_pieces() ? gathered(forward.result()) : forward.result());
    const Tensor share = all / across(ReduceOp::kSum, ties);
    return Select(ties > 0, share, 0);
  }

  Result operator()(const prim::Launch* op) const {
    return InvalidArgument("kernel ", Quoted(op->kernel),
                           " has no derivative; launch it in a subgraph and ",
                           "give that one with WithGradient");
  }

  // The rest have no float result, or go to AddPart or ControlPullback, or have
  // no derivative.
  Result operator()(const void*) const {
    return InvalidArgument("it has no derivative");
  }

  Tensors WithOperandsFrom(Tensors operands, int first) const {
    for (int i = first; i < forward.types.size(); ++i)
      operands.push_back(forward.operand(i));
    return operands;
  }

  const Forward& forward;
  int slot;
  const TensorType& type = forward.types[slot];
  const Tensor& g = forward.gradients[0];
};

// Whether its rule has steps whose results may not fit 16 bits, such as squares
// and counts.
bool NeedsRoom(const Primitive& primitive) {
  using enum ScalarFunction;
  if (const auto* op = primitive.As<prim::Elementwise>()) {
    return !absl::c_linear_search(
        std::array{kNeg, kAbs, kRelu, kAdd, kSub, kMul, kSelect}, op->function);
  }
  if (const auto* op = primitive.As<prim::Collective>())
    return op->op > ReduceOp::kMean;
  const auto is_nonlinear = [](const auto* op) {
    return op != nullptr && op->combiner != Combiner::kSum &&
           op->combiner != Combiner::kReplace;
  };
  return is_nonlinear(primitive.As<prim::Reduce>()) ||
         is_nonlinear(primitive.As<prim::Scan>()) ||
         is_nonlinear(primitive.As<prim::Scatter>()) ||
         primitive.As<prim::Pool>();
}

}  // namespace

Tensor ReducePullback(const prim::Reduce& reduce, const Tensor& gradient,
                      const Shape& shape, absl::FunctionRef<Tensor()> operand,
                      absl::FunctionRef<Tensor()> result) {
  Shape kept = shape;
  for (int64_t axis : reduce.axes) kept[axis] = 1;
  const Tensor row = Reshaped(gradient, kept);
  auto combine = [&](Combiner combiner, const Tensor& x) {
    return Emit(prim::Reduce{combiner, reduce.axes, true}, {x});
  };
  if (reduce.combiner == Combiner::kSum) return Broadcast(row, shape);
  const Tensor x = operand();
  if (reduce.combiner == Combiner::kProduct) {
    const Factors factors(x);
    const Tensor product = combine(Combiner::kProduct, factors.nonzero);
    return row *
           factors.Others(product, combine(Combiner::kSum, factors.zeros));
  }
  // Comparing twice is cheaper than keeping the comparison in memory.
  const Tensor extreme = Reshaped(result(), kept);
  const Tensor share = row / combine(Combiner::kSum, Ties(x, extreme));
  return Select(Equal(x, extreme), share, 0);
}

Tensor Box(const Tensor& x, const Ints& starts, const Shape& sizes) {
  if (sizes == x.shape()) return x;
  return Emit(prim::Slice{starts, sizes, Ints(sizes.size(), 1)}, {x});
}

Tensor Embed(const Tensor& x, const Ints& starts, const Ints& steps,
             const Shape& shape) {
  if (!x.ok() || shape == x.shape()) return x;
  prim::Pad pad = {.low = starts};
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t reach = (x.shape()[axis] - 1) * steps[axis] + 1;
    pad.high.push_back(shape[axis] - starts[axis] - reach);
    pad.interior.push_back(steps[axis] - 1);
  }
  return Emit(pad, {x, AsTensor(0, x.dtype())});
}

Result Pullback(const Forward& forward, int slot) {
  const Primitive& primitive = forward.op.primitive;
  SLUICE_RETURN_IF_ERROR(prim::CheckKnown(primitive));
  const DType dtype = forward.types[slot].dtype;
  if (WideDType(dtype) == dtype || !NeedsRoom(primitive)) {
    return std::visit(PullbackRules{forward, slot}, prim::Unwrap(primitive));
  }
  const auto recall = [&](ValueId id) { return Widened(forward.recall(id)); };
  Forward wide = {forward.op,
                  recall,
                  forward.types,
                  forward.wanted,
                  {Widened(forward.gradients[0])}};
  for (TensorType& type : wide.types) type.dtype = WideDType(type.dtype);
  SLUICE_ASSIGN_OR_RETURN(const Tensor share, Pullback(wide, slot));
  return share.ok() ? Narrowed(share, dtype) : share;
}

Tensor AddPart(const Forward& forward, const Tensor& sum) {
  const Primitive& primitive = forward.op.primitive;
  const TensorType& type = forward.types[0];
  Tensor part = forward.gradients[0];
  if (const auto* gather = primitive.As<prim::Gather>()) {
    // A scatter rounds after every term, so a sum of ones in bf16 stops at 256.
    part = Widened(part);
    TensorType whole = part.type();
    const int64_t extent = whole.shape[gather->axis] = type.shape[gather->axis];
    const Tensor indices =
        Clamp(Wrapped(forward.operand(1), extent), 0, extent - 1);
    const prim::Scatter add = {gather->axis, Combiner::kSum};
    if (sum.ok() && whole.shape == type.shape)
      return Emit(add, {Widened(sum), indices, part});
    return Plus(
        Widened(sum),
        SumTo(Emit(add, {Filled(whole, 0), indices, part}), type.shape));
  }
  prim::DynamicSlice window;
  Tensors starts;
  if (const auto* slice = primitive.As<prim::Slice>()) {
    window = {Consecutive(0, type.rank()), slice->sizes};
    for (const int64_t start : slice->starts)
      starts.push_back(AsTensor(start, kI64));
  } else {
    window = *primitive.As<prim::DynamicSlice>();
    for (int i = 1; i < forward.types.size(); ++i)
      starts.push_back(forward.operand(i));
  }
  if (sum.ok()) {
    part = Narrowed(part, sum.dtype());
    part = Emit(window, Chained({{sum}, starts})) + part;
  }
  return Emit(prim::DynamicUpdate{window.axes},
              Chained({{OrZeros(sum, type), part}, starts}));
}

}  // namespace sluice::internal
