#include "sluice/backends/cpu/loops/convolution_loops.h"

#include <array>
#include <cstdint>
#include <numbers>

#include "sluice/backends/cpu/loops/targets.h"  // IWYU pragma: keep

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/convolution_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/destination-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

using winograd::kInputs;
using winograd::kOutputs;
using winograd::kPoints;
using winograd::kWindow;
using Floats = Vector<float>;

constexpr hn::ScalableTag<float> kFloats;
constexpr int64_t kFloatLanes = kLanes<float>;

// A tile of one vector may end beyond the channels.
template <int kRows, int kVectors>
HWY_INLINE void DepthwiseTile(const DepthwiseRun& run, int64_t pixel,
                              int64_t channel, const float* weights) {
  Floats sums[kRows][kVectors];
  SLUICE_FOR_TILE(i, j) sums[i][j] = hn::Zero(kFloats);
  const int64_t stride = run.pixel_stride;
  const float* input = run.input + pixel * stride + channel;
  for (int64_t y = 0; y < run.down.count; ++y) {
    const float* at = input + y * run.down.input_stride;
    const float* tap = weights + y * run.down.weight_stride;
    for (int64_t x = 0; x < run.across.count; ++x) {
      SLUICE_FOR_TILE(i, j) {
        const float* from = at + i * stride + j * kFloatLanes;
        sums[i][j] = hn::MulAdd(
            kVectors == 1 ? hn::LoadN(kFloats, from, run.to.columns - channel)
                          : hn::LoadU(kFloats, from),
            hn::LoadU(kFloats, tap + j * kFloatLanes), sums[i][j]);
      }
      at += run.across.input_stride;
      tap += run.across.weight_stride;
    }
  }
  StoreTile<float>(sums, run.to, {kRows, channel, pixel * run.to.stride});
}

template <int kRows>
HWY_NOINLINE void DepthwisePixels(const DepthwiseRun& run, int64_t pixel) {
  const float* weights = run.weights;
  int64_t channel = 0;
  for (; channel + 2 * kFloatLanes <= run.to.columns;
       channel += 2 * kFloatLanes, weights += run.panel_stride) {
    DepthwiseTile<kRows, 2>(run, pixel, channel, weights);
  }
  for (; channel < run.to.columns;
       channel += kFloatLanes, weights += kFloatLanes) {
    DepthwiseTile<kRows, 1>(run, pixel, channel, weights);
  }
}

void Depthwise(const DepthwiseRun& run) {
  int64_t pixel = 0;
  for (; pixel + 5 <= run.pixels; pixel += 5) DepthwisePixels<5>(run, pixel);
  for (; pixel + 2 <= run.pixels; pixel += 2) DepthwisePixels<2>(run, pixel);
  if (pixel < run.pixels) DepthwisePixels<1>(run, pixel);
}

// The points are 0, a, -a, b, -b and infinity. These two lose fewer bits than
// the usual 1 and 2, as no power of them is far from 1.
constexpr float kB = std::numbers::sqrt2_v<float>;
constexpr float kA = kB / 2;
constexpr float kAA = 0.5;
constexpr float kBB = 2;

// x + factor * y.
HWY_INLINE Floats Plus(Floats x, float factor, Floats y) {
  return hn::MulAdd(hn::Set(kFloats, factor), y, x);
}
HWY_INLINE Floats Minus(Floats x, float factor, Floats y) {
  return hn::NegMulAdd(hn::Set(kFloats, factor), y, x);
}
HWY_INLINE Floats Times(float factor, Floats x) {
  return hn::Mul(hn::Set(kFloats, factor), x);
}

// Each result weighs x by the coefficients of the polynomial whose roots are
// the other points.
struct InputTransform {
  static constexpr int kFrom = kInputs;
  static constexpr int kTo = kInputs;

  static HWY_INLINE void Apply(const Floats (&x)[kFrom], Floats (&y)[kTo]) {
    const Floats even_a = Minus(x[4], kBB, x[2]);
    const Floats odd_a = Minus(x[3], kBB, x[1]);
    const Floats even_b = Minus(x[4], kAA, x[2]);
    const Floats odd_b = Minus(x[3], kAA, x[1]);
    y[0] = Minus(hn::Add(x[0], even_a), kAA, x[2]);
    y[1] = Plus(even_a, kA, odd_a);
    y[2] = Minus(even_a, kA, odd_a);
    y[3] = Plus(even_b, kB, odd_b);
    y[4] = Minus(even_b, kB, odd_b);
    y[5] = Minus(hn::Add(x[1], x[5]), kAA + kBB, x[3]);
  }
};

// The window's value at each point, divided by that polynomial's.
struct WeightTransform {
  static constexpr int kFrom = kWindow;
  static constexpr int kTo = kInputs;

  static HWY_INLINE void Apply(const Floats (&x)[kFrom], Floats (&y)[kTo]) {
    constexpr float kScaleA = 1 / (2 * kAA * (kAA - kBB));
    constexpr float kScaleB = 1 / (2 * kBB * (kBB - kAA));
    const Floats even_a = Times(kScaleA, Plus(x[0], kAA, x[2]));
    const Floats even_b = Times(kScaleB, Plus(x[0], kBB, x[2]));
    y[0] = x[0];
    y[1] = Plus(even_a, kScaleA * kA, x[1]);
    y[2] = Minus(even_a, kScaleA * kA, x[1]);
    y[3] = Plus(even_b, kScaleB * kB, x[1]);
    y[4] = Minus(even_b, kScaleB * kB, x[1]);
    y[5] = x[2];
  }
};

// Result i weighs x by the points' i-th powers.
struct OutputTransform {
  static constexpr int kFrom = kInputs;
  static constexpr int kTo = kOutputs;

  static HWY_INLINE void Apply(const Floats (&x)[kFrom], Floats (&y)[kTo]) {
    const Floats even_a = hn::Add(x[1], x[2]);
    const Floats odd_a = Times(kA, hn::Sub(x[1], x[2]));
    const Floats even_b = hn::Add(x[3], x[4]);
    const Floats odd_b = Times(kB, hn::Sub(x[3], x[4]));
    y[0] = hn::Add(x[0], hn::Add(even_a, even_b));
    y[1] = hn::Add(odd_a, odd_b);
    y[2] = Plus(Times(kAA, even_a), kBB, even_b);
    y[3] = Plus(Plus(x[5], kAA, odd_a), kBB, odd_b);
  }
};

// Applies a transform down each column of a square. Its rows are then ready for
// the same transform.
template <typename Transform, int kFrom = Transform::kFrom,
          int kTo = Transform::kTo>
HWY_INLINE void TransformColumns(auto element, Floats (&rows)[kTo][kFrom]) {
  SLUICE_UNROLLED for (int j = 0; j < kFrom; ++j) {
    Floats x[kFrom];
    Floats y[kTo];
    SLUICE_UNROLLED for (int i = 0; i < kFrom; ++i) {
      x[i] = hn::LoadU(kFloats, element(i * kFrom + j));
    }
    Transform::Apply(x, y);
    SLUICE_UNROLLED for (int i = 0; i < kTo; ++i) rows[i][j] = y[i];
  }
}

template <typename Transform>
HWY_INLINE void TransformToPoints(auto element, Planes<float> to) {
  Floats rows[kInputs][Transform::kFrom];
  TransformColumns<Transform>(element, rows);
  SLUICE_UNROLLED for (const auto& row : rows) {
    Floats y[kInputs];
    Transform::Apply(row, y);
    SLUICE_UNROLLED for (const Floats& value : y) {
      hn::StoreU(value, kFloats, to.first);
      to.first += to.stride;
    }
  }
}

void TransformInput(const std::array<const float*, kPoints>& pixels,
                    int64_t count, Planes<float> to) {
  for (int64_t at = 0; at < count; at += kFloatLanes) {
    TransformToPoints<InputTransform>([&](int i) { return pixels[i] + at; },
                                      {to.first + at, to.stride});
  }
}

void TransformWeights(Planes<const float> taps, int64_t count,
                      Planes<float> to) {
  for (int64_t at = 0; at < count; at += kFloatLanes) {
    TransformToPoints<WeightTransform>(
        [&](int i) { return taps.first + i * taps.stride + at; },
        {to.first + at, to.stride});
  }
}

void TransformOutput(Planes<const float> from, int64_t height, int64_t width,
                     int64_t line_stride, const Destination& to) {
  for (int64_t at = 0; at < to.columns; at += kFloatLanes) {
    Floats rows[kOutputs][kInputs];
    TransformColumns<OutputTransform>(
        [&](int i) { return from.first + i * from.stride + at; }, rows);
    for (int64_t i = 0; i < height; ++i) {
      Floats y[kOutputs];
      OutputTransform::Apply(rows[i], y);
      Floats pixels[kOutputs][1] = {{y[0]}, {y[1]}, {y[2]}, {y[3]}};
      StoreTile<float>(pixels, to, {width, at, i * line_stride});
    }
  }
}

ConvolutionLoops FindConvolutionLoops() {
  return {&Depthwise, &TransformInput, &TransformWeights, &TransformOutput};
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::cpu::simd {

HWY_EXPORT(FindConvolutionLoops);

ConvolutionLoops BestConvolutionLoops() {
  return HWY_DYNAMIC_DISPATCH(FindConvolutionLoops)();
}

}  // namespace sluice::cpu::simd
#endif  // HWY_ONCE
