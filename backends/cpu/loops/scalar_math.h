// The scalar functions on single elements, defined for every operand.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_SCALAR_MATH_H_
#define SLUICE_BACKENDS_CPU_LOOPS_SCALAR_MATH_H_

#include <cmath>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cpu::scalar {

// Arithmetic in this type wraps instead of overflowing.
template <typename T>
using Wrapping = std::conditional_t<std::integral<T>, uint64_t, T>;

template <typename T>
T Add(T a, T b) {
  return static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b);
}
template <typename T>
T Sub(T a, T b) {
  return static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b);
}
template <typename T>
T Mul(T a, T b) {
  return static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b);
}
template <typename T>
T Neg(T x) {
  return -static_cast<Wrapping<T>>(x);
}
template <typename T>
T Abs(T x) {
  if constexpr (std::floating_point<T>) return std::abs(x);
  return x > 0 ? x : Neg(x);
}
template <typename T>
T Sign(T x) {
  if (x == 0 || std::isnan(x)) return x;
  return x > 0 ? 1 : -1;
}
template <typename T>
T Min(T a, T b) {
  return a < b || std::isnan(a) ? a : b;
}
template <typename T>
T Max(T a, T b) {
  return a > b || std::isnan(a) ? a : b;
}

template <std::floating_point T>
T Sigmoid(T x) {
  const T e = std::exp(-std::abs(x));
  return (x < 0 ? e : 1) / (1 + e);
}

template <std::integral T>
bool IsMinusOne(T x) {
  return std::is_signed_v<T> && x == static_cast<T>(-1);
}
template <std::integral T>
T Div(T a, T b) {
  if (b == 0) return 0;
  return IsMinusOne(b) ? Neg(a) : a / b;
}
template <std::integral T>
T Rem(T a, T b) {
  if (b == 0) return a;
  return IsMinusOne(b) ? 0 : a % b;
}
template <std::integral T>
T Pow(T base, T power) {
  if constexpr (std::is_signed_v<T>) {
    if (power < 0 && base != 1 && base != -1) return 0;
  }
  T result = 1;
  for (std::make_unsigned_t<T> bits = power; bits != 0; bits >>= 1) {
    if (bits & 1) result = Mul(result, base);
    base = Mul(base, base);
  }
  return result;
}
template <std::integral T>
bool ShiftsEverythingOut(T count) {
  return static_cast<uint64_t>(count) >= 8 * sizeof(T);
}
template <std::integral T>
T ShiftLeft(T x, T count) {
  return ShiftsEverythingOut(count) ? 0 : static_cast<uint64_t>(x) << count;
}
template <std::integral T>
T ShiftRight(T x, T count) {
  if (!ShiftsEverythingOut(count)) return x >> count;
  return std::is_signed_v<T> ? x >> (8 * sizeof(T) - 1) : 0;
}

template <typename T>
T Combine(Combiner combiner, T earlier, T later) {
  switch (combiner) {
    case Combiner::kSum:
      return Add(earlier, later);
    case Combiner::kProduct:
      return Mul(earlier, later);
    case Combiner::kMin:
      return Min(earlier, later);
    case Combiner::kMax:
      return Max(earlier, later);
    case Combiner::kReplace:
      break;
  }
  return later;
}

}  // namespace sluice::cpu::scalar

#endif  // SLUICE_BACKENDS_CPU_LOOPS_SCALAR_MATH_H_
