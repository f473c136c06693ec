#include "sluice/ops/elementwise.h"

#include <limits>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/contraction.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice {
namespace {

using enum ScalarFunction;
using internal::AsTensor;
using internal::AsTensors;
using internal::CheckFloat;
using internal::Compose;
using internal::Emit;
using internal::Result;
using In = const Operand&;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor Map(std::string_view name, ScalarFunction function,
           absl::Span<const Operand> operands, bool in_place = false) {
  return Compose(name, operands, [&] {
    return Emit(prim::Elementwise{function}, AsTensors(operands), in_place);
  });
}

Tensor Map(ScalarFunction function, absl::Span<const Operand> operands) {
  return Map(NameOf(function), function, operands);
}

Tensor Update(std::string_view name, ScalarFunction function,
              const Tensor& target, In value) {
  return Map(name, function, {{target, value.where()}, value}, true);
}

}  // namespace

Tensor Neg(In x) { return Map(kNeg, {x}); }
Tensor Abs(In x) { return Map(kAbs, {x}); }
Tensor Sign(In x) { return Map(kSign, {x}); }
Tensor Relu(In x) { return Map(kRelu, {x}); }
Tensor Floor(In x) { return Map(kFloor, {x}); }
Tensor Ceil(In x) { return Map(kCeil, {x}); }
Tensor Round(In x) { return Map(kRound, {x}); }
Tensor Sqrt(In x) { return Map(kSqrt, {x}); }
Tensor Exp(In x) { return Map(kExp, {x}); }
Tensor Expm1(In x) { return Map(kExpm1, {x}); }
Tensor Log(In x) { return Map(kLog, {x}); }
Tensor Log1p(In x) { return Map(kLog1p, {x}); }
Tensor Sin(In x) { return Map(kSin, {x}); }
Tensor Cos(In x) { return Map(kCos, {x}); }
Tensor Tan(In x) { return Map(kTan, {x}); }
Tensor Asin(In x) { return Map(kAsin, {x}); }
Tensor Acos(In x) { return Map(kAcos, {x}); }
Tensor Atan(In x) { return Map(kAtan, {x}); }
Tensor Sinh(In x) { return Map(kSinh, {x}); }
Tensor Cosh(In x) { return Map(kCosh, {x}); }
Tensor Tanh(In x) { return Map(kTanh, {x}); }
Tensor Asinh(In x) { return Map(kAsinh, {x}); }
Tensor Acosh(In x) { return Map(kAcosh, {x}); }
Tensor Atanh(In x) { return Map(kAtanh, {x}); }
Tensor Erf(In x) { return Map(kErf, {x}); }
Tensor Sigmoid(In x) { return Map(kSigmoid, {x}); }
Tensor Not(In x) { return Map(kNot, {x}); }

Tensor Add(In a, In b) { return Map(kAdd, {a, b}); }
Tensor Sub(In a, In b) { return Map(kSub, {a, b}); }
Tensor Div(In a, In b) { return Map(kDiv, {a, b}); }
Tensor Rem(In a, In b) { return Map(kRem, {a, b}); }
Tensor Pow(In a, In b) { return Map(kPow, {a, b}); }
Tensor And(In a, In b) { return Map(kAnd, {a, b}); }
Tensor Or(In a, In b) { return Map(kOr, {a, b}); }
Tensor Xor(In a, In b) { return Map(kXor, {a, b}); }
Tensor ShiftLeft(In a, In b) { return Map(kShiftLeft, {a, b}); }
Tensor ShiftRight(In a, In b) { return Map(kShiftRight, {a, b}); }
Tensor Equal(In a, In b) { return Map(kEqual, {a, b}); }
Tensor NotEqual(In a, In b) { return Map(kNotEqual, {a, b}); }
Tensor Less(In a, In b) { return Map(kLess, {a, b}); }
Tensor LessEqual(In a, In b) { return Map(kLessEqual, {a, b}); }
Tensor Greater(In a, In b) { return Map(kGreater, {a, b}); }
Tensor GreaterEqual(In a, In b) { return Map(kGreaterEqual, {a, b}); }
Tensor Atan2(In y, In x) { return Map(kAtan2, {y, x}); }
Tensor Minimum(In a, In b) { return Map("Minimum", kMin, {a, b}); }
Tensor Maximum(In a, In b) { return Map("Maximum", kMax, {a, b}); }

Tensor Mul(In a, In b) {
  if (!internal::MayContract(a.tensor(), b.tensor())) return Map(kMul, {a, b});
  return Compose("Mul", {a, b}, [&] {
    return internal::DeferProduct(a.tensor(), b.tensor());
  });
}

Tensor Square(In x) {
  return Compose("Square", {x}, [](const Tensor& x) { return x * x; });
}

Tensor Rsqrt(In x) {
  return Compose("Rsqrt", {x}, [](const Tensor& x) { return 1 / Sqrt(x); });
}

Tensor IsNan(In x) {
  return Compose("IsNan", {x}, [](const Tensor& x) { return NotEqual(x, x); });
}

Tensor IsInf(In x) {
  return Compose("IsInf", {x}, [](const Tensor& x) -> Result {
    SLUICE_RETURN_IF_ERROR(CheckFloat(x));
    return Equal(Abs(x), kInfinity);
  });
}

Tensor IsFinite(In x) {
  return Compose("IsFinite", {x}, [](const Tensor& x) -> Result {
    SLUICE_RETURN_IF_ERROR(CheckFloat(x));
    return Abs(x) < kInfinity;
  });
}

Tensor Clamp(In x, In low, In high) {
  return Compose("Clamp", {x, low, high}, [&] {
    const std::vector<Tensor> all = AsTensors({x, low, high});
    return Minimum(Maximum(all[0], all[1]), all[2]);
  });
}

Tensor Select(In condition, In if_true, In if_false) {
  return Compose(
      "Select", {condition, if_true, if_false}, [&](const Tensor& condition) {
        const std::vector<Tensor> values = AsTensors({if_true, if_false});
        return Emit(prim::Elementwise{kSelect},
                    {condition, values[0], values[1]});
      });
}

Tensor Cast(In x, DType dtype) {
  return Compose("Cast", {x},
                 [&](const Tensor& x) { return Emit(prim::Cast{dtype}, {x}); });
}

Tensor Copy(In x) {
  return Compose("Copy", {x}, [](const Tensor& x) {
    return Emit(prim::Reshape{x.shape()}, {x});
  });
}

Tensor Assign(In target, In value) {
  return Compose("Assign", {target, value}, [&](const Tensor& target) {
    return Emit(prim::Assign{}, {target, AsTensor(value, target.dtype())},
                /*in_place=*/true);
  });
}

Tensor Accumulate(In target, In value) {
  return Map("Accumulate", kAdd, {target, value}, /*in_place=*/true);
}

Tensor operator-(In x) { return Neg(x); }
Tensor operator~(In x) { return Not(x); }
Tensor operator+(In a, In b) { return Add(a, b); }
Tensor operator-(In a, In b) { return Sub(a, b); }
Tensor operator*(In a, In b) { return Mul(a, b); }
Tensor operator/(In a, In b) { return Div(a, b); }
Tensor operator%(In a, In b) { return Rem(a, b); }
Tensor operator&(In a, In b) { return And(a, b); }
Tensor operator|(In a, In b) { return Or(a, b); }
Tensor operator^(In a, In b) { return Xor(a, b); }
Tensor operator<<(In a, In b) { return ShiftLeft(a, b); }
Tensor operator>>(In a, In b) { return ShiftRight(a, b); }
Tensor operator<(In a, In b) { return Less(a, b); }
Tensor operator<=(In a, In b) { return LessEqual(a, b); }
Tensor operator>(In a, In b) { return Greater(a, b); }
Tensor operator>=(In a, In b) { return GreaterEqual(a, b); }

Tensor Tensor::operator+=(In other) const {
  return Update("operator+=", kAdd, *this, other);
}
Tensor Tensor::operator-=(In other) const {
  return Update("operator-=", kSub, *this, other);
}
Tensor Tensor::operator*=(In other) const {
  return Update("operator*=", kMul, *this, other);
}
Tensor Tensor::operator/=(In other) const {
  return Update("operator/=", kDiv, *this, other);
}
Tensor Tensor::operator%=(In other) const {
  return Update("operator%=", kRem, *this, other);
}
Tensor Tensor::operator&=(In other) const {
  return Update("operator&=", kAnd, *this, other);
}
Tensor Tensor::operator|=(In other) const {
  return Update("operator|=", kOr, *this, other);
}
Tensor Tensor::operator^=(In other) const {
  return Update("operator^=", kXor, *this, other);
}
Tensor Tensor::operator<<=(In other) const {
  return Update("operator<<=", kShiftLeft, *this, other);
}
Tensor Tensor::operator>>=(In other) const {
  return Update("operator>>=", kShiftRight, *this, other);
}

}  // namespace sluice
