// The gradients of convolution and pooling.
//
// Once its windows are laid out side by side, a convolution is a matrix product
// and a pool is a reduction. All of it is done with the channels last, which is
// how the backends keep images.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/gradients/pullbacks.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/nn.h"
#include "sluice/ops/reduction.h"

namespace sluice::internal {
namespace {

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

Ints WithEntry(Ints list, int64_t index, int64_t value) {
  list[index] = value;
  return list;
}

Shape SpatialPart(const Shape& shape) {
  return {shape.begin() + 2, shape.end()};
}

// Negative axes count from the end.
Tensor MoveAxis(const Tensor& x, int from, int to) {
  if (!x.ok()) return x;
  Ints order = Consecutive(0, x.rank());
  from = (from + x.rank()) % x.rank();
  order.erase(order.begin() + from);
  order.insert(order.begin() + (to + x.rank()) % x.rank(), from);
  return Transposed(x, order);
}

// Moves x by `offsets` within a tensor of `shape`, padding and cropping.
Tensor Shifted(const Tensor& x, const Ints& offsets, const Shape& shape,
               double padding = 0) {
  if (!x.ok()) return x;
  Ints low, high, starts;
  for (int i = 0; i < shape.size(); ++i) {
    low.push_back(std::max<int64_t>(offsets[i], 0));
    high.push_back(std::max<int64_t>(shape[i] - offsets[i] - x.shape()[i], 0));
    starts.push_back(low[i] - offsets[i]);
  }
  const Ints none(shape.size());
  return Box(low == none && high == none ? x : Pad(x, low, high, padding),
             starts, shape);
}

// Between [N, spatial..., C] and [N, positions..., window..., C].
//
// Cut an axis into blocks of one stride. Window p then begins with block p, so
// the j-th blocks of all windows are one slice. Windows that do not overlap are
// only a reshape.
class WindowLayout {
 public:
  // `input` and `output` are the op's, with the channels second.
  WindowLayout(const prim::Sliding& sliding, const Ints& window,
               const Shape& input, const Shape& output)
      : sliding_(sliding),
        window_(window),
        extents_(SpatialPart(input)),
        positions_(SpatialPart(output)) {}

  Tensor Unfold(Tensor x, double padding) const {
    Shape padded = x.shape();
    if (!x.ok()) return x;
    for (int i = 0; i < window_.size(); ++i) {
      padded[1 + i] = Blocks(i) * sliding_.strides[i];
    }
    x = Shifted(x, Offsets(1), padded, padding);
    for (int i = 0; i < window_.size() && x.ok(); ++i) {
      const int64_t stride = sliding_.strides[i];
      Shape split = WithEntry(x.shape(), 1 + i, stride);
      split.insert(split.begin() + 1 + i, Blocks(i));
      const Tensor blocks = MoveAxis(Reshaped(x, split), 2 + i, -2);
      if (!blocks.ok()) return blocks;
      const int inner = blocks.rank() - 2;
      Shape sizes = WithEntry(blocks.shape(), 1 + i, positions_[i]);
      Tensors parts;
      for (int64_t j = 0; j * stride < Reach(i); ++j) {
        sizes[inner] = std::min(stride, Reach(i) - j * stride);
        parts.push_back(
            Box(blocks, WithEntry(Ints(sizes.size()), 1 + i, j), sizes));
      }
      x = parts.size() == 1 ? parts[0] : Concat(parts, inner);
      if (sliding_.dilations[i] > 1) {
        x = Slice(x, inner, {.step = sliding_.dilations[i]});
      }
    }
    return x;
  }

  // Adds each element of each window to the place that it came from.
  Tensor Fold(Tensor x) const {
    for (int i = static_cast<int>(window_.size()) - 1; i >= 0 && x.ok(); --i) {
      const int64_t stride = sliding_.strides[i];
      const int inner = x.rank() - 2;
      const Ints zeros(x.rank());
      Shape sizes = x.shape();
      x = Embed(x, zeros,
                WithEntry(Ints(x.rank(), 1), inner, sliding_.dilations[i]),
                WithEntry(sizes, inner, Reach(i)));
      Shape blocks =
          WithEntry(WithEntry(sizes, inner, stride), 1 + i, Blocks(i));
      Tensor sum;
      for (int64_t j = 0; j * stride < Reach(i); ++j) {
        sizes[inner] = std::min(stride, Reach(i) - j * stride);
        const Tensor part = Box(x, WithEntry(zeros, inner, j * stride), sizes);
        sum = Plus(sum, Shifted(part, WithEntry(zeros, 1 + i, j), blocks));
      }
      blocks.erase(blocks.begin() + inner);
      blocks[1 + i] *= stride;
      x = Reshaped(MoveAxis(sum, inner, 2 + i), blocks);
    }
    if (!x.ok()) return x;
    return Shifted(
        x, Offsets(-1),
        Joined(Joined({x.shape()[0]}, extents_), {x.shape().back()}));
  }

  Shape Unfolded(int64_t batch, int64_t channels) const {
    return Joined(Joined(Joined({batch}, positions_), window_), {channels});
  }

 private:
  int64_t Reach(int i) const {
    return (window_[i] - 1) * sliding_.dilations[i] + 1;
  }
  int64_t Blocks(int i) const {
    return positions_[i] - 1 + DivideUp(Reach(i), sliding_.strides[i]);
  }
  Ints Offsets(int sign) const {
    Ints offsets = Joined(Joined({0}, sliding_.pad_low), {0});
    for (int64_t& offset : offsets) offset *= sign;
    return offsets;
  }

  prim::Sliding sliding_;
  Ints window_;
  Shape extents_;
  Shape positions_;
};

// With strides of 1: a convolution with the weights turned around.
Tensor ConvolveBack(const prim::Conv& conv, const Tensor& g,
                    const Tensor& weights, const Shape& input) {
  const Shape& shape = weights.shape();
  const Shape window = SpatialPart(shape);
  const int64_t outputs = shape[0] / conv.groups;
  const Tensor grouped =
      Reshaped(weights, Joined({conv.groups, outputs, shape[1]}, window));
  const Tensor turned = Reverse(
      Reshaped(SwapAxes(grouped, 1, 2), Joined({input[1], outputs}, window)),
      Consecutive(2, g.rank()));
  prim::Conv back = conv;
  Ints starts = {0, 0};
  for (int i = 0; i < window.size(); ++i) {
    const int64_t overhang = (window[i] - 1) * conv.sliding.dilations[i];
    for (int64_t* pad : {&back.sliding.pad_low[i], &back.sliding.pad_high[i]}) {
      *pad = std::max<int64_t>(overhang - *pad, 0);
    }
    starts.push_back(std::max<int64_t>(conv.sliding.pad_low[i] - overhang, 0));
  }
  return Box(Emit(back, {g, turned}), starts, input);
}

// The gradient of weights whose groups have one input channel each. As matrices
// those would be single columns, so each tap is a sum of products instead.
Tensor DepthwiseWeightGradient(const prim::Conv& conv, const Tensor& x,
                               const Tensor& g, const Shape& weights) {
  const Shape window = SpatialPart(weights);
  const int64_t count = std::ssize(window);
  const prim::Sliding& sliding = conv.sliding;
  const Tensor padded =
      Pad(MoveAxis(x, 1, -1), Joined(Joined({0}, sliding.pad_low), {0}),
          Joined(Joined({0}, sliding.pad_high), {0}));
  const Shape places = Joined({g.shape()[0]}, SpatialPart(g.shape()));
  const Tensor terms = Widened(
      Reshaped(MoveAxis(g, 1, -1),
               Joined(places, {conv.groups, weights[0] / conv.groups})));
  Tensors taps;
  for (int64_t tap = 0; tap < ElementCount(window); ++tap) {
    Ints starts(count + 2);
    for (int64_t i = count - 1, rest = tap; i >= 0; rest /= window[i--])
      starts[1 + i] = rest % window[i] * sliding.dilations[i];
    const Tensor seen =
        Emit(prim::Slice{starts, Joined(places, {conv.groups}),
                         Joined(Joined({1}, sliding.strides), {1})},
             {padded});
    const Tensor products = terms * Widened(ExpandDims(seen, -1));
    taps.push_back(Reshape(Sum(products, Consecutive(0, count + 1)), {1, -1}));
  }
  return Narrowed(Reshaped(SwapAxes(Concat(taps, 0), 0, 1), weights),
                  g.dtype());
}

}  // namespace

Tensor ConvPullback(const prim::Conv& conv, const Forward& forward, int slot) {
  const Tensor& g = forward.gradients[0];
  Tensor other = forward.operand(1 - slot);
  if (!other.ok()) return other;
  const Shape& input = forward.types[0].shape;
  const Shape& weights = forward.types[1].shape;
  const Shape window = SpatialPart(weights);
  if (slot == 0 && conv.sliding.strides == Ints(window.size(), 1)) {
    return ConvolveBack(conv, g, other, input);
  }
  constexpr int64_t kMostTaps = 128;
  if (conv.groups > 1 && weights[1] == 1 && ElementCount(window) <= kMostTaps) {
    if (slot == 1) return DepthwiseWeightGradient(conv, other, g, weights);
    // A stride leaves out results, whose gradient is then zero.
    prim::Conv dense = conv;
    Shape all = g.shape();
    for (int i = 0; i < window.size(); ++i) {
      const prim::Sliding& sliding = conv.sliding;
      all[2 + i] = input[2 + i] + sliding.pad_low[i] + sliding.pad_high[i] -
                   (window[i] - 1) * sliding.dilations[i];
      dense.sliding.strides[i] = 1;
    }
    const auto last = [](Ints list) {
      std::rotate(list.begin() + 1, list.begin() + 2, list.end());
      return list;
    };
    const Tensor spread =
        Embed(MoveAxis(g, 1, -1), Ints(g.rank()),
              last(Joined({1, 1}, conv.sliding.strides)), last(all));
    return ConvolveBack(dense, MoveAxis(spread, -1, 1), other, input);
  }

  const WindowLayout layout(conv.sliding, window, input, g.shape());
  const int64_t batch = input[0];
  const int64_t groups = conv.groups;
  const int64_t taps = ElementCount(window);
  const int64_t outputs = weights[0] / groups;
  const int64_t channels = weights[1];
  // [groups, positions of all images, outputs].
  auto as_rows = [&](const Tensor& part) {
    return SwapAxes(Reshape(MoveAxis(part, 1, -1), {-1, groups, outputs}), 0,
                    1);
  };
  if (slot == 0) {
    const Tensor matrix =
        Reshaped(MoveAxis(other, 1, -1), {groups, outputs, taps * channels});
    const Tensor windows =
        Reshape(MatMul(as_rows(g), matrix), {groups, -1, taps, channels});
    return MoveAxis(layout.Fold(Reshaped(MoveAxis(windows, 0, 2),
                                         layout.Unfolded(batch, input[1]))),
                    -1, 1);
  }

  // A few images at a time, so that their windows take no more memory than one
  // of the op's own tensors.
  constexpr int64_t kFewElements = 1 << 18;
  const int64_t room = std::max({ElementCount(input), ElementCount(weights),
                                 g.type().element_count(), kFewElements});
  const int64_t fit = room / ElementCount(layout.Unfolded(1, input[1]));
  const int64_t step =
      DivideUp(batch, DivideUp(batch, std::max<int64_t>(fit, 1)));
  Tensor sum;
  for (int64_t first = 0; first < batch; first += step) {
    auto images = [&](const Tensor& x) {
      return Box(x, WithEntry(Ints(x.rank()), 0, first),
                 WithEntry(x.shape(), 0, std::min(step, batch - first)));
    };
    const Tensor windows =
        Reshape(layout.Unfold(MoveAxis(images(other), 1, -1), 0),
                {-1, taps, groups, channels});
    const Tensor matrix =
        Reshape(MoveAxis(windows, 2, 0), {groups, -1, taps * channels});
    sum = Plus(sum, MatMul(SwapAxes(as_rows(images(g)), 1, 2), matrix));
  }
  return MoveAxis(
      Reshaped(sum, Joined(Joined({weights[0]}, window), {channels})), -1, 1);
}

Tensor PoolPullback(const prim::Pool& pool, const Forward& forward) {
  const Tensor& g = forward.gradients[0];
  const Shape& input = forward.types[0].shape;
  const WindowLayout layout(pool.sliding, pool.window, input, g.shape());
  const int64_t count = std::ssize(pool.window);
  // NaN ties with nothing.
  const double padding = pool.combiner == Combiner::kProduct
                             ? 1
                             : std::numeric_limits<double>::quiet_NaN();
  const Tensor windows = ReducePullback(
      {pool.combiner, Consecutive(1 + count, 1 + 2 * count)},
      MoveAxis(g, 1, -1), layout.Unfolded(input[0], input[1]),
      [&] {
        return layout.Unfold(MoveAxis(forward.operand(0), 1, -1), padding);
      },
      [&] { return MoveAxis(forward.result(), 1, -1); });
  return MoveAxis(layout.Fold(windows), -1, 1);
}

}  // namespace sluice::internal
