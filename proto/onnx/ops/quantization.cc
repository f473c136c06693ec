// Quantisation to 8- and 16-bit integers. Products accumulate in i32.

#include <cstdint>
#include <optional>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/window.h"

namespace sluice::onnx {
namespace {

// Shapes a scale or zero point to broadcast against x.
Tensor Spread(Context& n, const Tensor& parameter, const Tensor& x,
              int64_t axis, int64_t block = 0) {
  if (parameter.type().element_count() == 1) return Reshape(parameter, {});
  axis = n.Axis(axis, x.rank());
  if (block == 0) {
    return Along(Reshape(parameter, {Extent(x, axis)}), axis, x.rank());
  }
  const Tensor positions = n.builder().Iota({kI64, {Extent(x, axis)}});
  return Take(parameter, positions / block, axis);
}

// The cast saturates.
Tensor Quantize(const Tensor& steps, const Tensor& zero, DType dtype) {
  const Tensor rounded = Round(steps);
  return Cast(rounded + As(zero, steps.dtype()), dtype);
}

Results ImportQuantize(Context& n) {
  n.Ignore({"saturate"});
  const Tensor x = n.Input(0);
  const int64_t axis = n.Int("axis", 1);
  const int64_t block = n.Int("block_size", 0);
  const Tensor zero =
      n.Has(2) ? Spread(n, n.Input(2), x, axis, block) : n.Scalar(0, kU8);
  const DType dtype = n.DTypeOf("output_dtype", zero.dtype());
  if (!IsInteger(dtype)) return n.Refuse("cannot quantise to ", dtype);
  const Tensor scale = Spread(n, n.Input(1), x, axis, block);
  const DType precision = n.DTypeOf("precision", scale.dtype());
  return Quantize(Widen(As(x, precision) / As(scale, precision)), zero, dtype);
}

Results ImportDequantize(Context& n) {
  const int64_t axis = n.Int("axis", 1);
  const int64_t block = n.Int("block_size", 0);
  Tensor x = As(n.Input(0), kI32);
  if (n.Has(2)) x = x - As(Spread(n, n.Input(2), x, axis, block), kI32);
  const Tensor scale = Widen(Spread(n, n.Input(1), x, axis, block));
  return As(Cast(x, scale.dtype()) * scale,
            n.DTypeOf("output_dtype", n.Input(1).dtype()));
}

Results ImportDynamicQuantize(Context& n) {
  const Tensor x = n.Input(0);
  const Tensor low = Minimum(Min(x), 0);
  const Tensor range = Maximum(Max(x), 0) - low;
  const Tensor scale = Select(Equal(range, 0), 1, range / 255);
  const Tensor zero = Cast(Round(-low / scale), kU8);
  return {Quantize(x / scale, zero, kU8), scale, zero};
}

// A parameter of a product's operand, of which a vector runs along `axis`.
Tensor ParameterOf(Context& n, int parameter, const Tensor& x, int64_t axis) {
  const Tensor values = n.Input(parameter);
  return values.rank() > 1 ? values : Spread(n, values, x, axis);
}

// An operand less its zero point.
Tensor Centered(Context& n, int input, int zero, int64_t axis) {
  const Tensor x = As(n.Input(input), kI32);
  return n.Has(zero) ? x - As(ParameterOf(n, zero, x, axis), kI32) : x;
}

// For the QLinear ops, whose first operand's scale runs along `a_axis` of the
// sums, and whose second's along `b_axis`.
Tensor Requantize(Context& n, const Tensor& sums, int64_t a_axis,
                  int64_t b_axis) {
  const Tensor a = Widen(ParameterOf(n, 1, sums, a_axis));
  const Tensor b = Widen(ParameterOf(n, 4, sums, b_axis));
  const Tensor factor = a * b / Widen(ParameterOf(n, 6, sums, a_axis));
  const Tensor zero = ParameterOf(n, 7, sums, a_axis);
  return Quantize(Cast(sums, factor.dtype()) * factor, zero, zero.dtype());
}

Results ImportMatMulInteger(Context& n) {
  const Tensor a = Centered(n, 0, 2, -2);
  return MatMul(a, Centered(n, 1, 3, -1));
}

Results ImportQLinearMatMul(Context& n) {
  // The standard's text saturates such a result, but its test cases wrap it.
  if (n.Input(7).dtype() == kI8)
    return n.Refuse("an i8 result is not supported");
  const Tensor a = Centered(n, 0, 2, -2);
  return Requantize(n, MatMul(a, Centered(n, 3, 5, -1)), -2, -1);
}

Results ImportConvInteger(Context& n) {
  const Tensor x = Centered(n, 0, 2, 1);
  return Convolve(n, x, Centered(n, 1, 3, 0), std::nullopt);
}

Results ImportQLinearConv(Context& n) {
  const Tensor x = Centered(n, 0, 2, 1);
  const Tensor sums =
      Convolve(n, x, Centered(n, 3, 5, 0),
               n.Has(8) ? std::optional(n.Input(8)) : std::nullopt);
  return Requantize(n, sums, 1, 1);
}

constexpr OpRow kQuantizationRows[] = {
    {"ConvInteger", ImportConvInteger},
    {"DequantizeLinear", ImportDequantize},
    {"DynamicQuantizeLinear", ImportDynamicQuantize},
    {"MatMulInteger", ImportMatMulInteger},
    {"QLinearConv", ImportQLinearConv},
    {"QLinearMatMul", ImportQLinearMatMul},
    {"QuantizeLinear", ImportQuantize},
};

}  // namespace

OpRows QuantizationOps() { return kQuantizationRows; }

}  // namespace sluice::onnx
