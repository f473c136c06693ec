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

// Some rules add ops for each tap, or each overlapping window, up to this many.
constexpr int64_t kMostTaps = 128;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

Ints WithEntry(Ints list, int64_t index, int64_t value) {
  list[index] = value;
  return list;
}

Shape SpatialPart(const Shape& shape) {
  return {shape.begin() + 2, shape.end()};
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

  // The batch axis may be padded too.
  Tensor Unfold(Tensor x, double padding, int64_t before = 0,
                int64_t after = 0) const {
    Shape padded = x.shape();
    if (!x.ok()) return x;
    padded[0] += before + after;
    for (int i = 0; i < window_.size(); ++i) {
      padded[1 + i] = Blocks(i) * sliding_.strides[i];
    }
    x = Shifted(x, WithEntry(Offsets(1), 0, before), padded, padding);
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

  // How many windows can hold one element.
  int64_t Overlap() const { return ElementCount(Spans()); }

  // Fold without the unfolded tensor, for windows that overlap little. Each
  // element of x gets the sum of `term` over the windows that hold it. That is
  // given the element, and the window's entry of each of `by_window`.
  Tensor SumOverWindows(
      const TensorType& type, const Tensor& x, const Tensors& by_window,
      absl::FunctionRef<Tensor(const Tensor&, const Tensors&)> term) const {
    const int64_t count = std::ssize(window_);
    const Shape spans = Spans();
    // Each axis as two, the blocks and the places in a block.
    Shape padded = type.shape, blocked = {type.shape[0]}, wider = type.shape;
    Ints lead(count + 2);
    for (int i = 0; i < count; ++i) {
      padded[1 + i] = Blocks(i) * sliding_.strides[i];
      blocked.insert(blocked.end(), {Blocks(i), sliding_.strides[i]});
      lead[1 + i] = spans[i] - 1;
      wider[1 + i] = Blocks(i) + lead[1 + i];
    }
    blocked.push_back(type.shape.back());
    const Tensor elements =
        x.ok() ? Reshaped(Shifted(x, Offsets(1), padded,
                                  std::numeric_limits<double>::quiet_NaN()),
                          blocked)
               : x;
    Tensors tables;
    for (const Tensor& table : by_window)
      tables.push_back(Shifted(table, lead, wider));

    Tensor sum;
    for (int64_t way = 0; way < Overlap(); ++way) {
      Ints starts(count + 2);
      Shape sizes = type.shape, spread = blocked;
      Tensor is_tap;
      for (int64_t i = 0, rest = way; i < count; rest /= spans[i++]) {
        starts[1 + i] = lead[1 + i] - rest % spans[i];
        sizes[1 + i] = Blocks(i);
        spread[2 + 2 * i] = 1;
        const Tensor here = IsTap(i, rest % spans[i]);
        if (here.ok()) is_tap = is_tap.ok() ? is_tap & here : here;
      }
      Tensors entries;
      for (const Tensor& table : tables)
        entries.push_back(Reshaped(Box(table, starts, sizes), spread));
      const Tensor all = Broadcast(term(elements, entries), blocked);
      sum = Plus(sum, is_tap.ok() ? Select(is_tap, all, 0) : all);
    }
    return Shifted(Reshaped(sum, padded), Offsets(-1), type.shape);
  }

  // The elements that each window has at one tap, for all taps.
  Tensors Taps(const Tensor& x, double padding) const {
    const int64_t count = std::ssize(window_);
    Shape padded = x.shape();
    if (!x.ok()) return {x};
    for (int i = 0; i < count; ++i)
      padded[1 + i] = Blocks(i) * sliding_.strides[i];
    const Tensor whole = Shifted(x, Offsets(1), padded, padding);
    Tensors taps;
    for (int64_t tap = 0; tap < ElementCount(window_); ++tap) {
      Ints starts(count + 2);
      for (int64_t i = count - 1, rest = tap; i >= 0; rest /= window_[i--])
        starts[1 + i] = rest % window_[i] * sliding_.dilations[i];
      taps.push_back(Emit(
          prim::Slice{starts,
                      Joined(Joined({padded[0]}, positions_), {padded.back()}),
                      Joined(Joined({1}, sliding_.strides), {1})},
          {whole}));
    }
    return taps;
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
  // By axis: the blocks that a window reaches into.
  Shape Spans() const {
    Shape spans(window_.size());
    for (int i = 0; i < spans.size(); ++i)
      spans[i] = DivideUp(Reach(i), sliding_.strides[i]);
    return spans;
  }
  // Which places of a window's block j along axis i are taps, to broadcast
  // against the blocked x. An empty handle if all are.
  Tensor IsTap(int i, int64_t j) const {
    const int64_t stride = sliding_.strides[i];
    if (sliding_.dilations[i] == 1 && (j + 1) * stride <= Reach(i)) return {};
    Shape line(2 * (window_.size() - i), 1);
    line[0] = stride;
    const Tensor place = Emit(prim::Iota{kI64, line, 0}, {}) + j * stride;
    const Tensor is_inside = place < Reach(i);
    return is_inside & Equal(place % sliding_.dilations[i], 0);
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
  const WindowLayout layout(conv.sliding, SpatialPart(weights), x.shape(),
                            g.shape());
  const Shape places = Joined({g.shape()[0]}, SpatialPart(g.shape()));
  const Tensor terms = Widened(
      Reshaped(MoveAxis(g, 1, -1),
               Joined(places, {conv.groups, weights[0] / conv.groups})));
  Tensors taps = layout.Taps(MoveAxis(x, 1, -1), 0);
  for (Tensor& tap : taps) {
    const Tensor products = terms * Widened(ExpandDims(tap, -1));
    tap = Reshape(Sum(products, Consecutive(0, std::ssize(places))), {1, -1});
  }
  return Narrowed(Reshaped(SwapAxes(Concat(taps, 0), 0, 1), weights),
                  g.dtype());
}

// The weights' gradient over some images, as [groups, outputs, taps *
// channels]. The first spatial axis has stride 1 and is not unfolded: once it
// is outermost, each of its taps sees one stretch of the same matrix.
Tensor WeightGradientByLines(const prim::Conv& conv, const Tensor& x,
                             const Tensor& g, const Shape& weights) {
  if (!x.ok() || !g.ok()) return x.ok() ? g : x;
  // The first axis and the images change roles.
  prim::Sliding rest = conv.sliding;
  rest.pad_low[0] = rest.pad_high[0] = 0;
  const Ints window = WithEntry(SpatialPart(weights), 0, 1);
  const Tensor lines = SwapAxes(x, 0, 2);
  const Tensor results = SwapAxes(g, 0, 2);
  const WindowLayout layout(rest, window, lines.shape(), results.shape());
  const Tensor unfolded =
      layout.Unfold(MoveAxis(lines, 1, -1), 0, conv.sliding.pad_low[0],
                    conv.sliding.pad_high[0]);
  const Tensor windows =
      Reshape(unfolded, {-1, ElementCount(window), conv.groups, weights[1]});
  const Tensor matrix =
      Reshape(MoveAxis(windows, 2, 0),
              {conv.groups, -1, ElementCount(window) * weights[1]});
  const Tensor left = Reshape(SwapAxes(results, 0, 1),
                              {conv.groups, weights[0] / conv.groups, -1});
  const int64_t line = ElementCount(SpatialPart(results.shape()));
  Tensors parts;
  for (int64_t tap = 0; tap < weights[2]; ++tap) {
    const int64_t first = tap * conv.sliding.dilations[0] * line;
    parts.push_back(
        MatMul(left, Slice(matrix, 1, {first, first + g.shape()[2] * line})));
  }
  return Concat(parts, 2);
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
  const bool is_depthwise = conv.groups > 1 && weights[1] == 1;
  if (is_depthwise && slot == 1 && ElementCount(window) <= kMostTaps) {
    return DepthwiseWeightGradient(conv, other, g, weights);
  }
  if (is_depthwise && slot == 0 &&
      std::ranges::max(conv.sliding.strides) <= 2) {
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
  const bool by_lines =
      conv.sliding.strides[0] == 1 && window[0] > 1 && window[0] <= kMostTaps;
  const int64_t fit = room * (by_lines ? window[0] : 1) /
                      ElementCount(layout.Unfolded(1, input[1]));
  const int64_t step =
      DivideUp(batch, DivideUp(batch, std::max<int64_t>(fit, 1)));
  Tensor sum;
  for (int64_t first = 0; first < batch; first += step) {
    auto images = [&](const Tensor& x) {
      return Box(x, WithEntry(Ints(x.rank()), 0, first),
                 WithEntry(x.shape(), 0, std::min(step, batch - first)));
    };
    if (by_lines) {
      const Tensor some = images(other);
      sum = Plus(sum, WeightGradientByLines(conv, some, images(g), weights));
      continue;
    }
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
  const TensorType type = {
      g.dtype(), Joined(Joined({input[0]}, SpatialPart(input)), {input[1]})};
  // A term of the input's size for each overlap, against a few copies of all
  // windows.
  const bool is_small =
      layout.Overlap() <= kMostTaps && ElementCount(pool.window) <= kMostTaps &&
      layout.Overlap() * type.element_count() <=
          4 * ElementCount(pool.window) * g.type().element_count();
  if (is_small && pool.combiner == Combiner::kSum) {
    return MoveAxis(
        layout.SumOverWindows(
            type, {}, {MoveAxis(g, 1, -1)},
            [](const Tensor&, const Tensors& entries) { return entries[0]; }),
        -1, 1);
  }
  if (is_small && pool.combiner != Combiner::kProduct) {
    const Tensor x = MoveAxis(forward.operand(0), 1, -1);
    const Tensor extreme = MoveAxis(forward.result(), 1, -1);
    Tensor ties;
    for (const Tensor& tap : layout.Taps(x, padding))
      ties = Plus(ties, Cast(Equal(tap, extreme), type.dtype));
    const auto term = [](const Tensor& element, const Tensors& entries) {
      return Select(Equal(element, entries[1]), entries[0], 0);
    };
    return MoveAxis(layout.SumOverWindows(
                        type, x, {MoveAxis(g, 1, -1) / ties, extreme}, term),
                    -1, 1);
  }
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
