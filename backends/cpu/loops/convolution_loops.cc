#include "sluice/backends/cpu/loops/convolution_loops.h"

#include <algorithm>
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
#include "sluice/backends/cpu/loops/vector_ops-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

using winograd::kInputs;
using winograd::kOutputs;
using winograd::kPoints;
using winograd::kWindow;

constexpr hn::ScalableTag<float> kFloats;
constexpr int64_t kFloatLanes = kLanes<float>;

// Calls visit(input, weights) at each tap.
HWY_INLINE void ForEachTap(const DepthwiseRun& run, const float* input,
                           const float* weights, auto visit) {
  for (int64_t z = 0; z < run.deep.count; ++z) {
    for (int64_t y = 0; y < run.down.count; ++y) {
      const float* at =
          input + z * run.deep.input_stride + y * run.down.input_stride;
      const float* tap =
          weights + z * run.deep.weight_stride + y * run.down.weight_stride;
      for (int64_t x = 0; x < run.across.count; ++x) {
        visit(at, tap);
        at += run.across.input_stride;
        tap += run.across.weight_stride;
      }
    }
  }
}

// A tile of one vector may end beyond the channels.
template <int kRows, int kVectors>
HWY_INLINE void DepthwiseTile(const DepthwiseRun& run, int64_t pixel,
                              int64_t channel, const float* weights) {
  Floats sums[kRows][kVectors];
  SLUICE_FOR_TILE(i, j) sums[i][j] = hn::Zero(kFloats);
  const int64_t stride = run.pixel_stride;
  ForEachTap(run, run.input + pixel * stride + channel, weights,
             [&](const float* at, const float* tap) HWY_ATTR {
               SLUICE_FOR_TILE(i, j) {
                 const float* from = at + i * stride + j * kFloatLanes;
                 sums[i][j] = hn::MulAdd(
                     kVectors == 1
                         ? hn::LoadN(kFloats, from, run.to.columns - channel)
                         : hn::LoadU(kFloats, from),
                     hn::LoadU(kFloats, tap + j * kFloatLanes), sums[i][j]);
               }
             });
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

// One vector of output channels. Their groups' inputs lie within one vector
// too, from which each lane picks those of its own group.
struct GroupedLanes {
  int64_t channel = 0;
  int64_t first_input = 0;
  int64_t inputs_left = 0;
  const float* weights = nullptr;
  HWY_ALIGN int32_t picks[kFloatLanes] = {};
};

template <int kRows, bool kIsWhole>
HWY_NOINLINE void GroupedTile(const DepthwiseRun& run,
                              const GroupedLanes& lanes, int64_t pixel) {
  constexpr int kVectors = 1;
  Floats sums[kRows][kVectors];
  SLUICE_FOR_TILE(i, j) sums[i][j] = hn::Zero(kFloats);
  const auto picks = hn::SetTableIndices(kFloats, lanes.picks);
  const int64_t stride = run.pixel_stride;
  ForEachTap(
      run, run.input + pixel * stride + lanes.first_input, lanes.weights,
      [&](const float* at, const float* tap) HWY_ATTR {
        for (int64_t k = 0; k < run.group_inputs; ++k) {
          const Floats factor = hn::LoadU(kFloats, tap + k * 2 * kFloatLanes);
          SLUICE_FOR_TILE(i, j) {
            const float* from = at + i * stride + k;
            const Floats x =
                kIsWhole ? hn::LoadU(kFloats, from)
                         : hn::LoadN(kFloats, from, lanes.inputs_left - k);
            sums[i][j] =
                hn::MulAdd(hn::TableLookupLanes(x, picks), factor, sums[i][j]);
          }
        }
      });
  StoreTile<float>(sums, run.to, {kRows, lanes.channel, pixel * run.to.stride});
}

template <bool kIsWhole>
HWY_INLINE void GroupedPixels(const DepthwiseRun& run,
                              const GroupedLanes& lanes) {
  int64_t pixel = 0;
  for (; pixel + 8 <= run.pixels; pixel += 8)
    GroupedTile<8, kIsWhole>(run, lanes, pixel);
  for (; pixel + 3 <= run.pixels; pixel += 3)
    GroupedTile<3, kIsWhole>(run, lanes, pixel);
  for (; pixel < run.pixels; ++pixel)
    GroupedTile<1, kIsWhole>(run, lanes, pixel);
}

void Grouped(const DepthwiseRun& run) {
  const int64_t inputs = run.to.columns / run.group_outputs * run.group_inputs;
  GroupedLanes lanes;
  int64_t input = 0;   // The first of the next lane's group.
  int64_t member = 0;  // That lane's place in its group.
  for (int64_t vector = 0; lanes.channel < run.to.columns;
       ++vector, lanes.channel += kFloatLanes) {
    lanes.first_input = input;
    lanes.inputs_left = inputs - input;
    lanes.weights =
        run.weights + vector / 2 * run.panel_stride + vector % 2 * kFloatLanes;
    for (int32_t& pick : lanes.picks) {
      pick = static_cast<int32_t>(input - lanes.first_input);
      if (++member < run.group_outputs) continue;
      member = 0;
      input += run.group_inputs;
    }
    if (lanes.inputs_left >= run.group_inputs - 1 + kFloatLanes) {
      GroupedPixels<true>(run, lanes);
    } else {
      GroupedPixels<false>(run, lanes);
    }
  }
}

void Depthwise(const DepthwiseRun& run) {
  if (run.group_outputs > 1) return Grouped(run);
  int64_t pixel = 0;
  for (; pixel + 5 <= run.pixels; pixel += 5) DepthwisePixels<5>(run, pixel);
  for (; pixel + 2 <= run.pixels; pixel += 2) DepthwisePixels<2>(run, pixel);
  if (pixel < run.pixels) DepthwisePixels<1>(run, pixel);
}

// With kTaps of 0, for any number.
template <typename Op, int kTaps = 0>
HWY_INLINE void PoolLines(const PoolRun& given, auto load, int64_t spacing) {
  const PoolRun run = given;  // So that no store can change it.
  const int64_t taps = kTaps > 0 ? kTaps : run.taps;
  const auto combined = [&](const float* from) HWY_ATTR {
    Floats total = taps > 0 ? load(from) : hn::Set(kFloats, run.identity);
    SLUICE_UNROLLED for (int64_t k = 1; k < taps; ++k) total =
        Op::Apply(kFloats, total, load(from + k * run.tap_stride));
    return total;
  };
  for (int64_t line = 0; line < run.lines; ++line) {
    const float* input = run.input + line * run.input_stride;
    float* output = run.output + line * run.output_stride;
    if (run.length < kFloatLanes) {
      hn::StoreN(combined(input), kFloats, output, run.length);
      continue;
    }
    // The last vector overlaps the one before.
    for (int64_t i = 0; i < run.length; i += kFloatLanes) {
      const int64_t at = std::min(i, run.length - kFloatLanes);
      hn::StoreU(combined(input + at * spacing), kFloats, output + at);
    }
  }
}

template <typename Op>
void Pool(const PoolRun& run) {
  const auto alternate = [](const float* from) HWY_ATTR {
    return hn::ConcatEven(kFloats, hn::LoadU(kFloats, from + kFloatLanes),
                          hn::LoadU(kFloats, from));
  };
  const auto few = [count = run.length](const float* from)
                       HWY_ATTR { return hn::LoadN(kFloats, from, count); };
  const auto whole = [](const float* from)
                         HWY_ATTR { return hn::LoadU(kFloats, from); };
  if (run.skips) return PoolLines<Op>(run, alternate, 2);
  if (run.length < kFloatLanes) return PoolLines<Op>(run, few, 1);
  if (run.taps == 3) return PoolLines<Op, 3>(run, whole, 1);
  if (run.taps == 5) return PoolLines<Op, 5>(run, whole, 1);
  PoolLines<Op>(run, whole, 1);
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

int64_t TransformOutput(Planes<const float> from, int64_t height, int64_t width,
                        int64_t line_stride, const Destination& to) {
  for (int64_t at = 0; at < to.columns; at += kFloatLanes) {
    Floats rows[kOutputs][kInputs];
    TransformColumns<OutputTransform>(
        [&](int i) { return from.first + i * from.stride + at; }, rows);
    // Every point has a part in the first row or the last.
    Floats total = hn::Zero(kFloats);
    SLUICE_UNROLLED for (int j = 0; j < kInputs; ++j) {
      total = hn::Add(total, hn::Add(rows[0][j], rows[kOutputs - 1][j]));
    }
    if (HWY_UNLIKELY(!hn::AllTrue(kFloats, hn::IsFinite(total)))) return at;
    for (int64_t i = 0; i < height; ++i) {
      Floats y[kOutputs];
      OutputTransform::Apply(rows[i], y);
      Floats pixels[kOutputs][1] = {{y[0]}, {y[1]}, {y[2]}, {y[3]}};
      StoreTile<float>(pixels, to, {width, at, i * line_stride});
    }
  }
  return to.columns;
}

ConvolutionLoops FindConvolutionLoops() {
  return {&Depthwise,      &Pool<AddOp>,      &Pool<MaxOp>,
          &TransformInput, &TransformWeights, &TransformOutput};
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
