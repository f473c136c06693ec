#include "sluice/tests/reference/number.h"

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "absl/log/log.h"
#include "sluice/ir/half.h"

namespace sluice::reference {
namespace {

using enum ScalarFunction;
using Integer = __int128;

constexpr Number kInfinity = std::numeric_limits<Number>::infinity();

int Bits(DType dtype) {
  return dtype == kBool ? 1 : 8 * static_cast<int>(ByteSize(dtype));
}

Number Wrap(Integer value, DType dtype) {
  const Integer modulus = Integer{1} << Bits(dtype);
  value &= modulus - 1;
  if (IsSignedInteger(dtype) && value >= modulus / 2) value -= modulus;
  return static_cast<Number>(value);
}

Number Round(Number value, DType dtype) {
  if (dtype == kF64) return static_cast<double>(value);
  const auto single = static_cast<float>(value);
  if (dtype == kF16) return static_cast<float>(Float16(single));
  if (dtype == kBF16) return static_cast<float>(BFloat16(single));
  return single;
}

// Modulo 2^64, which is all that any dtype keeps.
uint64_t Power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

Integer ApplyToIntegers(ScalarFunction function, int bits, Integer a,
                        Integer b) {
  const bool shifts_all_out = b < 0 || b >= bits;
  // clang-format off
  switch (function) {
    case kNeg:  return -a;
    case kAbs:  return a < 0 ? -a : a;
    case kNot:  return ~a;
    case kAdd:  return a + b;
    case kSub:  return a - b;
    case kMul:  return static_cast<Integer>(static_cast<__uint128_t>(a) * b);
    case kDiv:  return b == 0 ? 0 : a / b;
    case kRem:  return b == 0 ? a : a % b;
    case kAnd:  return a & b;
    case kOr:   return a | b;
    case kXor:  return a ^ b;
    case kPow:  return b < 0 && a != 1 && a != -1 ? 0 : Power(a, b < 0 ? -b : b);
    case kShiftLeft:  return shifts_all_out ? 0 : a << b;
    case kShiftRight: return a >> (shifts_all_out ? bits : b);
    default:    LOG(FATAL) << NameOf(function) << " takes no integers";
  }
  // clang-format on
}

// A double has over twice the digits of a float, so rounding its sum, product,
// quotient or root to a float gives just what float arithmetic does.
Number ApplyToFloats(ScalarFunction function, double a, double b) {
  const Number x = a;
  const Number y = b;
  // clang-format off
  switch (function) {
    case kNeg:     return -a;
    case kAbs:     return std::fabs(a);
    case kFloor:   return std::floor(a);
    case kCeil:    return std::ceil(a);
    case kRound:   return std::nearbyint(a);
    case kSqrt:    return std::sqrt(a);
    case kAdd:     return a + b;
    case kSub:     return a - b;
    case kMul:     return a * b;
    case kDiv:     return a / b;
    case kRem:     return std::fmod(a, b);
    case kExp:     return std::exp(x);
    case kExpm1:   return std::expm1(x);
    case kLog:     return std::log(x);
    case kLog1p:   return std::log1p(x);
    case kSin:     return std::sin(x);
    case kCos:     return std::cos(x);
    case kTan:     return std::tan(x);
    case kAsin:    return std::asin(x);
    case kAcos:    return std::acos(x);
    case kAtan:    return std::atan(x);
    case kSinh:    return std::sinh(x);
    case kCosh:    return std::cosh(x);
    case kTanh:    return std::tanh(x);
    case kAsinh:   return std::asinh(x);
    case kAcosh:   return std::acosh(x);
    case kAtanh:   return std::atanh(x);
    case kErf:     return std::erf(x);
    case kSigmoid: return 1 / (1 + std::exp(-x));
    case kPow:     return std::pow(x, y);
    case kAtan2:   return std::atan2(x, y);
    default:       LOG(FATAL) << NameOf(function) << " takes no floats";
  }
  // clang-format on
}

template <typename T>
T ToElement(Number value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(value);
  } else {
    return T(static_cast<float>(value));
  }
}

}  // namespace

Number LoadNumber(DType dtype, const void* address) {
  return VisitDType(dtype, [&]<typename T>(std::type_identity<T>) -> Number {
    T element;
    std::memcpy(&element, address, sizeof(T));
    return +element;
  });
}

void StoreNumber(DType dtype, Number value, void* address) {
  VisitDType(dtype, [&]<typename T>(std::type_identity<T>) {
    const T element = ToElement<T>(value);
    std::memcpy(address, &element, sizeof(T));
  });
}

Number Lowest(DType dtype) {
  if (IsFloat(dtype)) return -kInfinity;
  return IsSignedInteger(dtype) ? -std::ldexp(1.0L, Bits(dtype) - 1) : 0;
}

Number Highest(DType dtype) {
  if (IsFloat(dtype)) return kInfinity;
  return Lowest(dtype) + (std::ldexp(1.0L, Bits(dtype)) - 1);
}

Number Convert(Number value, DType from, DType to) {
  if (to == kBool) return value != 0;
  if (IsFloat(to)) return Round(value, to);
  if (IsFloat(from)) {
    if (std::isnan(value)) return 0;
    value = std::fmin(std::fmax(value, Lowest(to)), Highest(to));
  }
  return Wrap(static_cast<Integer>(value), to);
}

Number Apply(ScalarFunction function, DType dtype, Number a, Number b,
             Number c) {
  // clang-format off
  switch (function) {
    case kSign:         return a > 0 ? 1 : a < 0 ? -1 : a;
    case kRelu:         return a > 0 || std::isnan(a) ? a : 0;
    case kMin:          return a < b || std::isnan(a) ? a : b;
    case kMax:          return a > b || std::isnan(a) ? a : b;
    case kEqual:        return a == b;
    case kNotEqual:     return a != b;
    case kLess:         return a < b;
    case kLessEqual:    return a <= b;
    case kGreater:      return a > b;
    case kGreaterEqual: return a >= b;
    case kSelect:       return a != 0 ? b : c;
    default:            break;
  }
  // clang-format on
  if (IsFloat(dtype)) {
    return Round(
        ApplyToFloats(function, static_cast<double>(a), static_cast<double>(b)),
        dtype);
  }
  return Wrap(ApplyToIntegers(function, Bits(dtype), static_cast<Integer>(a),
                              static_cast<Integer>(b)),
              dtype);
}

Accumulator::Accumulator(Combiner combiner, DType dtype)
    : combiner_(combiner), dtype_(dtype) {
  if (combiner == Combiner::kProduct) total_ = 1;
  if (combiner == Combiner::kMin) total_ = Highest(dtype);
  if (combiner == Combiner::kMax) total_ = Lowest(dtype);
}

void Accumulator::Add(Number element) {
  const bool is_float = IsFloat(dtype_);
  switch (combiner_) {
    case Combiner::kSum:
      total_ =
          is_float ? total_ + element : Apply(kAdd, dtype_, total_, element);
      break;
    case Combiner::kProduct:
      total_ =
          is_float ? total_ * element : Apply(kMul, dtype_, total_, element);
      break;
    case Combiner::kMin:
      total_ = Apply(kMin, dtype_, total_, element);
      break;
    case Combiner::kMax:
      total_ = Apply(kMax, dtype_, total_, element);
      break;
    case Combiner::kReplace:
      total_ = element;
  }
}

void Accumulator::AddProduct(Number a, Number b) {
  Add(IsFloat(dtype_) ? a * b : Apply(kMul, dtype_, a, b));
}

Number Accumulator::result() const {
  return IsFloat(dtype_) ? Round(total_, dtype_) : total_;
}

}  // namespace sluice::reference
