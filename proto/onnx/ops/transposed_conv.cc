// Each phase of the strides has its own taps of the kernel. One convolution
// gives all phases that have as many taps, as channels, which are then
// interleaved. The kernel is never filled up with zeros, which would spread a
// NaN to results that it does not reach.

#include "sluice/proto/onnx/ops/transposed_conv.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

constexpr int64_t kMostConvolutions = 1024;

// Consecutive phases along one axis. Phase `first + i` has the kernel's entries
// `entry + i + j * period`, for each j below `taps`.
struct Phases {
  int64_t first;
  int64_t count;
  int64_t entry;
  int64_t taps;
  int64_t delay;  // In strides, of the first tap.
};

struct SpreadAxis {
  int64_t stride;
  int64_t period;
  int64_t dilation;          // In strides, from tap to tap.
  int64_t growth;            // In strides, of the result over the input.
  std::vector<Phases> runs;  // Ascending. A phase that is in none is zero.
};

SpreadAxis PlanAxis(int64_t size, int64_t stride, int64_t dilation) {
  const int64_t shared = std::gcd(stride, dilation);
  SpreadAxis axis = {stride, stride / shared, dilation / shared,
                     (size - 1) * dilation / stride};
  const int64_t entries = std::min(size, axis.period);
  for (int64_t entry = 0;
       entry < entries && axis.runs.size() <= kMostConvolutions;) {
    const int64_t end = dilation > 1            ? entry + 1
                        : entry < size % stride ? size % stride
                                                : entries;
    axis.runs.push_back({entry * dilation % stride, end - entry, entry,
                         (size - 1 - entry) / axis.period + 1,
                         entry * dilation / stride});
    entry = end;
  }
  std::ranges::sort(axis.runs, {}, &Phases::first);
  return axis;
}

struct Spreader {
  // For one run of each axis: [N, places, phases, places, phases..., groups,
  // channels]. The channels stay innermost, as convolutions like them.
  Tensor ConvolveRuns(const std::vector<Phases>& runs) const {
    const auto count = std::ssize(axes);
    Tensor kernel = SplitAxis(weights, 0, groups);
    ConvOptions options = {.groups = groups};
    Shape phases = {groups};
    Ints order = {0};
    Ints tap_axes;
    for (int i = 0; i < count; ++i) {
      if (!kernel.ok()) return kernel;
      const Phases& run = runs[i];
      const SpreadAxis& axis = axes[i];
      const int64_t at = 3 + 2 * i;
      const int64_t missing =
          run.taps * axis.period - (Extent(kernel, at) - run.entry);
      Ints low(kernel.rank());
      Ints high(kernel.rank());
      low[at] = -run.entry;
      high[at] = missing;
      kernel = Slice(SplitAxis(PadOrCrop(kernel, low, high), at, run.taps),
                     at + 1, {0, run.count});
      options.padding.push_back((run.taps - 1) * axis.dilation + run.delay);
      options.padding_high.push_back(axis.growth - run.delay);
      options.dilations.push_back(axis.dilation);
      phases.push_back(run.count);
      tap_axes.push_back(at);
      order.push_back(at + 1);
    }
    order.insert(order.end(), {2, 1});
    order.insert(order.end(), tap_axes.begin(), tap_axes.end());
    kernel =
        MergeAxes(Transpose(Reverse(kernel, tap_axes), order), 0, count + 2);
    phases.push_back(Extent(weights, 1));
    order = {0};
    for (int i = 0; i < count; ++i)
      order.insert(order.end(), {count + 3 + i, 2 + i});
    order.insert(order.end(), {1, count + 2});
    return Transpose(ReplaceAxes(Conv(x, kernel, options), 1, 2, phases),
                     order);
  }

  // The same, with all phases of the axes after those that `chosen` has.
  Tensor Join(std::vector<Phases> chosen) const {
    if (chosen.size() == axes.size()) return ConvolveRuns(chosen);
    const SpreadAxis& axis = axes[chosen.size()];
    const int64_t at = 2 + 2 * std::ssize(chosen);
    chosen.emplace_back();
    Tensors pieces;
    for (int i = 0; i < axis.runs.size(); ++i) {
      chosen.back() = axis.runs[i];
      const Tensor piece = Join(chosen);
      if (!piece.ok()) return piece;
      Ints high(piece.rank());
      const int64_t next =
          i + 1 < axis.runs.size() ? axis.runs[i + 1].first : axis.stride;
      high[at] = next - axis.runs[i].first - axis.runs[i].count;
      pieces.push_back(PadOrCrop(piece, Ints(piece.rank()), high));
    }
    return pieces.size() == 1 ? pieces.front() : Concat(pieces, at);
  }

  Tensor x;
  Tensor weights;
  int64_t groups;
  std::vector<SpreadAxis> axes;
};

}  // namespace

Tensor SpreadAndConvolve(Context& n, const Tensor& x, const Tensor& weights,
                         const prim::Sliding& sliding, int64_t groups) {
  Spreader spreader = {x, weights, groups};
  int64_t convolutions = 1;
  for (int i = 0; i < sliding.strides.size(); ++i) {
    spreader.axes.push_back(PlanAxis(Extent(weights, 2 + i), sliding.strides[i],
                                     sliding.dilations[i]));
    convolutions *= std::ssize(spreader.axes.back().runs);
  }
  if (convolutions > kMostConvolutions) {
    return n.Refuse("its strides and dilations need more than ",
                    kMostConvolutions, " convolutions");
  }
  const Tensor y = spreader.Join({});
  Shape merged = {Extent(y, 0)};
  for (int axis = 1; axis < y.rank(); axis += 2)
    merged.push_back(Extent(y, axis, axis + 2));
  return MoveAxis(Reshape(y, merged), std::ssize(merged) - 1, 1);
}

}  // namespace sluice::onnx
