// Ops that treat each element alone.
//
// Operands share one dtype, and broadcast: positional axes as in NumPy, named
// axes by Dim. docs/ops.md gives the result of every edge case.

#ifndef SLUICE_OPS_ELEMENTWISE_H_
#define SLUICE_OPS_ELEMENTWISE_H_

#include "sluice/ir/dtype.h"
#include "sluice/ops/tensor.h"

namespace sluice {

// Integers and floats. Integers wrap.
Tensor Neg(const Operand& x);
Tensor Abs(const Operand& x);
Tensor Sign(const Operand& x);
Tensor Relu(const Operand& x);
Tensor Square(const Operand& x);
Tensor Add(const Operand& a, const Operand& b);
Tensor Sub(const Operand& a, const Operand& b);
Tensor Mul(const Operand& a, const Operand& b);
// Integers truncate, and x / 0 is 0.
Tensor Div(const Operand& a, const Operand& b);
// Has the sign of the dividend. For integers, x % 0 is x.
Tensor Rem(const Operand& a, const Operand& b);
Tensor Pow(const Operand& a, const Operand& b);

// Floats.
Tensor Floor(const Operand& x);
Tensor Ceil(const Operand& x);
Tensor Round(const Operand& x);  // Ties go to even.
Tensor Sqrt(const Operand& x);
Tensor Rsqrt(const Operand& x);
Tensor Exp(const Operand& x);
Tensor Expm1(const Operand& x);
Tensor Log(const Operand& x);
Tensor Log1p(const Operand& x);
Tensor Sin(const Operand& x);
Tensor Cos(const Operand& x);
Tensor Tan(const Operand& x);
Tensor Asin(const Operand& x);
Tensor Acos(const Operand& x);
Tensor Atan(const Operand& x);
Tensor Sinh(const Operand& x);
Tensor Cosh(const Operand& x);
Tensor Tanh(const Operand& x);
Tensor Asinh(const Operand& x);
Tensor Acosh(const Operand& x);
Tensor Atanh(const Operand& x);
Tensor Erf(const Operand& x);
Tensor Sigmoid(const Operand& x);
Tensor Atan2(const Operand& y, const Operand& x);
Tensor IsInf(const Operand& x);
Tensor IsFinite(const Operand& x);

// Logical on bool, bitwise on integers.
Tensor Not(const Operand& x);
Tensor And(const Operand& a, const Operand& b);
Tensor Or(const Operand& a, const Operand& b);
Tensor Xor(const Operand& a, const Operand& b);

// Integers.
Tensor ShiftLeft(const Operand& a, const Operand& b);
Tensor ShiftRight(const Operand& a, const Operand& b);

// Any dtype.
Tensor Equal(const Operand& a, const Operand& b);
Tensor NotEqual(const Operand& a, const Operand& b);
Tensor Less(const Operand& a, const Operand& b);
Tensor LessEqual(const Operand& a, const Operand& b);
Tensor Greater(const Operand& a, const Operand& b);
Tensor GreaterEqual(const Operand& a, const Operand& b);
Tensor IsNan(const Operand& x);
// NaN if either is.
Tensor Minimum(const Operand& a, const Operand& b);
Tensor Maximum(const Operand& a, const Operand& b);
// Minimum(Maximum(x, low), high).
Tensor Clamp(const Operand& x, const Operand& low, const Operand& high);
Tensor Select(const Operand& condition, const Operand& if_true,
              const Operand& if_false);
Tensor Cast(const Operand& x, DType dtype);
// A tensor of its own, which later updates of x do not reach.
Tensor Copy(const Operand& x);

// These update `target` in place and return it. It cannot be a constant, and
// `value` must broadcast to it.
Tensor Assign(const Operand& target, const Operand& value);
Tensor Accumulate(const Operand& target, const Operand& value);

}  // namespace sluice

#endif  // SLUICE_OPS_ELEMENTWISE_H_
