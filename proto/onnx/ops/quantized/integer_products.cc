#include "sluice/proto/onnx/ops/quantized/integer_products.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/quantized/conversions.h"
#include "sluice/proto/onnx/ops/window.h"

namespace sluice::onnx {
namespace {

// Integers, and what to take from them. Both are i32, and an inert zero is 0.
struct Factor {
  Tensor Centered() const { return zero.ok() ? values - zero : values; }

  Tensor values;
  Tensor zero;
};

Tensor UnlessZero(Context& n, const Tensor& x) {
  const std::optional<Array> known = n.scope().Known(x);
  const bool is_zero =
      known && std::ranges::all_of(known->values<int32_t>(),
                                   [](int32_t value) { return value == 0; });
  return is_zero ? Tensor() : x;
}

Factor InputFactor(Context& n, const Quantized& x, int64_t axis) {
  if (!x.zero.ok()) return {As(x.codes, kI32)};
  return {As(x.codes, kI32),
          UnlessZero(n, As(Spread(n, x.zero, x.codes, axis), kI32))};
}

// Weights of u8 are moved down to i8, and their zero with them.
Factor WeightFactor(Context& n, const Quantized& x, int64_t axis) {
  Factor given = InputFactor(n, x, axis);
  if (x.codes.dtype() != kU8) return given;
  const Tensor zero = given.zero.ok() ? given.zero : n.Scalar(0, kI32);
  return {Cast(Cast(given.values - 128, kI8), kI32), UnlessZero(n, zero - 128)};
}

// Either may be inert, for 0.
Tensor Plus(const Tensor& a, const Tensor& b) {
  return a.ok() && b.ok() ? a + b : a.ok() ? a : b;
}

// For each output channel, the sum of the inputs in each of its windows.
Tensor WindowSums(Context& n, const Tensor& x, const Tensor& weights,
                  const ConvOptions& options) {
  const int64_t groups = options.groups;
  Shape ones = weights.shape();
  ones[0] = groups;
  ones[1] = 1;
  Tensor sums = Conv(Sum(SplitAxis(x, 1, groups), 2),
                     n.builder().Full({kI32, ones}, 1), options);
  if (groups == 1) return sums;
  const Tensor channels = n.builder().Iota({kI64, {Extent(weights, 0)}});
  return Take(sums, channels / (Extent(weights, 0) / groups), 1);
}

}  // namespace

// (a - za)(b - zb) = a b - za (b's columns' sums) - zb (a - za's rows' sums).
Tensor IntegerMatMul(Context& n, const Quantized& a, const Quantized& b,
                     const Tensor& bias) {
  const Factor left = InputFactor(n, a, -2);
  const Factor right = WeightFactor(n, b, -1);
  if (a.codes.rank() < 2 || b.codes.rank() < 2)
    return Plus(MatMul(left.Centered(), right.Centered()), bias);
  const Tensor offset =
      Plus(bias, left.zero.ok() ? Sum(right.values, -2, kKeep) * -left.zero
                                : Tensor());
  Tensor sums = Plus(MatMul(left.values, right.values), offset);
  if (!right.zero.ok()) return sums;
  return sums - Sum(InputFactor(n, a, -2).Centered(), -1, kKeep) * right.zero;
}

Tensor IntegerConv(Context& n, const Quantized& x, const Quantized& weights,
                   const Tensor& bias) {
  ConvOptions options = ConvOptionsOf(n, x.codes, weights.codes);
  if (x.zero.ok() && x.zero.type().element_count() != 1)
    n.Invalid("the input must have one zero point, not ", x.zero);
  if (!n.ok()) return {};
  const int rank = x.codes.rank();
  const Tensor given = bias.ok() ? Along(bias, 1, rank) : Tensor();
  Factor input = InputFactor(n, x, 1);

  // Narrow groups have kernels only for floats, which hold so few terms
  // exactly.
  constexpr int64_t kMostExactTerms = (1 << 24) / (255 * 255);
  if (options.groups > 1 && ByteSize(x.codes.dtype()) == 1 &&
      ByteSize(weights.codes.dtype()) == 1 &&
      Extent(weights.codes, 1, rank) <= kMostExactTerms) {
    const Tensor wide = Cast(input.Centered(), kF32);
    const Tensor taps = Cast(InputFactor(n, weights, 0).Centered(), kF32);
    return Plus(Cast(Conv(wide, taps, options), kI32), given);
  }

  const Factor taps = WeightFactor(n, weights, 0);
  Tensor offset = given;
  if (input.zero.ok()) {
    // The padding is to count as 0 once the zero point is taken off.
    Ints low = {0, 0};
    Ints high = {0, 0};
    low.insert(low.end(), options.padding.begin(), options.padding.end());
    high.insert(high.end(), options.padding_high.begin(),
                options.padding_high.end());
    options.padding = options.padding_high = {};
    input.values = As(
        PadOrCrop(x.codes, low, high, As(Reshape(x.zero, {}), x.codes.dtype())),
        kI32);
    const Tensor totals = Sum(taps.values, Consecutive(1, rank));
    offset = Plus(given, Along(totals, 1, rank) * -input.zero);
  }
  Tensor sums = Plus(Conv(input.values, taps.values, options), offset);
  if (!taps.zero.ok() || !n.ok()) return sums;
  return sums - WindowSums(n, input.Centered(), taps.values, options) *
                    Along(taps.zero, 1, rank);
}

Quantized ScaledMatMul(Context& n, const Quantized& a, const Quantized& b,
                       const Tensor& bias) {
  const Tensor left = Widen(Spread(n, a.scale, a.codes, -2));
  Tensor scale = left * Widen(Spread(n, b.scale, b.codes, -1));
  const Tensor sums = IntegerMatMul(n, a, b, bias);
  if (scale.rank() > 1)
    scale = ReplaceAxes(scale, 0, 0,
                        Shape(std::max(sums.rank() - scale.rank(), 0), 1));
  return {.codes = sums, .scale = scale, .axis = -1};
}

Tensor ConvScale(const Quantized& x, const Quantized& weights) {
  return Widen(Reshape(x.scale, {})) * Widen(weights.scale);
}

Quantized ScaledConv(Context& n, const Quantized& x, const Quantized& weights,
                     const Tensor& bias) {
  const Tensor scale = ConvScale(x, weights);
  return {.codes = IntegerConv(n, x, weights, bias), .scale = scale, .axis = 1};
}

}  // namespace sluice::onnx
