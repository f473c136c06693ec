// The device's version of ir/convert.h and ops/primitives/scalar_function.h.
// Functions take register types only.

#include <string_view>

#include "sluice/backends/cuda/kernels/preludes/prelude.h"

namespace sluice::cuda {

std::string_view ScalarPrelude() {
  return R"cuda(#define DEVICE __device__ __forceinline__

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
// These three are for storage alone.
enum class b8 : u8 {};
enum class f16 : u16 {};
enum class bf16 : u16 {};

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;
template <class T> constexpr bool kFloat = kSame<T, f32> || kSame<T, f64>;
template <class T> constexpr bool kSigned = T(-1) < T(0);

// The type in which arithmetic wraps instead of overflowing.
template <class T> DEVICE auto Wrapping(T x) {
  if constexpr (kSame<T, i32>) return u32(x);
  else if constexpr (kSame<T, i64>) return u64(x);
  else return x;
}

#ifdef __CUDA_ARCH__
DEVICE f32 FromHalf(u16 x) {
  f32 y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
  return y;
}
DEVICE u16 ToHalf(f32 x) {
  u16 y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;
}
#endif

DEVICE u16 ToBFloat(f32 x) {
#if __CUDA_ARCH__ >= 800
  u16 y;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;
#else
  const u32 bits = __float_as_uint(x);
  return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// An element in its register type.
template <class T> DEVICE auto Widen(T x) {
  if constexpr (kSame<T, b8>) return u8(x) != 0;
  else if constexpr (kSame<T, f16>) return FromHalf(u16(x));
  else if constexpr (kSame<T, bf16>) return __uint_as_float(u32(x) << 16);
  else if constexpr (sizeof(T) >= 4) return x;
  else if constexpr (kSigned<T>) return i32(x);
  else return u32(x);
}

// A register's value as an element.
template <class To, class From> DEVICE To Convert(From x) {
  if constexpr (kSame<To, b8>) return b8(x != From(0));
  else if constexpr (kSame<To, f16>) return f16(ToHalf(f32(x)));
  else if constexpr (kSame<To, bf16>) return bf16(ToBFloat(f32(x)));
  else if constexpr (kFloat<From> && !kFloat<To>) {
    constexpr To kHighest = To(~0ULL >> (64 - 8 * sizeof(To) + kSigned<To>));
    constexpr To kLowest = To(~kHighest);
    if (x != x) return 0;
    return x <= From(kLowest) ? kLowest : x >= From(kHighest) ? kHighest : To(x);
  } else return To(x);
}

#define UNARY(Name, ...) \
  template <class T> DEVICE T Name(T x) { return __VA_ARGS__; }
#define BINARY(Name, ...) \
  template <class T> DEVICE T Name(T x, T y) { return __VA_ARGS__; }
#define COMPARISON(Name, op) \
  template <class T> DEVICE bool Name(T x, T y) { return x op y; }
#define MATH(Name, name) \
  template <class... T> DEVICE auto Name(T... x) { \
    if constexpr ((kSame<T, f32> && ...)) return name##f(x...); \
    else return name(x...); \
  }

MATH(Floor, floor) MATH(Ceil, ceil) MATH(Round, rint) MATH(Sqrt, sqrt)
MATH(Exp, exp) MATH(Expm1, expm1) MATH(Log, log) MATH(Log1p, log1p)
MATH(Sin, sin) MATH(Cos, cos) MATH(Tan, tan)
MATH(Asin, asin) MATH(Acos, acos) MATH(Atan, atan) MATH(Atan2, atan2)
MATH(Sinh, sinh) MATH(Cosh, cosh) MATH(Tanh, tanh)
MATH(Asinh, asinh) MATH(Acosh, acosh) MATH(Atanh, atanh) MATH(Erf, erf)
MATH(FloatAbs, fabs) MATH(FloatRem, fmod) MATH(FloatPow, pow)

UNARY(Neg, T(-Wrapping(x)))
UNARY(Sign, x > T(0) ? T(1) : x < T(0) ? T(-1) : x)
UNARY(Relu, x <= T(0) ? T(0) : x)
UNARY(Not, ~x)
BINARY(Add, T(Wrapping(x) + Wrapping(y)))
BINARY(Sub, T(Wrapping(x) - Wrapping(y)))
BINARY(Mul, T(Wrapping(x) * Wrapping(y)))
BINARY(Min, x != x || x < y ? x : y)
BINARY(Max, x != x || x > y ? x : y)
BINARY(And, x & y)
BINARY(Or, x | y)
BINARY(Xor, x ^ y)
BINARY(ShiftLeft, Wrapping(y) < 8 * sizeof(T) ? T(Wrapping(x) << y) : T(0))
BINARY(ShiftRight, Wrapping(y) < 8 * sizeof(T) ? x >> y : T(x < T(0) ? -1 : 0))
COMPARISON(Equal, ==) COMPARISON(NotEqual, !=)
COMPARISON(Less, <) COMPARISON(LessEqual, <=)
COMPARISON(Greater, >) COMPARISON(GreaterEqual, >=)

// In sorted order, NaN is above all numbers.
template <class T> DEVICE bool SortsBelow(T x, T y) { return x < y || (x == x && y != y); }
template <class T> DEVICE bool SortsAbove(T x, T y) { return SortsBelow(y, x); }

DEVICE bool Not(bool x) { return !x; }

#if __CUDA_ARCH__ >= 800
DEVICE f32 Min(f32 x, f32 y) {
  f32 z;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(z) : "f"(x), "f"(y));
  return z;
}
DEVICE f32 Max(f32 x, f32 y) {
  f32 z;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(z) : "f"(x), "f"(y));
  return z;
}
#endif

template <class T> DEVICE T Select(bool which, T x, T y) { return which ? x : y; }

template <class T> DEVICE T Abs(T x) {
  if constexpr (kFloat<T>) return FloatAbs(x);
  else return x < T(0) ? Neg(x) : x;
}

// The exponential never overflows, so the lower tail keeps its precision.
template <class T> DEVICE T Sigmoid(T x) {
  const T small = Exp(-Abs(x));
  return (x < T(0) ? small : T(1)) / (T(1) + small);
}

template <class T> DEVICE T Div(T x, T y) {
  if constexpr (kFloat<T>) return x / y;
  else return y == 0 ? T(0) : kSigned<T> && y == T(-1) ? Neg(x) : x / y;
}

template <class T> DEVICE T Rem(T x, T y) {
  if constexpr (kFloat<T>) return FloatRem(x, y);
  else return y == 0 ? x : kSigned<T> && y == T(-1) ? T(0) : x % y;
}

template <class T> DEVICE T Pow(T x, T y) {
  if constexpr (kFloat<T>) return FloatPow(x, y);
  else {
    if (y < T(0)) return x != 1 && x != T(-1) ? T(0) : y & 1 ? x : T(1);
    T power = 1;
    for (; y != 0; y >>= 1, x = Mul(x, x)) {
      if (y & 1) power = Mul(power, x);
    }
    return power;
  }
}

enum Combiner { kSum, kProduct, kMin, kMax, kReplace };

template <Combiner kHow, class T> DEVICE T Combine(T x, T y) {
  if constexpr (kHow == kSum) return Add(x, y);
  else if constexpr (kHow == kProduct) return Mul(x, y);
  else if constexpr (kHow == kMin) return Min(x, y);
  else if constexpr (kHow == kMax) return Max(x, y);
  else return y;
}
)cuda";
}

}  // namespace sluice::cuda
