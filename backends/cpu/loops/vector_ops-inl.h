// The scalar functions and casts, on vectors. Highway includes this file once
// for each target.

#if defined(SLUICE_BACKENDS_CPU_LOOPS_VECTOR_OPS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_BACKENDS_CPU_LOOPS_VECTOR_OPS_INL_H_
#undef SLUICE_BACKENDS_CPU_LOOPS_VECTOR_OPS_INL_H_
#else
#define SLUICE_BACKENDS_CPU_LOOPS_VECTOR_OPS_INL_H_
#endif

#include <type_traits>

#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

template <typename D, typename V>
HWY_INLINE hn::Vec<D> ToBools(D d, V /*operand*/, hn::Mask<hn::DFromV<V>> m) {
  const hn::RebindToUnsigned<hn::DFromV<V>> wide;
  return hn::TruncateTo(
      d, hn::IfThenElseZero(hn::RebindMask(wide, m), hn::Set(wide, 1)));
}

// Min and Max leave a NaN operand's effect open. All ones is a NaN.
template <typename D, typename V>
HWY_INLINE V KeepingNaN(D d, V a, V b, V result) {
  if constexpr (std::is_floating_point_v<hn::TFromD<D>>) {
    return hn::Or(result, hn::VecFromMask(d, hn::IsEitherNaN(a, b)));
  }
  return result;
}

template <typename D, typename V>
HWY_INLINE hn::Vec<D> RoundToBFloat16(D d, V x) {
  const hn::DFromV<V> floats;
  const hn::RebindToUnsigned<decltype(floats)> words;
  const auto bits = hn::BitCast(words, x);
  const auto upper = hn::ShiftRight<16>(bits);
  const auto bias =
      hn::Add(hn::And(upper, hn::Set(words, 1)), hn::Set(words, 0x7fff));
  return hn::TruncateTo(
      d, hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(x)),
                        hn::Or(upper, hn::Set(words, 0x40)),
                        hn::ShiftRight<16>(hn::Add(bits, bias))));
}

// Both halves and the product are exact, so only the sum rounds.
HWY_INLINE Floats FromUnsigned(hn::Vec<hn::RebindToUnsigned<FloatTag>> x) {
  const Ints high = hn::BitCast(IntTag(), hn::ShiftRight<16>(x));
  const Ints low = hn::And(hn::BitCast(IntTag(), x), hn::Set(IntTag(), 0xffff));
  return hn::MulAdd(hn::ConvertTo(FloatTag(), high), Splat(0x1p16f),
                    hn::ConvertTo(FloatTag(), low));
}

// Truncates and saturates, and NaN gives 0.
template <typename D, typename V>
HWY_INLINE hn::Vec<D> ToInteger(D d, V x) {
  const hn::RebindToSigned<hn::DFromV<V>> words;
  const hn::DFromV<V> floats;
  using T = hn::TFromD<D>;
  x = hn::IfThenZeroElse(hn::IsNaN(x), x);
  if constexpr (sizeof(T) < sizeof(hn::TFromV<V>)) {
    x = hn::Clamp(x, hn::Set(floats, hwy::LowestValue<T>()),
                  hn::Set(floats, hwy::HighestValue<T>()));
    const auto whole = hn::BitCast(hn::RebindToUnsigned<decltype(words)>(),
                                   hn::ConvertInRangeTo(words, x));
    return hn::BitCast(d, hn::TruncateTo(hn::RebindToUnsigned<D>(), whole));
  } else {
    return hn::ConvertTo(words, x);
  }
}

// Of an unsigned shift's count: the part that Highway takes, and whether that
// is all of it.
template <typename D>
HWY_INLINE hn::Vec<D> LowBits(D d, hn::Vec<D> count) {
  return hn::And(count, hn::Set(d, 8 * sizeof(hn::TFromD<D>) - 1));
}
template <typename D>
HWY_INLINE hn::Mask<D> IsWithinWidth(D d, hn::Vec<D> count) {
  return hn::Eq(count, LowBits(d, count));
}

// An operation on vectors, whose result has the tag `d`.
#define SLUICE_OP(Name, expression, ...)                                    \
  struct Name {                                                             \
    template <typename D>                                                   \
    static HWY_INLINE hn::Vec<D> Apply([[maybe_unused]] D d, __VA_ARGS__) { \
      return expression;                                                    \
    }                                                                       \
  }

SLUICE_OP(SameOp, x, auto x);
SLUICE_OP(NegOp, hn::Neg(x), auto x);
SLUICE_OP(AbsOp, hn::Abs(x), auto x);
SLUICE_OP(ReluOp, hn::IfThenZeroElse(hn::Le(x, hn::Zero(d)), x), auto x);
// Before SSE4, Highway loses the sign of a zero.
SLUICE_OP(FloorOp, hn::CopySign(hn::Floor(x), x), auto x);
SLUICE_OP(CeilOp, hn::CopySign(hn::Ceil(x), x), auto x);
SLUICE_OP(RoundOp, hn::CopySign(hn::Round(x), x), auto x);
SLUICE_OP(SqrtOp, hn::Sqrt(x), auto x);
SLUICE_OP(AddOp, hn::Add(a, b), auto a, auto b);
SLUICE_OP(SubOp, hn::Sub(a, b), auto a, auto b);
SLUICE_OP(MulOp, hn::Mul(a, b), auto a, auto b);
SLUICE_OP(DivOp, hn::Div(a, b), auto a, auto b);
SLUICE_OP(MinOp, KeepingNaN(d, a, b, hn::Min(a, b)), auto a, auto b);
SLUICE_OP(MaxOp, KeepingNaN(d, a, b, hn::Max(a, b)), auto a, auto b);
SLUICE_OP(AndOp, hn::And(a, b), auto a, auto b);
SLUICE_OP(OrOp, hn::Or(a, b), auto a, auto b);
SLUICE_OP(XorOp, hn::Xor(a, b), auto a, auto b);
SLUICE_OP(NotOp, hn::Not(x), auto x);
SLUICE_OP(ShiftLeftOp,
          hn::IfThenElseZero(IsWithinWidth(d, n), hn::Shl(x, LowBits(d, n))),
          auto x, auto n);
SLUICE_OP(ShiftRightOp,
          hn::IfThenElseZero(IsWithinWidth(d, n), hn::Shr(x, LowBits(d, n))),
          auto x, auto n);
SLUICE_OP(FalseOp, hn::IfThenElseZero(hn::Eq(x, hn::Zero(d)), hn::Set(d, 1)),
          auto x);
SLUICE_OP(EqualOp, ToBools(d, a, hn::Eq(a, b)), auto a, auto b);
SLUICE_OP(NotEqualOp, ToBools(d, a, hn::Not(hn::Eq(a, b))), auto a, auto b);
SLUICE_OP(LessOp, ToBools(d, a, hn::Lt(a, b)), auto a, auto b);
SLUICE_OP(LessEqualOp, ToBools(d, a, hn::Le(a, b)), auto a, auto b);
SLUICE_OP(GreaterOp, ToBools(d, a, hn::Gt(a, b)), auto a, auto b);
SLUICE_OP(GreaterEqualOp, ToBools(d, a, hn::Ge(a, b)), auto a, auto b);
SLUICE_OP(SelectOp,
          hn::IfThenElse(hn::Eq(hn::PromoteTo(d, c), hn::Zero(d)), b, a),
          auto c, auto a, auto b);
SLUICE_OP(PromoteOp, hn::PromoteTo(d, x), auto x);
SLUICE_OP(DemoteOp, hn::DemoteTo(d, x), auto x);
SLUICE_OP(ToIntegerOp, ToInteger(d, x), auto x);
SLUICE_OP(ToLongOp, ToInteger(d, hn::PromoteTo(hn::RebindToFloat<D>(), x)),
          auto x);
SLUICE_OP(ToBoolOp,
          ToBools(d, x,
                  hn::Not(hn::Eq(x, hn::Zero(hn::DFromV<decltype(x)>())))),
          auto x);
SLUICE_OP(SignOp,
          hn::IfThenElse(hn::Gt(hn::Abs(x), hn::Zero(d)),
                         hn::CopySign(hn::Set(d, 1), x), x),
          auto x);
SLUICE_OP(TruncateOp, hn::TruncateTo(d, x), auto x);
SLUICE_OP(ConvertOp, hn::ConvertTo(d, x), auto x);
SLUICE_OP(FromUnsignedOp, FromUnsigned(x), auto x);
SLUICE_OP(FromByteOp, hn::ConvertTo(d, hn::PromoteTo(IntTag(), x)), auto x);
SLUICE_OP(FromBFloat16Op,
          hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(IntTag(), x))),
          auto x);
SLUICE_OP(ToBFloat16Op, RoundToBFloat16(d, x), auto x);
// Below AVX2, Highway's emulation of these two does not keep infinities.
#undef SLUICE_CONVERTS_F16
#define SLUICE_CONVERTS_F16 (HWY_TARGET <= HWY_AVX2)
SLUICE_OP(FromFloat16Op,
          hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), x)),
          auto x);
SLUICE_OP(ToFloat16Op,
          hn::BitCast(d, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), x)),
          auto x);

// Of() also takes a Batch.
#define SLUICE_MATH_OP(Name)                                                   \
  struct Name##Op {                                                            \
    static HWY_INLINE auto Of(auto x) { return Name(x); }                      \
    static HWY_INLINE Floats Apply(FloatTag /*d*/, Floats x) { return Of(x); } \
  }

SLUICE_MATH_OP(Exp);
SLUICE_MATH_OP(Log);
SLUICE_MATH_OP(Tanh);
SLUICE_MATH_OP(Erf);
SLUICE_MATH_OP(Sigmoid);

#undef SLUICE_MATH_OP
#undef SLUICE_OP

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_BACKENDS_CPU_LOOPS_VECTOR_OPS_INL_H_
