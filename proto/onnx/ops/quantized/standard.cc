// The quantised ops of the standard domain.

#include <cstdint>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/quantized/conversions.h"
#include "sluice/proto/onnx/ops/quantized/integer_products.h"

namespace sluice::onnx {
namespace {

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
  return ToIntegers(n, As(x, precision), As(scale, precision), zero, dtype);
}

Results ImportDequantize(Context& n) {
  const Quantized x = {.codes = Unpacked(n, 0),
                       .scale = n.Input(1),
                       .zero = n.Has(2) ? Unpacked(n, 2) : Tensor(),
                       .axis = n.Int("axis", 1),
                       .block = n.Int("block_size", 0),
                       .has_4_bits = n.AcceptNibbles(0).has_value()};
  if (x.zero.ok() &&
      (x.zero.dtype() != x.codes.dtype() ||
       x.has_4_bits != n.AcceptNibbles(2).has_value() ||
       x.zero.type().element_count() != x.scale.type().element_count())) {
    return n.Invalid("the zero point needs the dtype of the input, and the ",
                     "shape of the scale");
  }
  return As(ToFloats(n, x), n.DTypeOf("output_dtype", x.scale.dtype()));
}

Results ImportDynamicQuantize(Context& n) {
  const Quantized x = QuantizeDynamically(n.Input(0));
  return {x.codes, x.scale, x.zero};
}

template <auto kProduct>
Results ImportIntegerProduct(Context& n) {
  const Quantized a = {.codes = n.Input(0), .zero = n.OptionalInput(2)};
  return kProduct(n, a, {.codes = n.Input(1), .zero = n.OptionalInput(3)}, {});
}

// `kAxis` is the one of the result that a vector of scales would run along.
template <auto kProduct, int kAxis>
Results ImportQLinearProduct(Context& n) {
  const Quantized a = QuantizedInput(n, 0, 1, 2);
  const Quantized b = QuantizedInput(n, 3, 4, 5);
  const Tensor y = ToFloats(n, kProduct(n, a, b, n.OptionalInput(8)));
  const Tensor zero = Spread(n, n.Input(7), y, kAxis);
  return ToIntegers(n, y, Widen(Spread(n, n.Input(6), y, kAxis)), zero,
                    zero.dtype());
}

constexpr OpRow kQuantizationRows[] = {
    {"ConvInteger", ImportIntegerProduct<IntegerConv>},
    {"DequantizeLinear", ImportDequantize},
    {"DynamicQuantizeLinear", ImportDynamicQuantize},
    {"MatMulInteger", ImportIntegerProduct<IntegerMatMul>},
    {"QLinearConv", ImportQLinearProduct<ScaledConv, 1>},
    {"QLinearMatMul", ImportQLinearProduct<ScaledMatMul, -2>},
    {"QuantizeLinear", ImportQuantize},
};

}  // namespace

OpRows QuantizationOps() { return kQuantizationRows; }

}  // namespace sluice::onnx
