// The derivative of each scalar function.

#include <numbers>

#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/gradients/pullbacks.h"

namespace sluice::internal {

Tensor ScalarPullback(ScalarFunction function, const Forward& forward,
                      int slot) {
  using enum ScalarFunction;
  const Tensor& g = forward.gradients[0];
  // Functions, so that a rule asks only for the forward values that it needs.
  auto x = [&] { return forward.operand(0); };
  auto y = [&] { return forward.operand(1); };
  auto result = [&] { return forward.result(); };
  const bool first = slot == 0;
  // clang-format off
  switch (function) {
    case kNeg:     return -g;
    case kAbs:     return g * Sign(x());
    case kRelu:    return Select(result() <= 0, 0, g);
    case kSqrt:    return g / (2 * result());
    case kExp:     return g * result();
    case kExpm1:   return g * (result() + 1);
    case kLog:     return g / x();
    case kLog1p:   return g / (x() + 1);
    case kSin:     return g * Cos(x());
    case kCos:     return -(g * Sin(x()));
    case kTan:     return g * (1 + Square(result()));
    case kAsin:    return g / Sqrt(1 - Square(x()));
    case kAcos:    return -(g / Sqrt(1 - Square(x())));
    case kAtan:    return g / (1 + Square(x()));
    case kSinh:    return g * Cosh(x());
    case kCosh:    return g * Sinh(x());
    case kTanh:    return g * (1 - Square(result()));
    case kAsinh:   return g / Sqrt(Square(x()) + 1);
    case kAcosh:   return g / Sqrt(Square(x()) - 1);
    case kAtanh:   return g / (1 - Square(x()));
    case kErf:     return g * (2 * std::numbers::inv_sqrtpi * Exp(-Square(x())));
    case kSigmoid: return g * (result() * (1 - result()));
    case kAdd:     return g;
    case kSub:     return first ? g : -g;
    case kMul:     return g * (first ? y() : x());
    case kDiv:     return first ? g / y() : -(g * result() / y());
    case kRem:     return first ? g : g * Round((result() - x()) / y());
    case kSelect:  return slot == 1 ? Select(x(), g, 0) : Select(x(), 0, g);
    // clang-format on
    case kPow:
      // At a zero exponent or base, the formulas would multiply zero by
      // infinity.
      return g * (first ? y() * Pow(x(), Select(Equal(y(), 0), 0, y() - 1))
                        : result() * Log(Select(Equal(x(), 0), 1, x())));
    case kAtan2: {
      const Tensor scale = g / (Square(x()) + Square(y()));
      return first ? scale * y() : -(scale * x());
    }
    case kMin:
    case kMax: {
      // A tie is shared, which makes Maximum(x, 0) + f(Abs(x)) right at 0.
      const Tensor own = Select(Equal(x(), y()), g / 2, g);
      return Select(Equal(forward.operand(slot), result()), own, 0);
    }
    case kSign:
    case kFloor:
    case kCeil:
    case kRound:
    // The rest have no float result.
    case kNot:
    case kAnd:
    case kOr:
    case kXor:
    case kShiftLeft:
    case kShiftRight:
    case kEqual:
    case kNotEqual:
    case kLess:
    case kLessEqual:
    case kGreater:
    case kGreaterEqual:
      break;
  }
  return {};
}

}  // namespace sluice::internal
