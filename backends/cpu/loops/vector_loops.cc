#include "sluice/backends/cpu/loops/vector_loops.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "sluice/backends/cpu/loops/scalar_loops.h"
#include "sluice/backends/cpu/loops/targets.h"  // IWYU pragma: keep

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/vector_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/vector_math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

using enum ScalarFunction;
using Bool = uint8_t;

// One row of an operand. A scalar is read again and again from a broadcast
// copy, so that one loop serves every mix of scalars and vectors.
template <typename D>
class Source {
 public:
  using T = hn::TFromD<D>;

  HWY_INLINE Source(const Frame& frame, const Place& place, T* spare)
      : row_(frame.Row<const char>(place, 0)),
        row_stride_(place.row_stride),
        step_(place.column_stride == 0 ? 0 : hn::Lanes(D())),
        spare_(spare) {}

  HWY_INLINE void Seek(int64_t row) {
    next_ = reinterpret_cast<const T*>(row_ + row * row_stride_);
    if (step_ != 0) return;
    hn::StoreU(hn::Set(D(), *next_), D(), spare_);
    next_ = spare_;
  }
  HWY_INLINE hn::Vec<D> Next() {
    return hn::LoadU(D(), std::exchange(next_, next_ + step_));
  }
  HWY_INLINE hn::Vec<D> Last(int64_t count) {
    return hn::LoadN(D(), next_, count);
  }

 private:
  const char* row_;
  int64_t row_stride_;
  int64_t step_;
  T* spare_;
  const T* next_ = nullptr;
};

template <typename Op, typename D, typename... Sources>
HWY_INLINE void MapRows(const Call& call, const Frame& frame, D d,
                        Sources... sources) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const int64_t rows = frame[call.rows];
  const int64_t columns = frame[call.columns];
  for (int64_t row = 0; row < rows; ++row) {
    (sources.Seek(row), ...);
    auto* out = frame.Row<hn::TFromD<D>>(call.out, row);
    auto* const end = out + (columns & -kLanes);
#pragma GCC unroll 2
    for (; out != end; out += kLanes) {
      hn::StoreU(Op::Apply(d, sources.Next()...), d, out);
    }
    if (const int64_t rest = columns & (kLanes - 1); rest != 0) {
      hn::StoreN(Op::Apply(d, sources.Last(rest)...), d, out, rest);
    }
  }
}

// All operands have as many lanes as fit of the widest.
template <typename Op, typename Out, typename... In>
void Map(const Call& call, const Frame& frame) {
  constexpr int kLanes = HWY_MAX_BYTES / std::max({sizeof(Out), sizeof(In)...});
  HWY_ALIGN char spare[sizeof...(In)][HWY_MAX_BYTES];
  const auto operands = [&]<size_t... kIndex>(
                            std::index_sequence<kIndex...>) HWY_ATTR {
    MapRows<Op>(
        call, frame, hn::FixedTag<Out, kLanes>(),
        Source<hn::FixedTag<In, kLanes>>(
            frame, call.in[kIndex], reinterpret_cast<In*>(spare[kIndex]))...);
  };
  operands(std::index_sequence_for<In...>());
}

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
SLUICE_OP(ReluOp, hn::IfThenElseZero(hn::Gt(x, hn::Zero(d)), x), auto x);
// Before SSE4, Highway loses the sign of a zero.
SLUICE_OP(FloorOp, hn::CopySign(hn::Floor(x), x), auto x);
SLUICE_OP(CeilOp, hn::CopySign(hn::Ceil(x), x), auto x);
SLUICE_OP(RoundOp, hn::CopySign(hn::Round(x), x), auto x);
SLUICE_OP(SqrtOp, hn::Sqrt(x), auto x);
SLUICE_OP(ExpOp, Exp(x), auto x);
SLUICE_OP(LogOp, Log(x), auto x);
SLUICE_OP(TanhOp, Tanh(x), auto x);
SLUICE_OP(ErfOp, Erf(x), auto x);
SLUICE_OP(SigmoidOp, Sigmoid(x), auto x);
SLUICE_OP(AddOp, hn::Add(a, b), auto a, auto b);
SLUICE_OP(SubOp, hn::Sub(a, b), auto a, auto b);
SLUICE_OP(MulOp, hn::Mul(a, b), auto a, auto b);
SLUICE_OP(DivOp, hn::Div(a, b), auto a, auto b);
SLUICE_OP(MinOp, KeepingNaN(d, a, b, hn::Min(a, b)), auto a, auto b);
SLUICE_OP(MaxOp, KeepingNaN(d, a, b, hn::Max(a, b)), auto a, auto b);
SLUICE_OP(AndOp, hn::And(a, b), auto a, auto b);
SLUICE_OP(OrOp, hn::Or(a, b), auto a, auto b);
SLUICE_OP(XorOp, hn::Xor(a, b), auto a, auto b);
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
SLUICE_OP(TruncateOp, hn::TruncateTo(d, x), auto x);
SLUICE_OP(ConvertOp, hn::ConvertTo(d, x), auto x);
SLUICE_OP(FromBoolOp, hn::ConvertTo(d, hn::PromoteTo(IntTag(), x)), auto x);
SLUICE_OP(FromBFloat16Op,
          hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(IntTag(), x))),
          auto x);
SLUICE_OP(ToBFloat16Op, RoundToBFloat16(d, x), auto x);
SLUICE_OP(FromFloat16Op,
          hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), x)),
          auto x);
SLUICE_OP(ToFloat16Op,
          hn::BitCast(d, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), x)),
          auto x);

#undef SLUICE_OP

template <typename Op, typename D>
HWY_INLINE hn::TFromD<D> FoldLanes(D /*d*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(x);
  } else {
    const hn::Half<D> half;
    return FoldLanes<Op>(
        half, Op::Apply(half, hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}

template <typename Op, typename T>
void Fold(const Call& call, const Frame& frame) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const auto identity = hn::Set(d, *frame.Row<T>(call.in[1], 0));
  const int64_t columns = frame[call.columns];
  for (int64_t row = 0; row < frame[call.rows]; ++row) {
    const T* x = frame.Row<T>(call.in[0], row);
    auto total = identity;
    int64_t i = 0;
    // A tree over each block hides the latency, and rounds less.
    for (; i + 4 * kLanes <= columns; i += 4 * kLanes) {
      const auto low =
          Op::Apply(d, hn::LoadU(d, x + i), hn::LoadU(d, x + i + kLanes));
      const auto high = Op::Apply(d, hn::LoadU(d, x + i + 2 * kLanes),
                                  hn::LoadU(d, x + i + 3 * kLanes));
      total = Op::Apply(d, total, Op::Apply(d, low, high));
    }
    for (; i + kLanes <= columns; i += kLanes) {
      total = Op::Apply(d, total, hn::LoadU(d, x + i));
    }
    if (i < columns) {
      total = Op::Apply(d, total, hn::LoadNOr(identity, d, x + i, columns - i));
    }
    *frame.Row<T>(call.out, row) = FoldLanes<Op>(d, total);
  }
}

// `in` is adjacent along rows, `out` along columns, and both sizes are at least
// 4. The last blocks overlap the ones before.
HWY_INLINE void TransposeWords(const uint32_t* in, int64_t in_stride,
                               uint32_t* out, int64_t out_stride, int64_t rows,
                               int64_t columns) {
  const hn::Full128<uint32_t> d;
  for (int64_t i = 0; i < rows; i += 4) {
    for (int64_t j = 0; j < columns; j += 4) {
      const int64_t row = std::min(i, rows - 4);
      const int64_t column = std::min(j, columns - 4);
      const uint32_t* from = in + (column * in_stride + row);
      uint32_t* to = out + (row * out_stride + column);
      const auto x0 = hn::LoadU(d, from);
      const auto x1 = hn::LoadU(d, from + in_stride);
      const auto x2 = hn::LoadU(d, from + 2 * in_stride);
      const auto x3 = hn::LoadU(d, from + 3 * in_stride);
      const auto y0 = hn::InterleaveLower(d, x0, x2);
      const auto y1 = hn::InterleaveLower(d, x1, x3);
      const auto y2 = hn::InterleaveUpper(d, x0, x2);
      const auto y3 = hn::InterleaveUpper(d, x1, x3);
      hn::StoreU(hn::InterleaveLower(d, y0, y1), d, to);
      hn::StoreU(hn::InterleaveUpper(d, y0, y1), d, to + out_stride);
      hn::StoreU(hn::InterleaveLower(d, y2, y3), d, to + 2 * out_stride);
      hn::StoreU(hn::InterleaveUpper(d, y2, y3), d, to + 3 * out_stride);
    }
  }
}

void Transpose(const Call& call, const Frame& frame) {
  Place in = call.in[0];
  Place out = call.out;
  int64_t rows = frame[call.rows];
  int64_t columns = frame[call.columns];
  if (out.column_stride != 4) {
    std::swap(in.row_stride, in.column_stride);
    std::swap(out.row_stride, out.column_stride);
    std::swap(rows, columns);
  }
  if (in.row_stride != 4 || out.column_stride != 4 || rows < 4 || columns < 4) {
    scalar::CopyLoop(4)(call, frame);
    return;
  }
  TransposeWords(frame.Row<uint32_t>(in, 0), in.column_stride / 4,
                 frame.Row<uint32_t>(out, 0), out.row_stride / 4, rows,
                 columns);
}

// clang-format off
template <typename T>
Loop NumericLoop(ScalarFunction function) {
  using Word = hwy::MakeUnsigned<T>;
  switch (function) {
    case kNeg:          return &Map<NegOp, T, T>;
    case kAbs:          return &Map<AbsOp, T, T>;
    case kRelu:         return &Map<ReluOp, T, T>;
    case kAdd:          return &Map<AddOp, T, T, T>;
    case kSub:          return &Map<SubOp, T, T, T>;
    case kMul:          return &Map<MulOp, T, T, T>;
    case kMin:          return &Map<MinOp, T, T, T>;
    case kMax:          return &Map<MaxOp, T, T, T>;
    case kEqual:        return &Map<EqualOp, Bool, T, T>;
    case kNotEqual:     return &Map<NotEqualOp, Bool, T, T>;
    case kLess:         return &Map<LessOp, Bool, T, T>;
    case kLessEqual:    return &Map<LessEqualOp, Bool, T, T>;
    case kGreater:      return &Map<GreaterOp, Bool, T, T>;
    case kGreaterEqual: return &Map<GreaterEqualOp, Bool, T, T>;
    case kAnd:          return &Map<AndOp, Word, Word, Word>;
    case kOr:           return &Map<OrOp, Word, Word, Word>;
    case kXor:          return &Map<XorOp, Word, Word, Word>;
    case kSelect:       return &Map<SelectOp, Word, Bool, Word, Word>;
    default:            return nullptr;
  }
}

Loop F32Loop(ScalarFunction function) {
  switch (function) {
    case kFloor:   return &Map<FloorOp, float, float>;
    case kCeil:    return &Map<CeilOp, float, float>;
    case kRound:   return &Map<RoundOp, float, float>;
    case kSqrt:    return &Map<SqrtOp, float, float>;
    case kExp:     return &Map<ExpOp, float, float>;
    case kLog:     return &Map<LogOp, float, float>;
    case kTanh:    return &Map<TanhOp, float, float>;
    case kErf:     return &Map<ErfOp, float, float>;
    case kSigmoid: return &Map<SigmoidOp, float, float>;
    case kDiv:     return &Map<DivOp, float, float, float>;
    default:       return NumericLoop<float>(function);
  }
}

Loop F64Loop(ScalarFunction function) {
  switch (function) {
    case kSqrt: return &Map<SqrtOp, double, double>;
    case kDiv:  return &Map<DivOp, double, double, double>;
    default:    return NumericLoop<double>(function);
  }
}

Loop BoolLoop(ScalarFunction function) {
  switch (function) {
    case kNot: return &Map<FalseOp, Bool, Bool>;
    case kMin:
    case kAnd: return &Map<AndOp, Bool, Bool, Bool>;
    case kMax:
    case kOr:  return &Map<OrOp, Bool, Bool, Bool>;
    case kXor: return &Map<XorOp, Bool, Bool, Bool>;
    default:   return nullptr;
  }
}

bool IgnoresSign(ScalarFunction function) {
  return std::ranges::count(
      std::array{kNeg, kAdd, kSub, kMul, kEqual, kNotEqual, kAnd, kOr, kXor,
                 kSelect}, function) > 0;
}

Loop FindFunction(ScalarFunction function, DType dtype) {
  if (IsUnsignedInteger(dtype) && !IgnoresSign(function)) return nullptr;
  switch (dtype) {
    case kBool: return BoolLoop(function);
    case kI32:
    case kU32:  return NumericLoop<int32_t>(function);
    case kI64:
    case kU64:  return NumericLoop<int64_t>(function);
    case kF32:  return F32Loop(function);
    case kF64:  return F64Loop(function);
    default:    return nullptr;
  }
}

Loop FindCast(DType from, DType to) {
  struct Entry { DType from; DType to; Loop loop; };
  static constexpr Entry kCasts[] = {
      {kBool, kF32,  &Map<FromBoolOp, float, Bool>},
      {kBool, kI32,  &Map<PromoteOp, uint32_t, uint8_t>},
      {kU8,   kU32,  &Map<PromoteOp, uint32_t, uint8_t>},
      {kU32,  kU8,   &Map<TruncateOp, uint8_t, uint32_t>},
      {kI8,   kI32,  &Map<PromoteOp, int32_t, int8_t>},
      {kI32,  kI8,   &Map<TruncateOp, uint8_t, uint32_t>},
      {kI32,  kI64,  &Map<PromoteOp, int64_t, int32_t>},
      {kU32,  kI64,  &Map<PromoteOp, uint64_t, uint32_t>},
      {kI64,  kI32,  &Map<TruncateOp, uint32_t, uint64_t>},
      {kI32,  kF32,  &Map<ConvertOp, float, int32_t>},
      {kF32,  kF64,  &Map<PromoteOp, double, float>},
      {kBF16, kF32,  &Map<FromBFloat16Op, float, uint16_t>},
      {kF32,  kBF16, &Map<ToBFloat16Op, uint16_t, float>},
#if HWY_TARGET <= HWY_AVX2  // Highway's emulation does not keep infinities.
      {kF16,  kF32,  &Map<FromFloat16Op, float, uint16_t>},
      {kF32,  kF16,  &Map<ToFloat16Op, uint16_t, float>},
#endif
  };
  for (const Entry& entry : kCasts) {
    if (entry.from == from && entry.to == to) return entry.loop;
  }
  return nullptr;
}

Loop FindCopy(int64_t element_bytes) {
  switch (element_bytes) {
    case 1:  return &Map<SameOp, uint8_t, uint8_t>;
    case 2:  return &Map<SameOp, uint16_t, uint16_t>;
    case 4:  return &Map<SameOp, uint32_t, uint32_t>;
    default: return &Map<SameOp, uint64_t, uint64_t>;
  }
}

template <typename T>
Loop FoldOf(Combiner combiner) {
  switch (combiner) {
    case Combiner::kSum: return &Fold<AddOp, T>;
    case Combiner::kMin: return &Fold<MinOp, T>;
    case Combiner::kMax: return &Fold<MaxOp, T>;
    default:             return nullptr;
  }
}

Loop FindFold(Combiner combiner, DType dtype) {
  switch (dtype) {
    case kBool: return FoldOf<Bool>(combiner);
    case kI32:  return FoldOf<int32_t>(combiner);
    case kI64:  return FoldOf<int64_t>(combiner);
    case kF32:  return FoldOf<float>(combiner);
    case kF64:  return FoldOf<double>(combiner);
    default:    return nullptr;
  }
}
// clang-format on

Loop FindTranspose(int64_t element_bytes) {
  return element_bytes == 4 ? &Transpose : nullptr;
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::cpu::simd {

HWY_EXPORT(FindFunction);
HWY_EXPORT(FindCast);
HWY_EXPORT(FindCopy);
HWY_EXPORT(FindTranspose);
HWY_EXPORT(FindFold);

Loop FunctionLoop(ScalarFunction function, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindFunction)(function, dtype);
}

bool Approximates(ScalarFunction function, DType dtype) {
  using enum ScalarFunction;
  return dtype == kF32 &&
         (function == kExp || function == kLog || function == kTanh ||
          function == kErf || function == kSigmoid);
}

Loop CastLoop(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(FindCast)(from, to);
}

Loop CopyLoop(int64_t element_bytes) {
  return HWY_DYNAMIC_DISPATCH(FindCopy)(element_bytes);
}

Loop TransposeLoop(int64_t element_bytes) {
  return HWY_DYNAMIC_DISPATCH(FindTranspose)(element_bytes);
}

Loop FoldLoop(Combiner combiner, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindFold)(combiner, dtype);
}

}  // namespace sluice::cpu::simd
#endif  // HWY_ONCE
