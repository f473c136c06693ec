// The gradient rule of each primitive that runs no graph.

#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/backward.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/nn.h"

namespace sluice::internal {
namespace {

Tensor Box(const Tensor& x, const Ints& starts, const Shape& sizes) {
  return Emit(prim::Slice{starts, sizes, Ints(sizes.size(), 1)}, {x});
}

// The inverse of a Slice with positive steps: zeros around and between.
Tensor Embed(const Tensor& x, const Ints& starts, const Ints& steps,
             const Shape& shape) {
  if (!x.ok()) return x;
  prim::Pad pad = {.low = starts};
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t reach = (x.shape()[axis] - 1) * steps[axis] + 1;
    pad.high.push_back(shape[axis] - starts[axis] - reach);
    pad.interior.push_back(steps[axis] - 1);
  }
  return Emit(pad, {x, AsTensor(0, x.dtype())});
}

Shape PaddedShape(Shape shape, const prim::Sliding& sliding) {
  for (int i = 2; i < shape.size(); ++i) {
    shape[i] += sliding.pad_low[i - 2] + sliding.pad_high[i - 2];
  }
  return shape;
}

// Runs a sliding op backwards. `slide` gets the gradient with the strides' gaps
// filled in, and how to slide over that so as to give the whole padded input.
Tensor SlideBack(const Tensor& gradient, const Shape& input, const Ints& window,
                 const prim::Sliding& sliding, auto slide) {
  Shape spread = PaddedShape(input, sliding);
  spread[1] = gradient.shape()[1];
  Ints overhang;
  for (int i = 0; i < window.size(); ++i) {
    overhang.push_back((window[i] - 1) * sliding.dilations[i]);
    spread[2 + i] -= overhang[i];
  }
  const Tensor padded = slide(Embed(gradient, Ints(input.size()),
                                    Joined({1, 1}, sliding.strides), spread),
                              prim::Sliding{Ints(window.size(), 1), overhang,
                                            overhang, sliding.dilations});
  return Box(padded, Joined({0, 0}, sliding.pad_low), input);
}

// [groups * A, B, ...] to [groups * B, A, ...].
Tensor SwapWithinGroups(const Tensor& x, int64_t groups) {
  const Shape& shape = x.shape();
  const Ints rest(shape.begin() + 2, shape.end());
  const Tensor split =
      Reshaped(x, Joined({groups, shape[0] / groups, shape[1]}, rest));
  return Reshaped(SwapAxes(split, 1, 2),
                  Joined({groups * shape[1], shape[0] / groups}, rest));
}

// Indices as i64 that count from the start.
Tensor Wrapped(Tensor indices, int64_t extent) {
  if (indices.dtype() == kU64) indices = Minimum(indices, extent);
  indices = Cast(indices, kI64);
  return Select(indices < 0, indices + extent, indices);
}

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
      return g *
             Emit(*op, {Filled(forward.types[0], 0), AsTensor(1, type.dtype)});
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

  Result operator()(const prim::DynamicSlice* op) const {
    return Emit(prim::DynamicUpdate{op->axes},
                WithStarts({Filled(type, 0), g}, 1));
  }

  Result operator()(const prim::DynamicUpdate* op) const {
    if (slot == 0)
      return Emit(*op, WithStarts({g, Filled(forward.types[1], 0)}, 2));
    Ints sizes;
    for (int64_t axis : op->axes) sizes.push_back(type.shape[axis]);
    return Emit(prim::DynamicSlice{op->axes, sizes}, WithStarts({g}, 2));
  }

  Result operator()(const prim::Gather* op) const {
    TensorType whole = g.type();
    const int64_t extent = whole.shape[op->axis] = type.shape[op->axis];
    const Tensor indices =
        Clamp(Wrapped(forward.operand(1), extent), 0, extent - 1);
    return Emit(prim::Scatter{op->axis, Combiner::kSum},
                {Filled(whole, 0), indices, g});
  }

  Result operator()(const prim::Scatter* op) const {
    const bool adds = op->combiner == Combiner::kSum;
    if (!adds && op->combiner != Combiner::kReplace)
      return NoRule(op->combiner);
    if (adds && slot == 0) return g;
    const Shape& updates = forward.types[2].shape;
    const Tensor indices = forward.operand(1);
    Shape reached = updates;
    const int64_t extent = reached[op->axis] = g.shape()[op->axis];
    auto gather = [&](const Tensor& from) {
      return Emit(prim::Gather{op->axis},
                  {Box(from, Ints(type.rank()), reached), indices});
    };
    if (adds) {
      const Tensor place = Wrapped(indices, extent);
      const Tensor inside = place >= 0;
      return Select(inside & (place < extent), gather(g), 0);
    }
    // Each element remembers which update, if any, it ends up with.
    const Tensor number = Emit(prim::Iota{kI64, updates, op->axis}, {});
    const Tensor winner =
        Emit(*op, {Filled({kI64, g.shape()}, -1), indices, number});
    if (slot == 0) return Select(winner < 0, g, 0);
    const Tensor won = Equal(gather(winner), number);
    return Select(won, gather(g), 0);
  }

  Result operator()(const prim::Reduce* op) const {
    Shape kept = type.shape;
    for (int64_t axis : op->axes) kept[axis] = 1;
    const Tensor row = Reshaped(g, kept);
    auto reduce = [&](Combiner combiner, const Tensor& x) {
      return Emit(prim::Reduce{combiner, op->axes, true}, {x});
    };
    if (op->combiner == Combiner::kSum) return Broadcast(row, type.shape);
    const Tensor x = forward.operand(0);
    if (op->combiner != Combiner::kProduct) {
      const Tensor extreme =
          Cast(Equal(x, Reshaped(forward.result(), kept)), type.dtype);
      return extreme * (row / reduce(Combiner::kSum, extreme));
    }
    // The product of the other elements, without dividing by a zero.
    const Tensor is_zero = Equal(x, 0);
    const Tensor factor = Select(is_zero, 1, x);
    const Tensor zeros = Cast(is_zero, kI64);
    const Tensor others = reduce(Combiner::kProduct, factor) / factor;
    const Tensor others_nonzero = Equal(reduce(Combiner::kSum, zeros), zeros);
    return Select(others_nonzero, row * others, 0);
  }

  Result operator()(const prim::Scan* op) const {
    if (op->combiner != Combiner::kSum) return NoRule(op->combiner);
    return Emit(prim::Scan{Combiner::kSum, op->axis, !op->reverse}, {g});
  }

  Result operator()(const prim::MatMul*) const {
    if (slot == 0) return MatMul(g, SwapAxes(forward.operand(1), -1, -2));
    if (type.rank() > 2) return MatMul(SwapAxes(forward.operand(0), -1, -2), g);
    // One product over the whole batch, not one for each matrix and then their
    // sum.
    const Tensor rows = Reshape(forward.operand(0), {-1, type.shape[0]});
    const Tensor columns = Reshape(g, {-1, type.shape[1]});
    return MatMul(SwapAxes(rows, 0, 1), columns);
  }

  Result operator()(const prim::Conv* op) const {
    Tensor other = forward.operand(1 - slot);
    if (!other.ok()) return other;
    const Shape& weights = forward.types[1].shape;
    if (slot == 0) {
      const Tensor flipped = Reverse(SwapWithinGroups(other, op->groups),
                                     Consecutive(2, type.rank()));
      return SlideBack(
          g, type.shape, Ints(weights.begin() + 2, weights.end()), op->sliding,
          [&](const Tensor& spread, const prim::Sliding& sliding) {
            return Emit(prim::Conv{sliding, op->groups}, {spread, flipped});
          });
    }
    // The batch takes the place of the channels, and the gradient that of the
    // window.
    prim::Conv conv = *op;
    std::swap(conv.sliding.strides, conv.sliding.dilations);
    const Tensor input =
        SwapAxes(SwapWithinGroups(SwapAxes(other, 0, 1), op->groups), 0, 1);
    const Tensor all = Emit(conv, {input, SwapAxes(g, 0, 1)});
    return Box(SwapAxes(all, 0, 1), Ints(type.rank()), weights);
  }

  Result operator()(const prim::Pool* op) const {
    if (op->combiner == Combiner::kProduct) return NoRule(op->combiner);
    if (op->combiner != Combiner::kSum) return ToExtremes(*op);
    return SlideBack(g, type.shape, op->window, op->sliding,
                     [&](const Tensor& spread, const prim::Sliding& sliding) {
                       return Emit(
                           prim::Pool{Combiner::kSum, op->window, sliding},
                           {spread});
                     });
  }

  Result operator()(const prim::Launch* op) const {
    return InvalidArgument("kernel ", Quoted(op->kernel), " has no derivative");
  }

  // No gradient passes through the host.
  Result operator()(const prim::Receive* /*op*/) const { return Tensor(); }
  Result operator()(const prim::Send* /*op*/) const { return Tensor(); }

  // Iota has no operand, and ControlPullback has the rest.
  template <typename T>
    requires(std::is_same_v<T, prim::Iota> || requires(T op) { op.Callees(); })
  Result operator()(const T*) const {
    return Tensor();
  }

  // Shares each window's gradient among the elements that equal its result.
  Tensor ToExtremes(const prim::Pool& pool) const {
    const prim::Sliding& sliding = pool.sliding;
    const Ints low = Joined({0, 0}, sliding.pad_low);
    const Ints steps = Joined({1, 1}, sliding.strides);
    const Tensor padded =
        Pad(forward.operand(0), low, Joined({0, 0}, sliding.pad_high),
            std::numeric_limits<double>::quiet_NaN());
    const Tensor result = forward.result();
    std::vector<std::pair<Ints, Tensor>> places;
    Tensor count;
    for (int64_t n = 0; n < ElementCount(pool.window); ++n) {
      Ints starts = {0, 0};
      for (int64_t i = 0, rest = n; i < pool.window.size();
           rest /= pool.window[i++]) {
        starts.push_back(rest % pool.window[i] * sliding.dilations[i]);
      }
      const Tensor seen = Emit(prim::Slice{starts, g.shape(), steps}, {padded});
      const Tensor hit = Cast(Equal(seen, result), type.dtype);
      count = n == 0 ? hit : count + hit;
      places.emplace_back(starts, hit);
    }
    const Tensor share = g / Maximum(count, 1);
    Tensor total;
    for (const auto& [starts, hit] : places) {
      const Tensor part =
          Embed(hit * share, starts, steps, PaddedShape(type.shape, sliding));
      total = total.ok() ? total + part : part;
    }
    return Box(total, low, type.shape);
  }

  Tensors WithStarts(Tensors operands, int first) const {
    for (int i = first; i < forward.types.size(); ++i)
      operands.push_back(forward.operand(i));
    return operands;
  }

  static absl::Status NoRule(Combiner combiner) {
    return InvalidArgument("it has no derivative when it combines by ",
                           NameOf(combiner));
  }

  const Forward& forward;
  int slot;
  const TensorType& type = forward.types[slot];
  const Tensor& g = forward.gradients[0];
};

}  // namespace

Result Pullback(const Forward& forward, int slot) {
  return std::visit(PullbackRules{forward, slot},
                    prim::Unwrap(forward.op.primitive));
}

}  // namespace sluice::internal
