#include "sluice/backends/cpu/loops/scalar_loops.h"

#include <cmath>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "absl/log/log.h"
#include "sluice/backends/cpu/loops/scalar_math.h"
#include "sluice/ir/convert.h"

namespace sluice::cpu::scalar {
namespace {

using enum ScalarFunction;

// Bools are handled as bytes, so that a caller's stray value harms nothing.
using Bool = uint8_t;

// The bytes of an element of any dtype of this size.
template <int kBytes>
struct [[gnu::may_alias]] Bits {
  uint8_t bytes[kBytes];
};

template <typename T>
class Cursor {
 public:
  Cursor(const Frame& frame, const Place& place, int64_t row)
      : first_(frame.Row<char>(place, row)), stride_(place.column_stride) {}

  T& operator[](int64_t column) const {
    return *reinterpret_cast<T*>(first_ + column * stride_);
  }

 private:
  char* first_;
  int64_t stride_;
};

template <typename Function, typename Out, typename A, typename B = void>
void Map(const Call& call, const Frame& frame) {
  const int64_t rows = frame[call.rows];
  const int64_t columns = frame[call.columns];
  for (int64_t row = 0; row < rows; ++row) {
    const Cursor<Out> out(frame, call.out, row);
    const Cursor<A> a(frame, call.in[0], row);
    if constexpr (std::is_void_v<B>) {
      for (int64_t i = 0; i < columns; ++i) out[i] = Function()(a[i]);
    } else {
      const Cursor<B> b(frame, call.in[1], row);
      for (int64_t i = 0; i < columns; ++i) out[i] = Function()(a[i], b[i]);
    }
  }
}

template <typename T>
void Select(const Call& call, const Frame& frame) {
  for (int64_t row = 0; row < frame[call.rows]; ++row) {
    const Cursor<T> out(frame, call.out, row);
    const Cursor<Bool> condition(frame, call.in[0], row);
    const Cursor<T> if_true(frame, call.in[1], row);
    const Cursor<T> if_false(frame, call.in[2], row);
    for (int64_t i = 0; i < frame[call.columns]; ++i) {
      out[i] = condition[i] != 0 ? if_true[i] : if_false[i];
    }
  }
}

// The loop of an expression in `x`, or in `a` and `b`, all of type T.
#define SLUICE_UNARY(expression) \
  &Map<decltype([](T x) -> T { return expression; }), T, T>
#define SLUICE_BINARY(expression) \
  &Map<decltype([](T a, T b) -> T { return expression; }), T, T, T>
#define SLUICE_PREDICATE(expression) \
  &Map<decltype([](T a, T b) { return expression; }), Bool, T, T>

// clang-format off
template <std::floating_point T>
Loop LoopOfKind(ScalarFunction function) {
  switch (function) {
    case kFloor:   return SLUICE_UNARY(std::floor(x));
    case kCeil:    return SLUICE_UNARY(std::ceil(x));
    case kRound:   return SLUICE_UNARY(std::nearbyint(x));
    case kSqrt:    return SLUICE_UNARY(std::sqrt(x));
    case kExp:     return SLUICE_UNARY(std::exp(x));
    case kExpm1:   return SLUICE_UNARY(std::expm1(x));
    case kLog:     return SLUICE_UNARY(std::log(x));
    case kLog1p:   return SLUICE_UNARY(std::log1p(x));
    case kSin:     return SLUICE_UNARY(std::sin(x));
    case kCos:     return SLUICE_UNARY(std::cos(x));
    case kTan:     return SLUICE_UNARY(std::tan(x));
    case kAsin:    return SLUICE_UNARY(std::asin(x));
    case kAcos:    return SLUICE_UNARY(std::acos(x));
    case kAtan:    return SLUICE_UNARY(std::atan(x));
    case kSinh:    return SLUICE_UNARY(std::sinh(x));
    case kCosh:    return SLUICE_UNARY(std::cosh(x));
    case kTanh:    return SLUICE_UNARY(std::tanh(x));
    case kAsinh:   return SLUICE_UNARY(std::asinh(x));
    case kAcosh:   return SLUICE_UNARY(std::acosh(x));
    case kAtanh:   return SLUICE_UNARY(std::atanh(x));
    case kErf:     return SLUICE_UNARY(std::erf(x));
    case kSigmoid: return SLUICE_UNARY(Sigmoid(x));
    case kDiv:     return SLUICE_BINARY(a / b);
    case kRem:     return SLUICE_BINARY(std::fmod(a, b));
    case kPow:     return SLUICE_BINARY(std::pow(a, b));
    case kAtan2:   return SLUICE_BINARY(std::atan2(a, b));
    default:       return nullptr;
  }
}

template <std::integral T>
Loop LoopOfKind(ScalarFunction function) {
  switch (function) {
    case kFloor:
    case kCeil:
    case kRound:      return SLUICE_UNARY(x);
    case kNot:        return SLUICE_UNARY((std::same_as<T, Bool> ? x == 0 : ~x));
    case kDiv:        return SLUICE_BINARY(Div(a, b));
    case kRem:        return SLUICE_BINARY(Rem(a, b));
    case kPow:        return SLUICE_BINARY(Pow(a, b));
    case kAnd:        return SLUICE_BINARY(a & b);
    case kOr:         return SLUICE_BINARY(a | b);
    case kXor:        return SLUICE_BINARY(a ^ b);
    case kShiftLeft:  return SLUICE_BINARY(ShiftLeft(a, b));
    case kShiftRight: return SLUICE_BINARY(ShiftRight(a, b));
    default:          return nullptr;
  }
}

template <typename T>
Loop LoopOf(ScalarFunction function) {
  switch (function) {
    case kNeg:          return SLUICE_UNARY(Neg(x));
    case kAbs:          return SLUICE_UNARY(Abs(x));
    case kSign:         return SLUICE_UNARY(Sign(x));
    case kRelu:         return SLUICE_UNARY(x <= 0 ? 0 : x);
    case kAdd:          return SLUICE_BINARY(Add(a, b));
    case kSub:          return SLUICE_BINARY(Sub(a, b));
    case kMul:          return SLUICE_BINARY(Mul(a, b));
    case kMin:          return SLUICE_BINARY(Min(a, b));
    case kMax:          return SLUICE_BINARY(Max(a, b));
    case kEqual:        return SLUICE_PREDICATE(a == b);
    case kNotEqual:     return SLUICE_PREDICATE(a != b);
    case kLess:         return SLUICE_PREDICATE(a < b);
    case kLessEqual:    return SLUICE_PREDICATE(a <= b);
    case kGreater:      return SLUICE_PREDICATE(a > b);
    case kGreaterEqual: return SLUICE_PREDICATE(a >= b);
    case kSelect:       return &Select<Bits<sizeof(T)>>;
    default:            return LoopOfKind<T>(function);
  }
}

#undef SLUICE_UNARY
#undef SLUICE_BINARY
#undef SLUICE_PREDICATE

Loop VisitRegisterType(DType dtype, auto visitor) {
  switch (dtype) {
    // NOLINTNEXTLINE(bugprone-branch-clone): the types differ.
    case kBool: return visitor(Bool());
    case kI32:  return visitor(int32_t());
    case kI64:  return visitor(int64_t());
    case kU32:  return visitor(uint32_t());
    case kU64:  return visitor(uint64_t());
    case kF32:  return visitor(float());
    case kF64:  return visitor(double());
    default:    LOG(FATAL) << dtype << " is no register type";
  }
}

Loop VisitSize(int64_t element_bytes, auto visitor) {
  switch (element_bytes) {
    case 1:  return visitor(Bits<1>());
    case 2:  return visitor(Bits<2>());
    case 4:  return visitor(Bits<4>());
    default: return visitor(Bits<8>());
  }
}
// clang-format on

template <typename To>
struct Convert {
  To operator()(auto x) const { return ConvertElement<To>(x); }
};

template <typename To, typename From>
constexpr Loop kCast = &Map<Convert<To>, To, From>;

struct Same {
  auto operator()(auto x) const { return x; }
};

template <typename T>
void Gather(const Call& call, const Frame& frame) {
  constexpr int64_t kBytes = sizeof(T);
  const int64_t columns = frame[call.columns];
  const int64_t stride = call.in[0].column_stride;
  const bool copies_rows = call.in[1].column_stride == 0 && stride == kBytes &&
                           call.out.column_stride == kBytes;
  const bool picks_from_rows = stride == 0 && call.in[1].column_stride == 8 &&
                               call.out.column_stride == kBytes;
  for (int64_t row = 0; row < frame[call.rows]; ++row) {
    const Cursor<T> out(frame, call.out, row);
    const Cursor<int64_t> offsets(frame, call.in[1], row);
    const char* source = frame.Row<char>(call.in[0], row);
    if (copies_rows) {
      std::memcpy(&out[0], source + offsets[0] * kBytes, columns * kBytes);
      continue;
    }
    if (picks_from_rows) {
      T* const to = &out[0];
      const int64_t* const places = &offsets[0];
#pragma GCC unroll 8
      for (int64_t i = 0; i < columns; ++i)
        std::memcpy(to + i, source + places[i] * kBytes, kBytes);
      continue;
    }
    for (int64_t i = 0; i < columns; ++i) {
      std::memcpy(&out[i], source + (i * stride + offsets[i] * kBytes), kBytes);
    }
  }
}

}  // namespace

Loop FunctionLoop(ScalarFunction function, DType dtype) {
  return VisitRegisterType(dtype,
                           [&]<typename T>(T) { return LoopOf<T>(function); });
}

Loop CastLoop(DType from, DType to) {
  if (from == kI8 && to == kF32) return kCast<float, int8_t>;
  if (from == kU8 && to == kF32) return kCast<float, uint8_t>;
  if (from == kI8) return kCast<int32_t, int8_t>;
  if (from == kI16) return kCast<int32_t, int16_t>;
  if (from == kU8) return kCast<uint32_t, uint8_t>;
  if (from == kU16) return kCast<uint32_t, uint16_t>;
  if (from == kF16) return kCast<float, Float16>;
  if (from == kBF16) return kCast<float, BFloat16>;
  return VisitRegisterType(from, [&]<typename From>(From) {
    return VisitDType(to, []<typename To>(std::type_identity<To>) {
      return kCast<To, From>;
    });
  });
}

Loop CopyLoop(int64_t element_bytes) {
  return VisitSize(element_bytes,
                   []<typename T>(T) -> Loop { return &Map<Same, T, T>; });
}

Loop GatherLoop(int64_t element_bytes) {
  return VisitSize(element_bytes,
                   []<typename T>(T) -> Loop { return &Gather<T>; });
}

void Addresses(const Call& call, const Frame& frame) {
  const Place source = call.in[0];
  const int64_t columns = frame[call.columns];
  for (int64_t row = 0; row < frame[call.rows]; ++row) {
    const Cursor<int64_t> out(frame, call.out, row);
    const int64_t first = frame.slots[source.slot] + row * source.row_stride;
    for (int64_t i = 0; i < columns; ++i) {
      out[i] = first + i * source.column_stride;
    }
  }
}

void Rebase(const Call& call, const Frame& frame) {
  frame.slots[call.out.slot] =
      frame.slots[call.in[0].slot] +
      *frame.Row<int64_t>(call.in[1], 0) * call.out.column_stride;
}

}  // namespace sluice::cpu::scalar
