#include "sluice/backends/cpu/loops/vector_loops.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "sluice/backends/cpu/loops/targets.h"  // IWYU pragma: keep

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/vector_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/library_math-inl.h"
#include "sluice/backends/cpu/loops/vector_folds-inl.h"
#include "sluice/backends/cpu/loops/vector_ops-inl.h"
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

template <typename T>
Loop IntegerLoop(ScalarFunction function) {
  using Word = hwy::MakeUnsigned<T>;
  switch (function) {
    case kNot:       return &Map<NotOp, Word, Word>;
    case kShiftLeft: return &Map<ShiftLeftOp, Word, Word, Word>;
    default:         return NumericLoop<T>(function);
  }
}

template <typename T>
Loop FloatLoop(ScalarFunction function) {
  switch (function) {
    case kSign:  return &Map<SignOp, T, T>;
    case kFloor: return &Map<FloorOp, T, T>;
    case kCeil:  return &Map<CeilOp, T, T>;
    case kRound: return &Map<RoundOp, T, T>;
    case kSqrt:  return &Map<SqrtOp, T, T>;
    case kExpm1: return &Map<LibraryExpm1, T, T>;
    case kLog1p: return &Map<LibraryLog1p, T, T>;
    case kSin:   return &Map<LibrarySin, T, T>;
    case kCos:   return &Map<LibraryCos, T, T>;
    case kAtan:  return &Map<LibraryAtan, T, T>;
    case kDiv:   return &Map<DivOp, T, T, T>;
    default:     return NumericLoop<T>(function);
  }
}

Loop F32Loop(ScalarFunction function) {
  switch (function) {
    case kExp:     return &Map<ExpOp, float, float>;
    case kLog:     return &Map<LogOp, float, float>;
    case kTanh:    return &Map<TanhOp, float, float>;
    case kErf:     return &Map<ErfOp, float, float>;
    case kSigmoid: return &Map<SigmoidOp, float, float>;
    case kAsin:    return &Map<LibraryAsin, float, float>;
    case kAcos:    return &Map<LibraryAcos, float, float>;
    case kSinh:    return &Map<LibrarySinh, float, float>;
    case kCosh:    return &Map<LibraryCosh, float, float>;
    case kAsinh:   return &Map<LibraryAsinh, float, float>;
    case kAcosh:   return &Map<LibraryAcosh, float, float>;
    case kAtanh:   return &Map<LibraryAtanh, float, float>;
    default:       return FloatLoop<float>(function);
  }
}

Loop F64Loop(ScalarFunction function) {
  switch (function) {
    case kExp:     return &Map<LibraryExp, double, double>;
    case kLog:     return &Map<LibraryLog, double, double>;
    case kTanh:    return &Map<LibraryTanh, double, double>;
    case kSigmoid: return &Map<LibrarySigmoid, double, double>;
    default:       return FloatLoop<double>(function);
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
                 kSelect, kNot, kShiftLeft}, function) > 0;
}

Loop FindFunction(ScalarFunction function, DType dtype) {
  if (function == kShiftRight) {
    if (dtype == kU32) return &Map<ShiftRightOp, uint32_t, uint32_t, uint32_t>;
    if (dtype == kU64) return &Map<ShiftRightOp, uint64_t, uint64_t, uint64_t>;
  }
  if (IsUnsignedInteger(dtype) && !IgnoresSign(function)) return nullptr;
  switch (dtype) {
    case kBool: return BoolLoop(function);
    case kI32:
    case kU32:  return IntegerLoop<int32_t>(function);
    case kI64:
    case kU64:  return IntegerLoop<int64_t>(function);
    case kF32:  return F32Loop(function);
    case kF64:  return F64Loop(function);
    default:    return nullptr;
  }
}

Loop FindCast(DType from, DType to) {
  struct Entry { DType from; DType to; Loop loop; };
  static constexpr Entry kCasts[] = {
      {kBool, kF32,  &Map<FromByteOp, float, Bool>},
      {kU8,   kF32,  &Map<FromByteOp, float, uint8_t>},
      {kI8,   kF32,  &Map<FromByteOp, float, int8_t>},
      {kBool, kI32,  &Map<PromoteOp, uint32_t, uint8_t>},
      {kU8,   kU32,  &Map<PromoteOp, uint32_t, uint8_t>},
      {kU32,  kU8,   &Map<TruncateOp, uint8_t, uint32_t>},
      {kI8,   kI32,  &Map<PromoteOp, int32_t, int8_t>},
      {kI32,  kI8,   &Map<TruncateOp, uint8_t, uint32_t>},
      {kI32,  kI64,  &Map<PromoteOp, int64_t, int32_t>},
      {kU32,  kI64,  &Map<PromoteOp, uint64_t, uint32_t>},
      {kI64,  kI32,  &Map<TruncateOp, uint32_t, uint64_t>},
      {kI64,  kU32,  &Map<TruncateOp, uint32_t, uint64_t>},
      {kU64,  kU32,  &Map<TruncateOp, uint32_t, uint64_t>},
      {kI32,  kU32,  &Map<SameOp, uint32_t, uint32_t>},
      {kU32,  kI32,  &Map<SameOp, uint32_t, uint32_t>},
      {kI64,  kU64,  &Map<SameOp, uint64_t, uint64_t>},
      {kU32,  kF32,  &Map<FromUnsignedOp, float, uint32_t>},
      {kI32,  kF32,  &Map<ConvertOp, float, int32_t>},
      {kF32,  kF64,  &Map<PromoteOp, double, float>},
      {kF64,  kF32,  &Map<DemoteOp, float, double>},
      {kF32,  kI64,  &Map<ToLongOp, int64_t, float>},
      {kF32,  kI32,  &Map<ToIntegerOp, int32_t, float>},
      {kF32,  kI8,   &Map<ToIntegerOp, int8_t, float>},
      {kF32,  kU8,   &Map<ToIntegerOp, uint8_t, float>},
      {kF32,  kBool, &Map<ToBoolOp, Bool, float>},
      {kI32,  kBool, &Map<ToBoolOp, Bool, int32_t>},
      {kI64,  kBool, &Map<ToBoolOp, Bool, int64_t>},
      {kBool, kI64,  &Map<PromoteOp, uint64_t, uint8_t>},
      {kI32,  kU8,   &Map<TruncateOp, uint8_t, uint32_t>},
      {kBF16, kF32,  &Map<FromBFloat16Op, float, uint16_t>},
      {kF32,  kBF16, &Map<ToBFloat16Op, uint16_t, float>},
#if SLUICE_CONVERTS_F16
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
    case Combiner::kProduct:
      if constexpr (std::is_floating_point_v<T>) return &Fold<MulOp, T>;
      [[fallthrough]];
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

Loop FindColumnFold(Combiner combiner, DType dtype) {
  if (dtype != kF32) return nullptr;
  if (combiner == Combiner::kSum) return &FoldColumns<AddOp, float>;
  if (combiner == Combiner::kMin) return &FoldColumns<MinOp, float>;
  return combiner == Combiner::kMax ? &FoldColumns<MaxOp, float> : nullptr;
}

FindBeyond FindFirstBeyond() { return &FirstBeyond; }
AddToTotals FindRunningSums() { return &RunningSums; }

Loop FindGather(int64_t element_bytes) {
  return element_bytes == 4 ? &GatherWords : nullptr;
}

Loop FindTranspose(int64_t element_bytes) {
  if (element_bytes == 2) return &TransposeHalves;
  return element_bytes == 4 ? &Transpose : nullptr;
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::cpu::simd {

HWY_EXPORT(FindFunction);
HWY_EXPORT(FindCast);
HWY_EXPORT(FindCopy);
HWY_EXPORT(FindGather);
HWY_EXPORT(FindTranspose);
HWY_EXPORT(FindFold);
HWY_EXPORT(FindColumnFold);
HWY_EXPORT(FindFirstBeyond);
HWY_EXPORT(FindRunningSums);

Loop FunctionLoop(ScalarFunction function, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindFunction)(function, dtype);
}

bool Approximates(ScalarFunction function, DType dtype) {
  using enum ScalarFunction;
  return function >= kExp && function <= kSigmoid &&
         FunctionLoop(function, dtype) != nullptr;
}

Loop CastLoop(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(FindCast)(from, to);
}

Loop CopyLoop(int64_t element_bytes) {
  return HWY_DYNAMIC_DISPATCH(FindCopy)(element_bytes);
}

Loop GatherLoop(int64_t element_bytes) {
  return HWY_DYNAMIC_DISPATCH(FindGather)(element_bytes);
}

Loop TransposeLoop(int64_t element_bytes) {
  return HWY_DYNAMIC_DISPATCH(FindTranspose)(element_bytes);
}

Loop FoldLoop(Combiner combiner, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindFold)(combiner, dtype);
}

Loop ColumnFoldLoop(Combiner combiner, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindColumnFold)(combiner, dtype);
}

FindBeyond BestFindBeyond() { return HWY_DYNAMIC_DISPATCH(FindFirstBeyond)(); }

AddToTotals BestAddToTotals() {
  return HWY_DYNAMIC_DISPATCH(FindRunningSums)();
}

}  // namespace sluice::cpu::simd
#endif  // HWY_ONCE
