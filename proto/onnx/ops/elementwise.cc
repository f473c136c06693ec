// Ops that treat each element alone.

#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/quantized/fusion.h"

namespace sluice::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <auto kFunction>
Results Unary(Context& n) {
  return kFunction(n.Input(0));
}

template <auto kFunction>
Results Binary(Context& n) {
  return kFunction(n.Input(0), n.Input(1));
}

Results ImportAdd(Context& n) {
  return AddOfQuantized(n, n.Input(0), n.Input(1));
}

template <auto kFunction>
Results Variadic(Context& n) {
  Tensor result = n.Input(0);
  for (const Tensor& x : n.Inputs(1)) result = kFunction(result, x);
  return result;
}

// Two f16 terms round once as they are.
Tensor SumOfInputs(Context& n, bool widen) {
  Tensor sum = widen ? Widen(n.Input(0)) : n.Input(0);
  for (const Tensor& x : n.Inputs(1)) sum = sum + (widen ? Widen(x) : x);
  return sum;
}

Results ImportSum(Context& n) {
  return As(SumOfInputs(n, n.input_count() > 2), n.Input(0).dtype());
}

Results ImportMean(Context& n) {
  return As(SumOfInputs(n, true) / n.input_count(), n.Input(0).dtype());
}

Results ImportPow(Context& n) {
  const Tensor x = n.Input(0);
  const Tensor exponent = n.Input(1);
  const std::optional<Array> known = n.scope().Known(exponent);
  bool is_small_count = false;
  if (known && known->element_count() == 1 && exponent.rank() <= x.rank()) {
    const double power = known->Cast(kF64)->values<double>()[0];
    is_small_count =
        power >= 0 && power < 1 << 24 && power == std::floor(power);
  }
  if (x.dtype() == exponent.dtype()) return Pow(x, exponent);
  // Neither operand may lose digits: an exponent's last one decides the sign.
  DType common = kF64;
  if (IsFloat(x.dtype())) {
    if (is_small_count || exponent.dtype() == kF32 ||
        ByteSize(exponent.dtype()) < 4)
      common = Widen(x).dtype();
  } else if (is_small_count || IsInteger(exponent.dtype())) {
    common = kI64;
  }
  return As(Pow(As(x, common), As(exponent, common)), x.dtype());
}

Results ImportMod(Context& n) {
  const Tensor divisor = n.Input(1);
  Tensor rest = Rem(n.Input(0), divisor);
  if (n.Flag("fmod")) return rest;
  const Tensor opposite = NotEqual(rest, 0) & ((rest < 0) ^ (divisor < 0));
  rest = Select(opposite, rest + divisor, rest);
  if (!IsFloat(rest.dtype())) return rest;
  // A zero has the divisor's sign too.
  return Select(Equal(rest, 0), Sign(divisor) * 0, rest);
}

// It takes integers until opset 13.
Results ImportErf(Context& n) {
  const Tensor x = n.Input(0);
  return IsInteger(x.dtype()) ? Cast(Erf(Cast(x, kF64)), x.dtype()) : Erf(x);
}

Results ImportBitShift(Context& n) {
  return n.Choice("direction", {"LEFT", "RIGHT"}) == "LEFT"
             ? Binary<ShiftLeft>(n)
             : Binary<ShiftRight>(n);
}

Results ImportIsInf(Context& n) {
  const Tensor x = n.Input(0);
  const Tensor positive = Equal(x, kInfinity) & n.Flag("detect_positive", true);
  return positive | (Equal(x, -kInfinity) & n.Flag("detect_negative", true));
}

Results ImportWhere(Context& n) {
  return Select(n.Input(0), n.Input(1), n.Input(2));
}

Results CastTo(Context& n, DType dtype) {
  // Both concern only the 8-bit floats.
  n.Ignore({"saturate", "round_mode"});
  const Tensor x = n.Input(0);
  return As(dtype == kF16 ? x : n.scope().half_chains().Unrounded(x), dtype);
}

Results ImportClip(Context& n) {
  Tensor x = n.Input(0);
  if (n.opset() < 11) {
    return Clamp(x, n.Float("min", std::numeric_limits<float>::lowest()),
                 n.Float("max", std::numeric_limits<float>::max()));
  }
  if (n.Has(1)) x = Maximum(x, Reshape(n.Input(1), {}));
  return n.Has(2) ? Minimum(x, Reshape(n.Input(2), {})) : x;
}

// An activation's formula sees at least f32, and is rounded once.
template <Tensor (*kFormula)(Context&, const Tensor&)>
Results Activation(Context& n) {
  const Tensor x = n.Input(0);
  return As(kFormula(n, Widen(x)), x.dtype());
}

// Where it is not chosen, an overflow would still spoil a gradient or a check.
Tensor NegativePart(const Tensor& x) { return Select(x > 0, 0, x); }

Tensor Celu(Context& n, const Tensor& x) {
  const float alpha = n.Float("alpha", 1);
  return Select(x > 0, x, alpha * Expm1(NegativePart(x) / alpha));
}

Tensor Elu(Context& n, const Tensor& x) {
  return Select(x > 0, x, n.Float("alpha", 1) * Expm1(NegativePart(x)));
}

Tensor Selu(Context& n, const Tensor& x) {
  const float alpha = n.Float("alpha", 1.67326319f);
  return n.Float("gamma", 1.05070102f) *
         Select(x > 0, x, alpha * Expm1(NegativePart(x)));
}

Tensor HardSigmoid(Context& n, const Tensor& x) {
  return Clamp(n.Float("alpha", 0.2f) * x + n.Float("beta", 0.5f), 0, 1);
}

Tensor HardSwish(Context& /*n*/, const Tensor& x) {
  return x * Clamp(x * (1.0 / 6) + 0.5, 0, 1);
}

Tensor LeakyRelu(Context& n, const Tensor& x) {
  return Select(x < 0, n.Float("alpha", 0.01f) * x, x);
}

Tensor PRelu(Context& n, const Tensor& x) {
  return Select(x < 0, Widen(n.Input(1)) * x, x);
}

Tensor Mish(Context& /*n*/, const Tensor& x) { return x * Tanh(Softplus(x)); }

Tensor Shrink(Context& n, const Tensor& x) {
  const float bias = n.Float("bias", 0);
  const float limit = n.Float("lambd", 0.5f);
  const Tensor real = IsFloat(x.dtype()) ? x : Cast(x, kF64);
  // A 64-bit integer does not fit f64.
  if (ByteSize(x.dtype()) == 8 && IsInteger(x.dtype()) &&
      bias == std::floor(bias)) {
    const Tensor whole = As(n.Scalar(bias, kI64), x.dtype());
    const Tensor above = Select(real > limit, x - whole, 0);
    return Select(real < -limit, x + whole, above);
  }
  return Select(real < -limit, real + bias,
                Select(real > limit, real - bias, 0));
}

Tensor Softsign(Context& /*n*/, const Tensor& x) { return x / (1 + Abs(x)); }

Tensor Swish(Context& n, const Tensor& x) {
  return x * Sigmoid(n.Float("alpha", 1) * x);
}

Tensor ThresholdedRelu(Context& n, const Tensor& x) {
  return Select(x > n.Float("alpha", 1), x, 0);
}

Results ImportGelu(Context& n) {
  return n.Choice("approximate", {"none", "tanh"}) == "none"
             ? Unary<Gelu>(n)
             : Unary<GeluTanh>(n);
}

Results ImportGeGlu(Context& n) {
  const Tensor gate = Widen(n.Input(0));
  const bool exact = n.Choice("approximate", {"none", "tanh"}) == "none";
  return As((exact ? Gelu(gate) : GeluTanh(gate)) * Widen(n.Input(1)),
            n.Input(0).dtype());
}

Results ImportSwiGlu(Context& n) {
  return As(Swish(n, Widen(n.Input(0))) * Widen(n.Input(1)),
            n.Input(0).dtype());
}

constexpr OpRow kElementwiseRows[] = {
    {"Abs", Unary<Abs>},
    {"Acos", Unary<Acos>},
    {"Acosh", Unary<Acosh>},
    {"Add", ImportAdd},
    {"And", Binary<And>},
    {"Asin", Unary<Asin>},
    {"Asinh", Unary<Asinh>},
    {"Atan", Unary<Atan>},
    {"Atanh", Unary<Atanh>},
    {"BitShift", ImportBitShift},
    {"BitwiseAnd", Binary<And>},
    {"BitwiseNot", Unary<Not>},
    {"BitwiseOr", Binary<Or>},
    {"BitwiseXor", Binary<Xor>},
    {"Cast", [](Context& n) { return CastTo(n, n.DTypeOf("to")); }},
    {"CastLike", [](Context& n) { return CastTo(n, n.Input(1).dtype()); }},
    {"Ceil", Unary<Ceil>},
    {"Celu", Activation<Celu>},
    {"Clip", ImportClip},
    {"Cos", Unary<Cos>},
    {"Cosh", Unary<Cosh>},
    {"Div", Binary<Div>},
    {"Elu", Activation<Elu>},
    {"Equal", Binary<Equal>},
    {"Erf", ImportErf},
    {"Exp", Unary<Exp>},
    {"Expm1", Unary<Expm1>},
    {"Floor", Unary<Floor>},
    {"GeGLU", ImportGeGlu},
    {"Gelu", ImportGelu},
    {"Greater", Binary<Greater>},
    {"GreaterOrEqual", Binary<GreaterEqual>},
    {"HardSigmoid", Activation<HardSigmoid>},
    {"HardSwish", Activation<HardSwish>},
    {"Identity", [](Context& n) -> Results { return n.Any(0); }},
    {"IsInf", ImportIsInf},
    {"IsNaN", Unary<IsNan>},
    {"LeakyRelu", Activation<LeakyRelu>},
    {"Less", Binary<Less>},
    {"LessOrEqual", Binary<LessEqual>},
    {"Log", Unary<Log>},
    {"Log1p", Unary<Log1p>},
    {"Max", Variadic<Maximum>},
    {"Mean", ImportMean},
    {"Min", Variadic<Minimum>},
    {"Mish", Activation<Mish>},
    {"Mod", ImportMod},
    {"Mul", Binary<Mul>},
    {"Neg", Unary<Neg>},
    {"Not", Unary<Not>},
    {"Or", Binary<Or>},
    {"PRelu", Activation<PRelu>, 7},
    {"Pow", ImportPow},
    {"Reciprocal", [](Context& n) -> Results { return 1 / n.Input(0); }},
    {"Relu", Unary<Relu>},
    {"Round", Unary<Round>},
    {"Selu", Activation<Selu>, 6},
    {"Shrink", Activation<Shrink>},
    {"Sigmoid", Unary<Sigmoid>},
    {"Sign", Unary<Sign>},
    {"Sin", Unary<Sin>},
    {"Sinh", Unary<Sinh>},
    {"Softplus", Unary<Softplus>},
    {"Softsign", Activation<Softsign>},
    {"Sqrt", Unary<Sqrt>},
    {"Sub", Binary<Sub>},
    {"Sum", ImportSum},
    {"SwiGLU", ImportSwiGlu},
    {"Swish", Activation<Swish>},
    {"Tan", Unary<Tan>},
    {"Tanh", Unary<Tanh>},
    {"ThresholdedRelu", Activation<ThresholdedRelu>},
    {"Where", ImportWhere},
    {"Xor", Binary<Xor>},
};

}  // namespace

OpRows ElementwiseOps() { return kElementwiseRows; }

}  // namespace sluice::onnx
