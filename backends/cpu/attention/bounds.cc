#include "sluice/backends/cpu/attention/bounds.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <type_traits>

#include "sluice/ir/convert.h"

namespace sluice::cpu {
namespace {

// A double holds every integer up to this.
constexpr double kLargestExactInteger = 0x1p52;

Bounds Spanning(std::initializer_list<double> values) {
  if (std::ranges::any_of(values, [](double x) { return std::isnan(x); }))
    return {};
  return {std::min(values), std::max(values)};
}

Bounds Truth(bool always, bool never) {
  return {always ? 1.0 : 0.0, never ? 0.0 : 1.0};
}

// Rounding keeps the order of numbers, but wrapping does not. And where both
// infinities arise, a NaN may lie between.
Bounds HeldIn(DType dtype, Bounds x) {
  if (!x.is_known() || (x.low == -INFINITY && x.high == INFINITY))
    return AnyValue(dtype);
  return VisitDType(dtype, [&]<typename T>(std::type_identity<T>) -> Bounds {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      const bool fits =
          x.low >= std::max<double>(Limits::min(), -kLargestExactInteger) &&
          x.high <= std::min<double>(Limits::max(), kLargestExactInteger);
      return fits ? Bounds{std::trunc(x.low), std::trunc(x.high)}
                  : AnyValue(dtype);
    } else {
      return {+ConvertElement<T>(x.low), +ConvertElement<T>(x.high)};
    }
  });
}

// Before rounding. An unknown operand fails every comparison.
Bounds Exactly(ScalarFunction function, DType dtype, Bounds a, Bounds b) {
  using enum ScalarFunction;
  const bool are_apart = a.high < b.low || b.high < a.low;
  const bool are_equal = a.Is(b.low) && a.Is(b.high);
  const bool are_known = a.is_known() && b.is_known();
  switch (function) {
    case kNeg:
      return {-a.high, -a.low};
    case kAbs:
      if (a.low < 0 && a.high > 0) return {0, std::max(-a.low, a.high)};
      return Spanning({std::abs(a.low), std::abs(a.high)});
    case kFloor:
      return {std::floor(a.low), std::floor(a.high)};
    case kAdd:
      return {a.low + b.low, a.high + b.high};
    case kSub:
      return {a.low - b.high, a.high - b.low};
    case kMul:
      return Spanning(
          {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    case kDiv:
      if (!(b.low > 0)) return {};
      return Spanning(
          {a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
    case kAnd:
    case kMin:
      if (!are_known || (function == kAnd && dtype != kBool)) return {};
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case kOr:
    case kMax:
      if (!are_known || (function == kOr && dtype != kBool)) return {};
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case kNot:
      return dtype == kBool ? Bounds{1 - a.high, 1 - a.low} : Bounds{};
    case kEqual:
      return Truth(are_equal, are_apart);
    case kNotEqual:
      return Truth(are_apart, are_equal);
    case kLess:
      return Truth(a.high < b.low, a.low >= b.high);
    case kLessEqual:
      return Truth(a.high <= b.low, a.low > b.high);
    case kGreater:
      return Truth(a.low > b.high, a.high <= b.low);
    case kGreaterEqual:
      return Truth(a.low >= b.high, a.high < b.low);
    default:
      return {};
  }
}

}  // namespace

Bounds AnyValue(DType dtype) {
  return dtype == kBool ? Bounds{0, 1} : Bounds{};
}

Bounds BoundsOfElements(DType dtype, const std::byte* first, int64_t count,
                        int64_t stride) {
  return VisitDType(dtype, [&]<typename T>(std::type_identity<T>) -> Bounds {
    const auto element = [&](int64_t i) {
      T stored;
      std::memcpy(static_cast<void*>(&stored),
                  first + i * stride * int64_t{sizeof(T)}, sizeof(T));
      return +stored;
    };
    auto low = element(0);
    auto high = low;
    for (int64_t i = 0; i < count; ++i) {
      const auto x = element(i);
      if constexpr (!std::is_integral_v<T>) {
        if (std::isnan(x)) return {};
      }
      low = std::min(low, x);
      high = std::max(high, x);
    }
    return HeldIn(dtype, {static_cast<double>(low), static_cast<double>(high)});
  });
}

Bounds BoundsOfResult(const lowering::Instruction& instruction,
                      absl::Span<const Bounds> earlier) {
  const auto argument = [&](int i) {
    const int32_t position = instruction.arguments[i];
    return position != lowering::Instruction::kNone ? earlier[position]
                                                    : Bounds{};
  };
  const DType dtype = instruction.dtype;
  const Bounds a = argument(0);
  const Bounds b = argument(1);
  if (instruction.kind == lowering::Instruction::Kind::kCast) {
    return dtype == kBool ? Truth(a.low > 0 || a.high < 0, a.Is(0))
                          : HeldIn(dtype, a);
  }
  if (instruction.function != ScalarFunction::kSelect)
    return HeldIn(dtype, Exactly(instruction.function, dtype, a, b));
  const Bounds c = argument(2);
  if (a.low == a.high) return a.low == 1 ? b : c;
  return Spanning({b.low, b.high, c.low, c.high});
}

}  // namespace sluice::cpu
