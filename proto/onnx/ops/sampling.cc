// Ops that sample a tensor between its elements.
//
// A resize is separable, and its positions are known at import. So each axis in
// turn becomes a few weighted lookups through tables.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "sluice/ir/limits.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

// The cubic kernel, for a distance up to 1 and between 1 and 2.
auto NearCubic(const auto& x, double a) {
  return ((a + 2) * x - (a + 3)) * x * x + 1;
}
auto FarCubic(const auto& x, double a) {
  return (((x - 5) * x + 8) * x - 4) * a;
}

struct Resizing {
  std::string_view mode;
  std::string_view transformation = "asymmetric";
  std::string_view rounding = "floor";
  double cubic_a = -0.75;
  bool antialias = false;
  bool exclude_outside = false;
  float extrapolation = 0;
};

struct ResizedAxis {
  int64_t axis;
  double extent;
  double length;  // The new extent, before it is rounded to `size`.
  double size;
  double crop_start = 0;
  double crop_end = 1;
};

// Where element i of the result lies in the input.
double SourceOf(const Resizing& how, const ResizedAxis& axis, double i) {
  const std::string_view name = how.transformation;
  // In f32, as in other runtimes, so that the same neighbour is the nearest.
  const auto scale = static_cast<float>(axis.length / axis.extent);
  const float centered = (static_cast<float>(i) + 0.5f) / scale - 0.5f;
  if (name == "half_pixel") return centered;
  if (name == "pytorch_half_pixel") return axis.size > 1 ? centered : 0;
  if (name == "half_pixel_symmetric") {
    return centered + axis.extent / 2 * (1 - axis.size / axis.length);
  }
  if (name == "tf_half_pixel_for_nn")
    return (static_cast<float>(i) + 0.5f) / scale;
  if (name == "asymmetric") return static_cast<float>(i) / scale;
  const double span = (axis.crop_end - axis.crop_start) * (axis.extent - 1);
  const double start = axis.crop_start * (axis.extent - 1);
  if (axis.size > 1) return start + i * span / (axis.size - 1);
  return name == "align_corners" ? 0 : start + span / 2;
}

double Nearest(std::string_view rounding, double x) {
  if (rounding == "floor") return std::floor(x);
  if (rounding == "ceil") return std::ceil(x);
  return rounding == "round_prefer_ceil" ? std::floor(x + 0.5)
                                         : std::ceil(x - 0.5);
}

double KernelAt(const Resizing& how, double distance) {
  if (how.mode == "linear") return std::max(1 - distance, 0.0);
  if (distance <= 1) return NearCubic(distance, how.cubic_a);
  return distance < 2 ? FarCubic(distance, how.cubic_a) : 0;
}

// The weighted sum of the neighbours of each of `sources`.
Tensor Interpolate(Context& n, const Tensor& x, const Resizing& how,
                   const ResizedAxis& axis,
                   const std::vector<double>& sources) {
  constexpr double kMostTaps = 1024;
  const double narrowing =
      how.antialias ? std::min(axis.length / axis.extent, 1.0) : 1;
  const double radius = std::ceil((how.mode == "linear" ? 1 : 2) / narrowing);
  if (!IsFloat(x.dtype()) || !(2 * radius <= kMostTaps)) {
    return n.Refuse("interpolation needs floats, and at most ", kMostTaps,
                    " neighbours");
  }
  const int taps = 2 * static_cast<int>(radius);
  if (!n.AllowTable(taps * std::ssize(sources))) return x;
  std::vector<Ints> places(taps);
  std::vector<std::vector<double>> weights(taps);
  for (double source : sources) {
    double total = 0;
    for (int tap = 0; tap < taps; ++tap) {
      const double place = std::floor(source) + 1 - radius + tap;
      const double inside = std::clamp(place, 0.0, axis.extent - 1);
      places[tap].push_back(static_cast<int64_t>(inside));
      total += weights[tap].emplace_back(
          how.exclude_outside && place != inside
              ? 0
              : KernelAt(how, std::abs(place - source) * narrowing));
    }
    for (std::vector<double>& weight : weights) weight.back() /= total;
  }
  Tensor sum;
  for (int tap = 0; tap < taps; ++tap) {
    const Tensor weight =
        Along(Cast(n.Constant(weights[tap]), x.dtype()), axis.axis, x.rank());
    Tensor term = Take(x, n.Constant(places[tap]), axis.axis) * weight;
    // What has no weight is no neighbour, even if it is NaN.
    if (std::ranges::count(weights[tap], 0.0) > 0)
      term = Select(Equal(weight, 0), 0, term);
    sum = tap == 0 ? term : sum + term;
  }
  return sum;
}

// Also marks, in `outside`, the results whose source lies beyond the input.
Tensor ResizeAxis(Context& n, const Tensor& x, const Resizing& how,
                  const ResizedAxis& axis, std::optional<Tensor>& outside) {
  const bool crops = how.transformation == "tf_crop_and_resize";
  if (axis.length == axis.extent && axis.crop_start == 0 &&
      axis.crop_end == 1) {
    return x;
  }
  if (!(axis.size >= 0 && axis.size <= kMaxTensorBytes) || axis.extent == 0) {
    return n.Invalid("cannot resize axis ", axis.axis, " of ", x, " to ",
                     axis.size);
  }
  // The standard's text and its reference disagree about this case.
  if ((crops || how.transformation == "align_corners") &&
      static_cast<float>(axis.length) != axis.size) {
    return n.Refuse(how.transformation, " with a scale that gives no whole ",
                    "size is not supported");
  }
  if (!n.AllowTable(static_cast<int64_t>(axis.size))) return x;
  std::vector<double> sources(static_cast<size_t>(axis.size));
  std::vector<uint8_t> beyond;
  for (int i = 0; i < sources.size(); ++i) {
    sources[i] = SourceOf(how, axis, i);
    if (!std::isfinite(sources[i])) return n.Invalid("the roi is not finite");
    beyond.push_back(sources[i] < 0 || sources[i] > axis.extent - 1);
  }
  if (crops) {
    const Tensor mask =
        Along(Cast(n.Constant(beyond), kBool), axis.axis, x.rank());
    outside = outside ? *outside | mask : mask;
  }
  if (how.mode != "nearest") return Interpolate(n, x, how, axis, sources);
  // Before opset 11, shrinking rounds up.
  const std::string_view rounding =
      n.opset() < 11 && axis.length < axis.extent ? "ceil" : how.rounding;
  Ints places;
  for (double source : sources) {
    places.push_back(static_cast<int64_t>(
        std::clamp(Nearest(rounding, source), 0.0, axis.extent - 1)));
  }
  return Take(x, n.Constant(places), axis.axis);
}

Resizing ReadResizing(Context& n) {
  Resizing how = {.mode = n.Choice("mode", {"nearest", "linear", "cubic"})};
  if (n.opset() < 11) return how;
  how.transformation = n.Choice(
      "coordinate_transformation_mode",
      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric",
       "align_corners", "tf_crop_and_resize", "tf_half_pixel_for_nn"});
  how.rounding =
      n.Choice("nearest_mode",
               {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  how.cubic_a = n.Float("cubic_coeff_a", -0.75f);
  how.antialias = n.Flag("antialias");
  how.exclude_outside = n.Flag("exclude_outside");
  how.extrapolation = n.Float("extrapolation_value", 0);
  return how;
}

std::vector<ResizedAxis> ReadResizedAxes(Context& n, const Resizing& how) {
  const Tensor x = n.Input(0);
  const Ints listed =
      n.Axes(n.Get<Ints>("axes", Consecutive(0, x.rank())), x.rank());
  auto given = [&](int input) {
    return n.Has(input) && n.Input(input).type().element_count() > 0;
  };
  const bool crops = given(1) && how.transformation == "tf_crop_and_resize";
  const bool by_size = !given(2) && given(3);
  const std::vector<double> roi =
      crops ? n.KnownFloats(1) : std::vector<double>();
  std::vector<double> amounts;
  if (n.opset() < 9) {
    const auto scales = n.Get<std::vector<float>>("scales");
    amounts.assign(scales.begin(), scales.end());
  } else {
    amounts = n.KnownFloats(by_size ? 3 : n.opset() < 11 ? 1 : 2);
  }
  const std::string_view policy = n.Choice(
      "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (amounts.size() != listed.size() ||
      (crops && roi.size() != 2 * listed.size())) {
    n.Invalid("its scales, sizes or roi do not match the axes");
    return {};
  }
  std::vector<ResizedAxis> axes;
  std::vector<double> scales;
  for (int i = 0; i < listed.size(); ++i) {
    const auto extent = static_cast<double>(Extent(x, listed[i]));
    const double length = by_size ? amounts[i] : extent * amounts[i];
    // Runtimes round this product to f32, where 10 times 0.7 is 7.
    const double size = std::floor(static_cast<float>(length));
    axes.push_back({listed[i], extent, length, size, crops ? roi[i] : 0,
                    crops ? roi[listed.size() + i] : 1});
    scales.push_back(length / extent);
  }
  if (!by_size || policy == "stretch") return axes;
  for (ResizedAxis& axis : axes) {
    axis.length =
        axis.extent * (policy == "not_larger" ? std::ranges::min(scales)
                                              : std::ranges::max(scales));
    axis.size = std::floor(axis.length + 0.5);
  }
  return axes;
}

// x as floats that can be interpolated.
Tensor Interpolable(const Tensor& x) {
  if (!IsInteger(x.dtype())) return Widen(x);
  return Cast(x, ByteSize(x.dtype()) < 4 ? kF32 : kF64);
}

Results ImportResize(Context& n) {
  const Resizing how = ReadResizing(n);
  Tensor x = how.mode == "nearest" ? n.Input(0) : Interpolable(n.Input(0));
  std::optional<Tensor> outside;
  std::vector<ResizedAxis> axes = ReadResizedAxes(n, how);
  // Lookups along the last axis are the slowest, so they get the smallest
  // tensor.
  if (!axes.empty() && axes.back().size > axes.back().extent)
    std::ranges::reverse(axes);
  for (const ResizedAxis& axis : axes) x = ResizeAxis(n, x, how, axis, outside);
  if (outside) x = Select(*outside, n.Scalar(how.extrapolation, x.dtype()), x);
  if (IsFloat(x.dtype()) && IsInteger(n.Input(0).dtype())) x = Round(x);
  return As(x, n.Input(0).dtype());
}

struct Tap {
  Tensor place;
  Tensor weight;
  Tensor inside;  // With zeros as padding, whether it lies in the input.
};

// The neighbours of positions along one axis, which may lie outside it.
std::vector<Tap> Neighbours(Context& n, std::string_view mode,
                            const Tensor& at) {
  if (mode == "nearest") return {{Round(at), n.Scalar(1, at.dtype())}};
  const Tensor below = Floor(at);
  const Tensor t = at - below;
  if (mode.ends_with("linear")) return {{below, 1 - t}, {below + 1, t}};
  constexpr double kA = -0.75;
  return {{below - 1, FarCubic(1 + t, kA)},
          {below, NearCubic(t, kA)},
          {below + 1, NearCubic(1 - t, kA)},
          {below + 2, FarCubic(2 - t, kA)}};
}

// Moves a tap inside an axis of `extent`, and makes its place an i64.
Tap Confine(Tap tap, int64_t extent, std::string_view padding, bool corners) {
  Tensor i = Cast(tap.place, kI64);
  if (padding == "zeros") {
    tap.inside = (i >= 0) & (i < extent);
  } else if (padding == "reflection") {
    // The mirrors stand on the end elements, or half an element beyond them.
    const int64_t gap = corners ? 0 : 1;
    const int64_t period = 2 * (extent - 1 + gap);
    i = Select(i < 0, -i - gap, i) % period;
    i = Select(i < extent, i, (period - gap) - i);
  }
  return {Clamp(i, 0, extent - 1), tap.weight, tap.inside};
}

Results ImportGridSample(Context& n) {
  const std::string_view mode =
      n.Choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  Tensor x = n.Input(0, 3, 5);
  if (mode != "nearest") x = Interpolable(x);
  Tensor grid = Widen(n.Input(1, x.rank(), x.rank()));
  if (x.dtype() == kF64) grid = As(grid, kF64);
  const std::string_view padding =
      n.Choice("padding_mode", {"zeros", "border", "reflection"});
  const bool corners = n.Flag("align_corners");
  const int count = x.rank() - 2;
  if (!n.ok() || Extent(grid, -1) != count) {
    return n.Invalid("the grid ", grid, " does not suit ", x);
  }
  // [N, 1, points, coordinates], with the last spatial axis first.
  const Tensor points = ExpandDims(MergeAxes(grid, 1, count + 1), 1);
  std::vector<Tap> taps = {{n.Scalar(0, kI64), n.Scalar(1, grid.dtype())}};
  for (int i = 0; i < count; ++i) {
    const int64_t extent = Extent(x, 2 + i);
    const Tensor unit =
        Squeeze(Slice(points, 3, {count - 1 - i, count - i}), 3);
    Tensor at =
        corners ? (unit + 1) / 2 * (extent - 1) : ((unit + 1) * extent - 1) / 2;
    // An infinite position has no weights, but it has a nearest border.
    if (padding == "border") at = Clamp(at, -2, extent + 1);
    const std::vector<Tap> outer = std::exchange(taps, {});
    for (const Tap& neighbour : Neighbours(n, mode, at)) {
      const Tap inner = Confine(neighbour, extent, padding, corners);
      for (const auto& [place, weight, inside] : outer) {
        taps.push_back({place * extent + inner.place, weight * inner.weight,
                        inside.ok() ? inside & inner.inside : inner.inside});
      }
    }
  }
  const Tensor flat = MergeAxes(x, 2, x.rank());
  Tensor sum;
  for (const Tap& tap : taps) {
    Tensor term = Gather(flat, tap.place, 2);
    if (mode != "nearest") term = term * As(tap.weight, x.dtype());
    if (tap.inside.ok()) term = Select(tap.inside, term, 0);
    sum = &tap == &taps.front() ? term : sum + term;
  }
  const Shape shape(grid.shape().begin() + 1, grid.shape().end() - 1);
  return As(ReplaceAxes(sum, 2, 3, shape), n.Input(0).dtype());
}

Results ImportAffineGrid(Context& n) {
  const Tensor theta = Widen(n.Input(0, 3, 3));
  const Ints size = n.KnownInts(1);
  const bool corners = n.Flag("align_corners");
  const int count = static_cast<int>(size.size()) - 2;
  if (count < 2 || count > 3) return n.Invalid("size needs 4 or 5 entries");
  const auto coordinates = [&](const Shape& space, int axis) {
    const auto extent = static_cast<double>(space[axis]);
    const Tensor i = n.builder().Iota({theta.dtype(), space}, axis);
    return corners ? i * 2 / std::max(extent - 1, 1.0) - 1
                   : (i * 2 + 1) / extent - 1;
  };
  // A product with two or three columns would be slow. So each line of the grid
  // is a row, and what depends on the place in the line is in the matrix.
  const auto column = [&](int i) {
    return SwapAxes(Slice(theta, 2, {i, i + 1}), 1, 2);
  };
  const Tensor along = column(0) * coordinates({size.back(), 1}, 0);
  Tensors matrix = {along + column(count)};
  const Shape lines(size.begin() + 2, size.end() - 1);
  Tensors factors = {n.builder().Full({theta.dtype(), lines}, 1)};
  for (int i = 1; i < count; ++i) {
    matrix.push_back(Broadcast(column(i), along.shape()));
    factors.push_back(coordinates(lines, count - 1 - i));
  }
  if (Extent(theta, 1) != count || Extent(theta, 2) != count + 1)
    return n.Invalid(theta, " does not suit ", count, " axes");
  const Tensor rows = MergeAxes(Stack(factors, -1), 0, count - 1);
  Shape grid(size.begin() + 2, size.end());
  grid.push_back(count);
  return As(
      ReplaceAxes(MatMul(rows, MergeAxes(Stack(matrix, 1), 2, 4)), 1, 3, grid),
      n.Input(0).dtype());
}

constexpr OpRow kSamplingRows[] = {
    {"AffineGrid", ImportAffineGrid},
    {"GridSample", ImportGridSample},
    {"Resize", ImportResize},
    {"Upsample", ImportResize, 7},
};

}  // namespace

OpRows SamplingOps() { return kSamplingRows; }

}  // namespace sluice::onnx
