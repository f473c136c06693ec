// What ONNX Runtime's 8-bit quantisers write. Most of these ops dequantise
// their inputs, apply a standard op, and quantise its result.

#include <cstdint>
#include <string_view>
#include <utility>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/quantized/conversions.h"
#include "sluice/proto/onnx/ops/quantized/integer_products.h"
#include "sluice/proto/onnx/ops/recurrent.h"

namespace sluice::onnx {
namespace {

// The input's scale and zero point follow it.
Tensor FloatsOfInput(Context& n, int input) {
  return ToFloats(n, QuantizedInput(n, input, input + 1, input + 2));
}

// By the scale in this place, and the zero point after it.
Tensor Requantized(Context& n, const Tensor& y, int scale, DType dtype) {
  const Tensor zero =
      n.Has(scale + 1) ? Reshape(n.Input(scale + 1), {}) : n.Scalar(0, dtype);
  return ToIntegers(n, y, Reshape(n.Input(scale), {}), zero, zero.dtype());
}

Results ApplyToFloats(Context& n, std::string_view op, int operands,
                      NodeAttributes attributes = {},
                      int64_t opset = kNewestOpset) {
  const bool channels_last = n.Flag("channels_last");
  const int last = n.Input(0).rank() - 1;
  Tensors inputs;
  for (int i = 0; i < operands; ++i) inputs.push_back(FloatsOfInput(n, 3 * i));
  if (channels_last && last > 0) inputs[0] = MoveAxis(inputs[0], last, 1);
  attributes.merge(n.TakeAttributes());
  Tensor y = n.Delegate(op, std::move(inputs), std::move(attributes), opset);
  if (channels_last && last > 0) y = MoveAxis(y, 1, last);
  return Requantized(n, y, 3 * operands, n.Input(0).dtype());
}

Results ImportQLinearAveragePool(Context& n) {
  const int64_t rounds_up = n.Int("ceil_mode", 0);
  const int64_t counts_padding = n.Int("count_include_pad", 0);
  // ONNX Runtime then divides by another count than the standard's op does.
  if (rounds_up != 0 && counts_padding != 0)
    n.RefuseAttribute(
        Unsupported("ceil_mode with count_include_pad is not supported"));
  return ApplyToFloats(
      n, "AveragePool", 1,
      {{"ceil_mode", rounds_up}, {"count_include_pad", counts_padding}});
}

// Its default axis is the last, whatever the opset.
Results ImportQLinearSoftmax(Context& n) {
  return ApplyToFloats(n, "Softmax", 1, {{"axis", n.Int("axis", -1)}},
                       n.Count("opset"));
}

Results ImportQLinearConcat(Context& n) {
  Tensors pieces;
  for (int input = 2; input < n.input_count(); input += 3)
    pieces.push_back(FloatsOfInput(n, input));
  return Requantized(n, n.Delegate("Concat", pieces, n.TakeAttributes()), 0,
                     n.Input(2).dtype());
}

Results ImportQLinearWhere(Context& n) {
  const Tensor chosen = FloatsOfInput(n, 1);
  return Requantized(n, Select(n.Input(0), chosen, FloatsOfInput(n, 4)), 7,
                     n.Input(1).dtype());
}

Results ImportQGemm(Context& n) {
  const auto matrix = [&](int input, const char* flag) {
    Quantized x = QuantizedInput(n, input, input + 1, input + 2);
    x.codes = n.Input(input, 2, 2);
    if (n.Flag(flag)) x.codes = SwapAxes(x.codes, 0, 1);
    return x;
  };
  const Quantized a = matrix(0, "transA");
  const Quantized b = matrix(3, "transB");
  Quantized sums = ScaledMatMul(n, a, b, n.OptionalInput(6));
  sums.scale = sums.scale * n.Float("alpha", 1);
  const Tensor y = ToFloats(n, sums);
  return n.Has(7) ? Requantized(n, y, 7, a.codes.dtype()) : y;
}

Tensor ProductInFloats(Context& n, const Quantized& a, const Quantized& b,
                       int bias) {
  const Tensor y = ToFloats(n, ScaledMatMul(n, a, b));
  return As(n.Has(bias) ? y + Widen(n.Input(bias)) : y, b.scale.dtype());
}

Results ImportDynamicQuantizeMatMul(Context& n) {
  const Quantized a = QuantizeDynamically(Widen(n.Input(0)));
  return ProductInFloats(n, a, QuantizedInput(n, 1, 2, 3), 4);
}

Results ImportMatMulIntegerToFloat(Context& n) {
  Quantized a = QuantizedInput(n, 0, 2, 4);
  Quantized b = QuantizedInput(n, 1, 3, 5);
  // The optimiser cannot tell the two scales apart, and may have swapped them.
  if (b.is_per_tensor() && a.scale.rank() == 1) std::swap(a.scale, b.scale);
  if (a.scale.rank() == 1 && Extent(a.scale, 0) > 1)
    return n.Refuse("two vectors of scales are not supported");
  return ProductInFloats(n, a, b, 6);
}

Results AsStandardOp(Context& n, std::string_view op) {
  return n.Delegate(op, {n.Input(0), n.Input(1), n.OptionalInput(2)},
                    n.TakeAttributes());
}

constexpr OpRow kContribQuantizedRows[] = {
    {"com.microsoft.DequantizeLinear",
     [](Context& n) { return AsStandardOp(n, "DequantizeLinear"); }},
    {"com.microsoft.DynamicQuantizeLSTM", ImportQuantizedLstm},
    {"com.microsoft.DynamicQuantizeMatMul", ImportDynamicQuantizeMatMul},
    {"com.microsoft.MatMulIntegerToFloat", ImportMatMulIntegerToFloat},
    {"com.microsoft.QGemm", ImportQGemm},
    {"com.microsoft.QLinearAdd",
     [](Context& n) { return ApplyToFloats(n, "Add", 2); }},
    {"com.microsoft.QLinearAveragePool", ImportQLinearAveragePool},
    {"com.microsoft.QLinearConcat", ImportQLinearConcat},
    {"com.microsoft.QLinearGlobalAveragePool",
     [](Context& n) { return ApplyToFloats(n, "GlobalAveragePool", 1); }},
    {"com.microsoft.QLinearLeakyRelu",
     [](Context& n) { return ApplyToFloats(n, "LeakyRelu", 1); }},
    {"com.microsoft.QLinearMul",
     [](Context& n) { return ApplyToFloats(n, "Mul", 2); }},
    {"com.microsoft.QLinearSigmoid",
     [](Context& n) { return ApplyToFloats(n, "Sigmoid", 1); }},
    {"com.microsoft.QLinearSoftmax", ImportQLinearSoftmax},
    {"com.microsoft.QLinearWhere", ImportQLinearWhere},
    {"com.microsoft.QuantizeLinear",
     [](Context& n) { return AsStandardOp(n, "QuantizeLinear"); }},
};

}  // namespace

OpRows ContribQuantizedOps() { return kContribQuantizedRows; }

}  // namespace sluice::onnx
