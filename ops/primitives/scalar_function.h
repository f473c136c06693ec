// The functions that Elementwise applies, and the ways to combine many
// elements.
//
// Every one is defined for all operands, with the same result on every device.
// Integers wrap. f16 and bf16 are computed in f32 and rounded after each op.

#ifndef SLUICE_OPS_PRIMITIVES_SCALAR_FUNCTION_H_
#define SLUICE_OPS_PRIMITIVES_SCALAR_FUNCTION_H_

#include <cstdint>
#include <string_view>

#include "sluice/ir/dtype.h"

namespace sluice {

enum class ScalarFunction : uint8_t {
  kNeg,
  kAbs,
  kSign,  // -1 or 1; zeros and NaN give themselves.
  kRelu,  // 0 if x <= 0, else x, so NaN stays.
  kNot,   // Logical on bool, bitwise on integers, like And, Or and Xor.
  kFloor,
  kCeil,
  kRound,  // Ties go to even.
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  kSigmoid,
  kAdd,
  kSub,
  kMul,
  kDiv,  // Integers truncate; x / 0 is 0.
  kRem,  // Has the sign of the dividend, like fmod; integer x % 0 is x.
  kPow,  // A negative integer power is 0, unless the base is 1 or -1.
  kAtan2,
  kMin,  // NaN if either is. Either zero may stand for min(0, -0).
  kMax,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,   // A count that is negative or too large shifts everything out.
  kShiftRight,  // Arithmetic on signed integers.
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kSelect,  // (bool, if true, if false).
};
inline constexpr int kScalarFunctionCount =
    static_cast<int>(ScalarFunction::kSelect) + 1;

// A set of dtypes.
enum class Domain : uint8_t {
  kAny,
  kNumeric,
  kFloat,
  kInteger,
  kIntegerOrBool
};

bool Contains(Domain domain, DType dtype);
// "a float dtype", for messages.
std::string_view Describe(Domain domain);

struct ScalarFunctionInfo {
  ScalarFunction function;
  std::string_view name;
  int arity;
  Domain domain;
  bool returns_bool = false;
};

const ScalarFunctionInfo& InfoOf(ScalarFunction function);
std::string_view NameOf(ScalarFunction function);

// Min and Max propagate NaN, and on bool mean all and any. Combining nothing
// gives 0, 1, the dtype's highest and its lowest value (infinities for floats).
// Floats may be combined in any order; f16 and bf16 accumulate in f32.
enum class Combiner : uint8_t {
  kSum,
  kProduct,
  kMin,
  kMax,
  kReplace,  // Scatter only: the later element wins.
};

std::string_view NameOf(Combiner combiner);

}  // namespace sluice

#endif  // SLUICE_OPS_PRIMITIVES_SCALAR_FUNCTION_H_
