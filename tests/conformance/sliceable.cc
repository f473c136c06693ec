#include "sluice/tests/conformance/sliceable.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/conformance/dice.h"

namespace sluice::conformance {
namespace {

// Its layers take and give [batch, channels, rows, columns]. Their values stay
// whole numbers, small enough for a sum in any order to be exact.
class SliceableNet {
 public:
  SliceableNet(Builder& b, Dice& dice) : b_(b), dice_(dice) {}

  Tensor Through(const Tensor& x, int64_t layers) {
    std::vector<Tensor> made = {x};
    for (int64_t i = 0; i < layers; ++i) {
      Tensor y = Rem(NextLayer(made.back()), 5);
      const Tensor& earlier = dice_.Among(made);
      if (earlier.shape() == y.shape()) y = y + earlier;
      if (i > 0 && dice_.OneIn(12))
        b_.AddEdge(made.back().producer(), y.producer());
      made.push_back(y);
    }
    return made.back();
  }

 private:
  Tensor Weights(const Shape& shape) {
    return b_.Constant(dice_.Integers({kF32, shape}, -2, 2));
  }

  Tensor Convolve(const Tensor& x) {
    const int64_t channels = x.shape()[1];
    const int64_t groups = dice_.OneIn(3) ? channels : 1;
    const int64_t window = dice_.Between(1, 3);
    const int64_t dilation = dice_.Between(1, 2);
    const int64_t width = (window - 1) * dilation + 1;
    const int64_t low = dice_.Between(0, width - 1);
    const int64_t outputs =
        groups * dice_.Between(1, groups > 1 ? 1 + (groups < 4) : 5);
    return Conv(x, Weights({outputs, channels / groups, window, window}),
                {.strides = {x.shape()[2] > 8 ? dice_.Between(1, 2) : 1, 1},
                 .padding = {low},
                 .padding_high = {width - 1 - low},
                 .dilations = {dilation},
                 .groups = groups});
  }

  Tensor NextLayer(const Tensor& x) {
    const Shape& shape = x.shape();
    const int64_t axis = dice_.Between(0, 3);
    const int64_t extent = shape[axis];
    switch (dice_.Between(0, 17)) {
      case 0:
        return MaxPool(x, {3, 1}, {.strides = {1}, .padding = {1, 0}});
      case 1:
        return MatMul(x, Weights({shape[3], dice_.Between(2, 6)}));
      case 2:
        return x - Max(x, axis, {.keep_dims = true});
      case 3:
        return x + Rem(Sum(x, axis, {.keep_dims = true}), 3);
      case 4:
        return Reshape(
            MatMul(Reshape(x, {-1, shape[3]}), Weights({shape[3], shape[3]})),
            shape);
      case 5:
        return MatMul(Rem(MatMul(x, SwapAxes(x, 2, 3)), 3), x);
      case 6:
        return x * b_.Iota({kF32, shape}, axis);
      case 7:
        return shape[2] > 20 ? x
                             : Pad(x, {0, 0, dice_.Between(0, 6), 0},
                                   {0, 0, dice_.Between(0, 6), 0}, 2);
      case 8:
        return shape[2] < 6 ? x
                            : Slice(x, 2,
                                    {dice_.Between(0, 2), shape[2],
                                     dice_.Between(1, 2)});
      case 9:
        return x.type().element_count() > 600
                   ? x
                   : sluice::Concat({x + 1, x * 2}, axis);
      case 10:
        return CumSum(x, axis);
      case 11:
        return Take(
            x + 1, b_.Constant(dice_.Integers({kI64, {extent}}, 0, extent - 1)),
            axis);
      case 12:
        return Scatter(
            x * 2, b_.Constant(dice_.Integers({kI64, shape}, 0, extent - 1)),
            x + 1, axis, Combiner::kSum);
      case 13: {  // Each row twice.
        if (shape[2] > 12) return x;
        const Tensor twice = Broadcast(
            ExpandDims(x, 3), {shape[0], shape[1], shape[2], 2, shape[3]});
        return Reshape(twice, {shape[0], shape[1], -1, shape[3]});
      }
      default:
        return Convolve(x);
    }
  }

  Builder& b_;
  Dice& dice_;
};

// A product and its gradients, with a sum in between that each row needs.
std::vector<Tensor> LossAndGradients(Builder& b, Dice& dice, const Tensor& x) {
  const Tensor w = b.Constant(dice.Integers({kF32, {x.shape()[3], 12}}, -2, 2));
  const Tensor logits = MatMul(x, w);
  const Tensor loss = Sum(Abs(logits - Sum(logits, -1, {.keep_dims = true})));
  std::vector<Tensor> results = Grad(loss, {x, w});
  results.push_back(loss);
  // A sum that is added to an input, and then goes on.
  results.push_back(MatMul(w + results[1],
                           b.Constant(dice.Integers({kF32, {12, 2}}, -1, 1))));
  return results;
}

// Its layers take and give [batch, rows, columns].
class SliceableBodies {
 public:
  SliceableBodies(Builder& b, Dice& dice) : b_(b), dice_(dice) {}

  Tensor Control(const Tensor& x, const Tensor& other) {
    ++depth_;
    const int64_t kind = dice_.Between(0, 2);
    const Tensor y = kind == 0 ? Branch(x, other) : Loop(x, other, kind == 1);
    --depth_;
    return y;
  }

 private:
  Tensor Numbers(const Shape& shape) {
    return b_.Constant(dice_.Integers({kF32, shape}, -2, 2));
  }

  Tensor Layer(const Tensor& x, const Tensor& other) {
    const Shape& shape = x.shape();
    const int64_t axis = dice_.Between(0, 2);
    switch (dice_.Between(0, 10)) {
      case 0:
        return x * b_.Iota(x.type(), axis);
      case 1:
        return x + Numbers(shape);
      case 2:
        return x - Max(other, axis, {.keep_dims = true});
      case 3:
        return CumSum(x, axis);
      case 4: {
        const Tensor rows = Reshape(x, {-1, shape[2]});
        return Reshape(
            MatMul(rows, Numbers({shape[2], shape[2]})) + b_.Iota(rows.type()),
            shape);
      }
      case 5:
        return MatMul(Rem(MatMul(x, SwapAxes(other, 1, 2)), 3), x);
      case 6:
        return sluice::Concat({Slice(x, axis, {1}), Slice(other, axis, {0, 1})},
                              axis);
      case 7:
      case 8:
        return depth_ < 3 ? Control(x, other) : x + 1;
      default:
        return x * 2 + other;
    }
  }

  Tensor Layers(Tensor x, const Tensor& other) {
    for (int64_t i = dice_.Between(1, 2); i > 0; --i)
      x = Rem(Layer(x, other), 5);
    return x;
  }

  Tensor Branch(const Tensor& x, const Tensor& other) {
    const auto side = [&](const Tensor& u, const Tensor& v, const Tensor& sum) {
      const Tensor y = dice_.OneIn(6) ? Numbers(u.shape()) : Layers(u, v);
      if (dice_.OneIn(2)) sum += y;
      return std::vector{y, Numbers({2}) * 2};
    };
    const Tensor sum = x + 1;
    const Subgraph first = b_.Subgraph("first", side, x, other, ByRef(sum));
    const Subgraph second = b_.Subgraph("second", side, x, other, ByRef(sum));
    const Tensor decider = dice_.OneIn(4) ? x : Numbers({3});
    const CallSite site = If(Sum(decider) > 0, {first, {x, other, sum}},
                             {second, {other, x, sum}});
    return site.output(0) + sum + Sum(site.output(1));
  }

  Tensor Loop(const Tensor& x, const Tensor& other, bool has_condition) {
    constexpr int64_t kPasses = 3;
    const Shape& shape = x.shape();
    const Tensor zero = b_.Zeros({kI64, {}});
    const Tensor stack =
        b_.Zeros({kF32, {kPasses, shape[0], shape[1], shape[2]}});
    const auto pass = [&](const Tensor& i, const Tensor& u, const Tensor& v,
                          const Tensor& rows) {
      const Tensor last =
          Reshape(DynamicSlice(rows, {0}, {i - 1}, {1}), u.shape());
      const Tensor y = Layers(u + last, v);
      DynamicUpdateInPlace(rows, ExpandDims(y, 0), {0}, {i});
      std::vector next = {i + 1, y};
      if (has_condition)
        next.insert(next.begin(), dice_.OneIn(4) ? Sum(y) > 0 : i < 1);
      return next;
    };
    const Invocation body = {
        b_.Subgraph("pass", pass, zero, x, other, ByRef(stack)),
        {zero, x, other, stack}};
    const CallSite site =
        has_condition ? While(zero < 1, body, kPasses) : Repeat(kPasses, body);
    const Tensor y = site.output(1) + Sum(stack, 0);
    return dice_.OneIn(3) ? y + Cast(site.output(0), kF32) : y;
  }

  Builder& b_;
  Dice& dice_;
  int depth_ = 0;
};

}  // namespace

Case SliceableBodiesCase(uint64_t seed) {
  Dice dice(seed);
  Builder b;
  const TensorType type = {
      kF32, {dice.Between(4, 11), dice.Between(2, 3), dice.Between(2, 4)}};
  const Tensor x = b.Input("x", type);
  Tensor y = SliceableBodies(b, dice).Control(CumSum(x, 2), x + 1);
  // The slices ahead of these overlap, or are not all needed.
  if (seed % 4 == 1) y = Slice(y, 0, {1}) + Slice(y, 0, {0, -1});
  if (seed % 4 == 2) y = sluice::Concat({y, x}, 0);
  b.Output("y", Sum(y, dice.Between(0, 2)));
  CHECK_OK(b.status());
  Case test = {absl::StrCat("sliceable bodies, SLUICE_SEEDS=", seed),
               b.Build().value()};
  test.actions.push_back({.given = {dice.Integers(type, -2, 2)}});
  return WithExpectations(std::move(test));
}

Case SliceableCase(uint64_t seed) {
  Dice dice(seed);
  Builder b;
  const TensorType type = {kF32,
                           {dice.Between(1, 3), dice.Between(1, 3),
                            dice.Between(7, 19), dice.Between(2, 4)}};
  const Tensor x = b.Input("x", type);
  const auto net = [&](const Tensor& given) {
    const Tensor y =
        SliceableNet(b, dice).Through(given + 1, dice.Between(2, 6));
    if (seed % 2 == 1) return LossAndGradients(b, dice, y);
    return std::vector{dice.OneIn(2) ? y : Sum(y, dice.Between(0, 3))};
  };
  std::vector<Tensor> results;
  if (seed % 5 == 3) {
    const Subgraph whole = b.Subgraph("net", net, x);
    InSequence in_order;
    results = Call(whole, {x * 2}).outputs();
    results.push_back(Call(whole, {x}).output(0));
  } else if (seed % 5 == 4) {
    const auto pass = [&](const Tensor& given) {
      return Rem(given + Sum(Rem(net(given)[0], 3)), 3);
    };
    results = Repeat(2, {b.Subgraph("pass", pass, x), {x}}).outputs();
  } else {
    results = net(x);
  }
  for (int i = 0; i < results.size(); ++i)
    b.Output(absl::StrCat("y", i), results[i]);
  CHECK_OK(b.status());
  Case test = {absl::StrCat("sliceable, SLUICE_SEEDS=", seed),
               b.Build().value()};
  test.actions.push_back({.given = {dice.Integers(type, -2, 2)}});
  return WithExpectations(std::move(test));
}

}  // namespace sluice::conformance
