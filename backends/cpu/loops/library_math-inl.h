// The functions that come from Highway's maths library. Each is accurate within
// a range, and the C library computes the rare elements outside it. Highway
// includes this file once for each target.

#if defined(SLUICE_BACKENDS_CPU_LOOPS_LIBRARY_MATH_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_BACKENDS_CPU_LOOPS_LIBRARY_MATH_INL_H_
#undef SLUICE_BACKENDS_CPU_LOOPS_LIBRARY_MATH_INL_H_
#else
#define SLUICE_BACKENDS_CPU_LOOPS_LIBRARY_MATH_INL_H_
#endif

#include <cmath>
#include <cstddef>

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/scalar_math.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename D, typename T = hn::TFromD<D>>
HWY_NOINLINE hn::Vec<D> Patched(D d, hn::Vec<D> x, hn::Vec<D> y, T low, T high,
                                T (*function)(T)) {
  HWY_ALIGN T operands[hn::MaxLanes(D())];
  HWY_ALIGN T results[hn::MaxLanes(D())];
  hn::Store(x, d, operands);
  hn::Store(y, d, results);
  for (size_t i = 0; i < hn::MaxLanes(d); ++i) {
    if (!(operands[i] >= low && operands[i] <= high))
      results[i] = function(operands[i]);
  }
  return hn::Load(d, results);
}

template <typename D>
HWY_INLINE hn::Vec<D> CoshOf(D d, hn::Vec<D> x) {
  const auto e = hn::Exp(d, hn::Abs(x));
  return hn::MulAdd(hn::Set(d, 0.5), e, hn::Div(hn::Set(d, 0.5), e));
}

template <typename D>
HWY_INLINE hn::Vec<D> SigmoidOf(D d, hn::Vec<D> x) {
  return hn::Div(hn::Set(d, 1), hn::Add(hn::Set(d, 1), hn::Exp(d, hn::Neg(x))));
}

// If it `keeps_zero`, a zero gives itself, with its sign.
#define SLUICE_LIBRARY_OP(Name, vector, scalar, low, high, keeps_zero)      \
  struct Library##Name {                                                    \
    template <typename D, typename T = hn::TFromD<D>>                       \
    static HWY_INLINE hn::Vec<D> Apply(D d, hn::Vec<D> x) {                 \
      const auto inside =                                                   \
          hn::And(hn::Ge(x, hn::Set(d, low)), hn::Le(x, hn::Set(d, high))); \
      auto y = vector(d, hn::IfThenElse(inside, x, hn::Set(d, high)));      \
      if (keeps_zero) y = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), x, y);     \
      if (HWY_LIKELY(hn::AllTrue(d, inside))) return y;                     \
      return Patched(                                                       \
          d, x, y, T(low), T(high), +[](T each) { return scalar(each); });  \
    }                                                                       \
  }

// Below these, e^x is a normal number, and so is x^2.
template <typename T>
inline constexpr T kMostExponent = sizeof(T) == 4 ? 87 : 700;
inline constexpr float kMostRoot = 1e18;

SLUICE_LIBRARY_OP(Exp, hn::Exp, std::exp, -kMostExponent<T>, kMostExponent<T>,
                  false);
SLUICE_LIBRARY_OP(Expm1, hn::Expm1, std::expm1, -kMostExponent<T>,
                  kMostExponent<T>, true);
SLUICE_LIBRARY_OP(Log, hn::Log, std::log, 1 / kMostRoot, kMostRoot, false);
SLUICE_LIBRARY_OP(Log1p, hn::Log1p, std::log1p, -0.999, kMostRoot, true);
SLUICE_LIBRARY_OP(Sin, hn::Sin, std::sin, -39000, 39000, true);
SLUICE_LIBRARY_OP(Cos, hn::Cos, std::cos, -39000, 39000, false);
SLUICE_LIBRARY_OP(Asin, hn::Asin, std::asin, -1, 1, true);
SLUICE_LIBRARY_OP(Acos, hn::Acos, std::acos, -1, 1, false);
SLUICE_LIBRARY_OP(Atan, hn::Atan, std::atan, -kMostRoot, kMostRoot, true);
SLUICE_LIBRARY_OP(Sinh, hn::Sinh, std::sinh, -kMostExponent<T>,
                  kMostExponent<T>, true);
SLUICE_LIBRARY_OP(Cosh, CoshOf, std::cosh, -kMostExponent<T>, kMostExponent<T>,
                  false);
SLUICE_LIBRARY_OP(Tanh, hn::Tanh, std::tanh, -kMostRoot, kMostRoot, true);
SLUICE_LIBRARY_OP(Asinh, hn::Asinh, std::asinh, -kMostRoot, kMostRoot, true);
SLUICE_LIBRARY_OP(Acosh, hn::Acosh, std::acosh, 1, kMostRoot, false);
SLUICE_LIBRARY_OP(Atanh, hn::Atanh, std::atanh, -0.999, 0.999, true);
SLUICE_LIBRARY_OP(Sigmoid, SigmoidOf, scalar::Sigmoid, -kMostExponent<T>,
                  kMostExponent<T>, false);

#undef SLUICE_LIBRARY_OP

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_BACKENDS_CPU_LOOPS_LIBRARY_MATH_INL_H_
