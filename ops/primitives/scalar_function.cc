#include "sluice/ops/primitives/scalar_function.h"

#include <iterator>
#include <string_view>

namespace sluice {
namespace {

using enum ScalarFunction;

constexpr ScalarFunctionInfo kTable[] = {
    {kNeg, "Neg", 1, Domain::kNumeric},
    {kAbs, "Abs", 1, Domain::kNumeric},
    {kSign, "Sign", 1, Domain::kNumeric},
    {kRelu, "Relu", 1, Domain::kNumeric},
    {kNot, "Not", 1, Domain::kIntegerOrBool},
    {kFloor, "Floor", 1, Domain::kFloat},
    {kCeil, "Ceil", 1, Domain::kFloat},
    {kRound, "Round", 1, Domain::kFloat},
    {kSqrt, "Sqrt", 1, Domain::kFloat},
    {kExp, "Exp", 1, Domain::kFloat},
    {kExpm1, "Expm1", 1, Domain::kFloat},
    {kLog, "Log", 1, Domain::kFloat},
    {kLog1p, "Log1p", 1, Domain::kFloat},
    {kSin, "Sin", 1, Domain::kFloat},
    {kCos, "Cos", 1, Domain::kFloat},
    {kTan, "Tan", 1, Domain::kFloat},
    {kAsin, "Asin", 1, Domain::kFloat},
    {kAcos, "Acos", 1, Domain::kFloat},
    {kAtan, "Atan", 1, Domain::kFloat},
    {kSinh, "Sinh", 1, Domain::kFloat},
    {kCosh, "Cosh", 1, Domain::kFloat},
    {kTanh, "Tanh", 1, Domain::kFloat},
    {kAsinh, "Asinh", 1, Domain::kFloat},
    {kAcosh, "Acosh", 1, Domain::kFloat},
    {kAtanh, "Atanh", 1, Domain::kFloat},
    {kErf, "Erf", 1, Domain::kFloat},
    {kSigmoid, "Sigmoid", 1, Domain::kFloat},
    {kAdd, "Add", 2, Domain::kNumeric},
    {kSub, "Sub", 2, Domain::kNumeric},
    {kMul, "Mul", 2, Domain::kNumeric},
    {kDiv, "Div", 2, Domain::kNumeric},
    {kRem, "Rem", 2, Domain::kNumeric},
    {kPow, "Pow", 2, Domain::kNumeric},
    {kAtan2, "Atan2", 2, Domain::kFloat},
    {kMin, "Min", 2, Domain::kAny},
    {kMax, "Max", 2, Domain::kAny},
    {kAnd, "And", 2, Domain::kIntegerOrBool},
    {kOr, "Or", 2, Domain::kIntegerOrBool},
    {kXor, "Xor", 2, Domain::kIntegerOrBool},
    {kShiftLeft, "ShiftLeft", 2, Domain::kInteger},
    {kShiftRight, "ShiftRight", 2, Domain::kInteger},
    {kEqual, "Equal", 2, Domain::kAny, true},
    {kNotEqual, "NotEqual", 2, Domain::kAny, true},
    {kLess, "Less", 2, Domain::kAny, true},
    {kLessEqual, "LessEqual", 2, Domain::kAny, true},
    {kGreater, "Greater", 2, Domain::kAny, true},
    {kGreaterEqual, "GreaterEqual", 2, Domain::kAny, true},
    {kSelect, "Select", 3, Domain::kAny},
};

constexpr bool TableFollowsEnum() {
  for (int i = 0; i < kScalarFunctionCount; ++i) {
    if (kTable[i].function != static_cast<ScalarFunction>(i)) return false;
  }
  return std::size(kTable) == kScalarFunctionCount;
}
static_assert(TableFollowsEnum());

}  // namespace

bool Contains(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::kNumeric:
      return dtype != kBool;
    case Domain::kFloat:
      return IsFloat(dtype);
    case Domain::kInteger:
      return IsInteger(dtype);
    case Domain::kIntegerOrBool:
      return !IsFloat(dtype);
    case Domain::kAny:
      break;
  }
  return true;
}

std::string_view Describe(Domain domain) {
  static constexpr std::string_view kDescriptions[] = {
      "any dtype", "an integer or float dtype", "a float dtype",
      "an integer dtype", "an integer or bool dtype"};
  return kDescriptions[static_cast<int>(domain)];
}

const ScalarFunctionInfo& InfoOf(ScalarFunction function) {
  return kTable[static_cast<int>(function)];
}

std::string_view NameOf(ScalarFunction function) {
  return function <= kSelect ? InfoOf(function).name : "invalid";
}

std::string_view NameOf(Combiner combiner) {
  static constexpr std::string_view kNames[] = {"Sum", "Product", "Min", "Max",
                                                "Replace"};
  return combiner <= Combiner::kReplace ? kNames[static_cast<int>(combiner)]
                                        : "invalid";
}

}  // namespace sluice
