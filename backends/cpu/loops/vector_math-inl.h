// Transcendental functions of f32 vectors, within 3 ulp over the whole range,
// subnormals, infinities and NaN included. The polynomials are minimax fits on
// the intervals stated. Highway includes this file once for each target.

#if defined(SLUICE_BACKENDS_CPU_LOOPS_VECTOR_MATH_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_BACKENDS_CPU_LOOPS_VECTOR_MATH_INL_H_
#undef SLUICE_BACKENDS_CPU_LOOPS_VECTOR_MATH_INL_H_
#else
#define SLUICE_BACKENDS_CPU_LOOPS_VECTOR_MATH_INL_H_
#endif

#include <limits>
#include <numbers>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;

// ln 2 in two parts, the first so short that its multiples are exact.
inline constexpr float kLn2High = 0.693359375f;
inline constexpr float kLn2Low = std::numbers::ln2 - kLn2High;

HWY_INLINE Floats Splat(float value) { return hn::Set(FloatTag(), value); }

// Four vectors that go through each operation together. One alone would wait
// for each term of a polynomial in turn.
template <typename V>
struct Batch {
  V a, b, c, d;
};

// An argument that is no batch is the same for all four.
template <typename V>
HWY_INLINE Batch<V> AsBatch(V x) {
  return {x, x, x, x};
}
template <typename V>
HWY_INLINE Batch<V> AsBatch(Batch<V> x) {
  return x;
}

template <typename T>
inline constexpr bool kIsBatch = false;
template <typename V>
inline constexpr bool kIsBatch<Batch<V>> = true;

// Highway's operations, for vectors and for batches.
namespace each {

#define SLUICE_EACH(Name, function)                              \
  template <typename... X>                                       \
  HWY_INLINE auto Name(X... x) {                                 \
    if constexpr ((kIsBatch<X> || ...)) {                        \
      return Batch<decltype(function(AsBatch(x).a...))>{         \
          function(AsBatch(x).a...), function(AsBatch(x).b...),  \
          function(AsBatch(x).c...), function(AsBatch(x).d...)}; \
    } else {                                                     \
      return function(x...);                                     \
    }                                                            \
  }

SLUICE_EACH(ToExponent, hn::ShiftLeft<23>)
SLUICE_EACH(Halved, hn::ShiftRight<1>)
SLUICE_EACH(Abs, hn::Abs)
SLUICE_EACH(Add, hn::Add)
SLUICE_EACH(BitCast, hn::BitCast)
SLUICE_EACH(CopySignToAbs, hn::CopySignToAbs)
SLUICE_EACH(Div, hn::Div)
SLUICE_EACH(Gt, hn::Gt)
SLUICE_EACH(IfThenElse, hn::IfThenElse)
SLUICE_EACH(IfThenZeroElse, hn::IfThenZeroElse)
SLUICE_EACH(Lt, hn::Lt)
SLUICE_EACH(Mul, hn::Mul)
SLUICE_EACH(MulAdd, hn::MulAdd)
SLUICE_EACH(Neg, hn::Neg)
SLUICE_EACH(NegMulAdd, hn::NegMulAdd)
SLUICE_EACH(Sub, hn::Sub)

#undef SLUICE_EACH

}  // namespace each

// The coefficients are from the constant term upwards.
template <typename... Rest>
HWY_INLINE auto Polynomial(auto x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(constant);
  } else {
    return each::MulAdd(Polynomial(x, rest...), x, Splat(constant));
  }
}

// For n from -126 to 127.
HWY_INLINE auto PowerOfTwo(auto n) {
  return each::BitCast(FloatTag(),
                       each::ToExponent(each::Add(n, hn::Set(IntTag(), 127))));
}

// e^x is the result times 2^n, for x of moderate size.
HWY_INLINE auto ExpFraction(auto x, auto& n) {
  // Adding this rounds to an integer, which is left in the low bits.
  const auto shifter = Splat(0x1.8p23f);
  const auto shifted = each::MulAdd(x, Splat(std::numbers::log2e), shifter);
  n = each::Sub(each::BitCast(IntTag(), shifted),
                each::BitCast(IntTag(), shifter));
  const auto whole = each::Sub(shifted, shifter);
  const auto r = each::NegMulAdd(whole, Splat(kLn2Low),
                                 each::NegMulAdd(whole, Splat(kLn2High), x));
  // |r| <= ln 2 / 2.
  return Polynomial(r, 1.0f, 1.0f, 0.49999994f, 0.166665211f, 0.0416682661f,
                    0.0083686756f, 0.00138207432f);
}

// For |x| < 87, or NaN.
HWY_INLINE auto ModerateExp(auto x) {
  decltype(each::BitCast(IntTag(), x)) n;
  const auto fraction = ExpFraction(x, n);
  return each::Mul(fraction, PowerOfTwo(n));
}

// Keeps NaN.
HWY_INLINE auto AtMost(auto x, float limit) {
  return each::IfThenElse(each::Gt(x, Splat(limit)), Splat(limit), x);
}

HWY_INLINE auto Exp(auto x) {
  // Masked-out scores come here, and underflowing would be slow.
  const auto vanishes = each::Lt(x, Splat(-104));
  decltype(each::BitCast(IntTag(), x)) n;
  const auto fraction =
      ExpFraction(each::IfThenZeroElse(vanishes, AtMost(x, 89)), n);
  // Two factors reach both the subnormals and infinity.
  const auto half = each::Halved(n);
  return each::IfThenZeroElse(vanishes,
                              each::Mul(each::Mul(fraction, PowerOfTwo(half)),
                                        PowerOfTwo(each::Sub(n, half))));
}

HWY_INLINE Floats Log(Floats x) {
  using Limits = std::numeric_limits<float>;
  const auto subnormal = hn::Lt(x, Splat(Limits::min()));
  const Ints bits = hn::BitCast(
      IntTag(), hn::IfThenElse(subnormal, hn::Mul(x, Splat(0x1p24f)), x));
  // x = (1 + f) 2^n, with 1 + f between the square roots of 1/2 and of 2.
  const Ints n = hn::ShiftRight<23>(
      hn::Sub(bits, hn::BitCast(IntTag(), Splat(std::numbers::sqrt2 / 2))));
  const Floats f = hn::Sub(
      hn::BitCast(FloatTag(), hn::Sub(bits, hn::ShiftLeft<23>(n))), Splat(1));
  const Floats whole = hn::Sub(hn::ConvertTo(FloatTag(), n),
                               hn::IfThenElseZero(subnormal, Splat(24)));
  const Floats tail = Polynomial(f, -0.499999881f, 0.333333254f, -0.250016034f,
                                 0.200020075f, -0.166086674f, 0.141809359f,
                                 -0.13245289f, 0.129109621f, -0.0762456283f);
  Floats y = hn::MulAdd(tail, hn::Mul(f, f), hn::Mul(whole, Splat(kLn2Low)));
  y = hn::MulAdd(whole, Splat(kLn2High), hn::Add(y, f));
  y = hn::IfThenElse(hn::Lt(x, Splat(Limits::infinity())), y, x);
  y = hn::IfThenElse(hn::Eq(x, Splat(0)), Splat(-Limits::infinity()), y);
  return hn::IfThenElse(hn::Lt(x, Splat(0)), Splat(Limits::quiet_NaN()), y);
}

HWY_INLINE auto Sigmoid(auto x) {
  const auto e = Exp(each::Neg(each::Abs(x)));
  return each::Div(each::IfThenElse(each::Lt(x, Splat(0)), e, Splat(1)),
                   each::Add(e, Splat(1)));
}

HWY_INLINE auto Tanh(auto x) {
  const auto a = AtMost(each::Abs(x), 10);
  const auto square = each::Mul(a, a);
  const auto near_zero =
      each::MulAdd(Polynomial(square, -0.333332837f, 0.133314863f,
                              -0.0537431724f, 0.0206497088f, -0.00571620278f),
                   each::Mul(square, a), a);
  const auto e = ModerateExp(each::Add(a, a));
  const auto far =
      each::Sub(Splat(1), each::Div(Splat(2), each::Add(e, Splat(1))));
  return each::CopySignToAbs(
      each::IfThenElse(each::Lt(a, Splat(0.625f)), near_zero, far), x);
}

HWY_INLINE auto Erf(auto x) {
  const auto a = AtMost(each::Abs(x), 4);
  const auto near_zero = each::MulAdd(
      Polynomial(each::Mul(a, a), 0.128379121f, -0.37612316f, 0.112800494f,
                 -0.0267062895f, 0.00491030375f, -0.000559659267f),
      a, a);
  // The logarithm of erfc, from 1 to 4.
  const auto exponent = Polynomial(each::Sub(a, Splat(1)), -1.84960556f,
                                   -2.63895988f, -0.843218088f, -0.0410471484f,
                                   0.00904631894f, -0.00115696806f);
  const auto far = each::Sub(Splat(1), ModerateExp(exponent));
  return each::CopySignToAbs(
      each::IfThenElse(each::Lt(a, Splat(1)), near_zero, far), x);
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_BACKENDS_CPU_LOOPS_VECTOR_MATH_INL_H_
