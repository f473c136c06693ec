// Every scalar function and cast, over every dtype's special values.

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "sluice/ops/primitives/primitives.h"
#include "sluice/tests/conformance/rows.h"

namespace sluice::conformance {
namespace {

using enum ScalarFunction;

constexpr Number kNaN = std::numeric_limits<Number>::quiet_NaN();

// The largest value of a float dtype, its smallest normal one and its smallest.
std::vector<Number> FloatExtremes(DType dtype) {
  if (dtype == kF16) return {65504, 0x1p-14L, 0x1p-24L};
  if (dtype == kBF16) return {0x1.fep127L, 0x1p-126L, 0x1p-133L};
  if (dtype == kF32) return {0x1.fffffep127L, 0x1p-126L, 0x1p-149L};
  return {0x1.fffffffffffffp1023L, 0x1p-1022L, 0x1p-1074L};
}

std::vector<Number> WithNegatives(std::vector<Number> values) {
  for (int64_t i = std::ssize(values) - 1; i >= 0; --i) {
    values.push_back(-values[i]);
  }
  return values;
}

// Few enough to try every pair.
std::vector<Number> SpecialValues(DType dtype) {
  if (dtype == kBool) return {0, 1, 1, 0, 1};
  const Number highest = reference::Highest(dtype);
  if (IsInteger(dtype)) {
    const Number bits = 8 * ByteSize(dtype);
    return WithNegatives({0, 1, 2, 3, bits - 1, bits, bits + 1, 100, 257,
                          0x5a5a5a5a5a5a5a5a, highest, highest + 1});
  }
  std::vector<Number> values = FloatExtremes(dtype);
  values.insert(values.end(), {0, 0.3, 0.5, 1, 2, 2.5, 3, 7.1, 100, highest});
  values = WithNegatives(values);
  values.push_back(kNaN);
  return values;
}

// Also ties, the bounds of each integer dtype, where functions overflow or
// change method, and a sweep over ordinary magnitudes.
std::vector<Number> ManyValues(DType dtype) {
  std::vector<Number> values;
  for (int bits : {7, 8, 11, 15, 16, 23, 24, 31, 32, 52, 53, 63}) {
    for (int nudge : {-1, 0, 1})
      values.push_back(std::ldexp(1.0L, bits) + nudge);
  }
  values.insert(values.end(), {2051, 259, 65519, 65520, 0x1000001000000001});
  if (IsFloat(dtype)) {
    values.insert(
        values.end(),
        {1e-30,  1e-10, 1e-5,  0x1.fffffep-2, 0.999, 1.001, 1.5,  3.5,
         M_PI_2, M_PI,  127.5, 255.5,         87,    88.5,  89.2, 90,
         103,    709.5, 710.2, 740,           39001, 1e6,   1e22, 0x1p64});
    for (int i = 0; i < 60; ++i) values.push_back(0.01 * std::pow(1.14, i));
  }
  values = WithNegatives(values);
  for (Number value : SpecialValues(dtype)) values.push_back(value);
  return values;
}

Tolerance ToleranceOf(ScalarFunction function, DType dtype) {
  if (function == kMin || function == kMax) return {.either_zero = true};
  const bool transcendental = (function >= kExp && function <= kSigmoid) ||
                              function == kPow || function == kAtan2;
  if (!transcendental) return {};
  // An f32 error of a few units can at most tip the rounding to 16 bits. Four
  // is the largest error that CUDA states for any of these functions.
  return {.ulps = ByteSize(dtype) == 2 ? 1.0 : 4.0};
}

void AddFunctions(Rows& rows, const Tensors& operands) {
  const DType dtype = operands.back().dtype();
  for (int i = 0; i < kScalarFunctionCount; ++i) {
    const ScalarFunctionInfo& info = InfoOf(static_cast<ScalarFunction>(i));
    if (info.arity != operands.size() || !Contains(info.domain, dtype))
      continue;
    rows.Row(prim::Elementwise{info.function}, operands,
             ToleranceOf(info.function, dtype));
  }
}

}  // namespace

void UnaryRows(Rows& rows) {
  for (DType dtype : kAllDTypes) {
    AddFunctions(rows, {rows.Given(ArrayOf(dtype, ManyValues(dtype)))});
  }
}

void BinaryRows(Rows& rows) {
  for (DType dtype : kAllDTypes) {
    const std::vector<Number> values = SpecialValues(dtype);
    std::vector<Number> left;
    std::vector<Number> right;
    for (Number value : values) {
      left.insert(left.end(), values.size(), value);
      right.insert(right.end(), values.begin(), values.end());
    }
    const Tensor a = rows.Given(ArrayOf(dtype, left));
    const Tensor b = rows.Given(ArrayOf(dtype, right));
    AddFunctions(rows, {a, b});
    AddFunctions(rows, {rows.Noise({kBool, a.shape()}), a, b});
  }
}

void CastRows(Rows& rows) {
  for (DType from : kAllDTypes) {
    const Tensor x = rows.Given(ArrayOf(from, ManyValues(from)));
    for (DType to : kAllDTypes) rows.Row(prim::Cast{to}, {x});
  }
}

// What tempts a simplifier, and what a fused step must still round or wrap.
void LiteralRows(Rows& rows) {
  struct Literal {
    DType dtype;
    ScalarFunction function;
    Number value;
  };
  const Literal literals[] = {
      {kF32, kAdd, 0},   {kF32, kSub, -0.0},    {kF32, kMul, 0},
      {kF32, kMul, 1},   {kF32, kDiv, 3},       {kF32, kDiv, 0x1p-149},
      {kF32, kPow, 2},   {kF32, kPow, 0.5},     {kF32, kPow, -1},
      {kF32, kMax, 0},   {kF32, kMin, kNaN},    {kF16, kMul, 0.3},
      {kF64, kAdd, 0.1}, {kI32, kDiv, -1},      {kI32, kDiv, 4},
      {kI32, kRem, 0},   {kI8, kShiftRight, 9}, {kI64, kAdd, -0x1p63},
      {kU8, kPow, 3},    {kU64, kLess, -1},     {kBool, kXor, 1},
  };
  for (const auto& [dtype, function, value] : literals) {
    const Tensor x = rows.Given(ArrayOf(dtype, SpecialValues(dtype)));
    const Tensor c =
        rows.builder().Constant(ArrayOf(dtype, {value}).Reshape({}));
    for (const Tensors& operands : {Tensors{x, c}, {c, x}, {c, c}}) {
      rows.Row(prim::Elementwise{function}, operands,
               ToleranceOf(function, dtype));
    }
  }
  for (DType dtype : {kI8, kU16, kF16, kBF16, kF32}) {
    const Tensor x = rows.Given(ArrayOf(dtype, ManyValues(dtype)));
    const Tensor square = rows.Op(kMul, {x, x});
    rows.Expect(rows.Op(kSub, {square, x}));
    rows.Expect(rows.Op(kDiv, {rows.Op(kAdd, {x, rows.Op(kAbs, {x})}), x}));
    rows.Expect(rows.Op(kLess, {rows.Op(kNeg, {x}), x}));
    rows.Expect(rows.Op(kSub, {x, x}));
    rows.Row(prim::Cast{kF64}, {rows.Op(prim::Cast{kBF16}, {x})});
    rows.Row(prim::Cast{dtype}, {rows.Op(prim::Cast{kU8}, {x})});
  }
}

}  // namespace sluice::conformance
