#include "sluice/proto/onnx/ops/quantized/fusion.h"

#include <cstdint>
#include <optional>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/quantized/conversions.h"
#include "sluice/proto/onnx/ops/quantized/integer_products.h"

namespace sluice::onnx {
namespace {

// More products of two bytes could overflow their i32 sum.
constexpr int64_t kMostByteProducts = INT32_MAX / (255 * 255);

// Its axis counts from 0.
std::optional<Quantized> BytesBehind(Context& n, const Tensor& x) {
  std::optional<Quantized> form = n.scope().FindQuantized(x);
  if (!form || ByteSize(form->codes.dtype()) != 1 || x.dtype() != kF32 ||
      x.type().element_count() == 0)
    return std::nullopt;
  if (form->axis < 0) form->axis += x.rank();
  return form;
}

bool IsUniformBut(const Quantized& x, int64_t axis) {
  return x.is_per_tensor() || (x.block == 0 && x.axis == axis);
}

Quantized TransposedMatrix(Quantized x) {
  x.codes = SwapAxes(x.codes, 0, 1);
  x.axis = 1 - x.axis;
  for (Tensor* parameter : {&x.scale, &x.zero}) {
    if (parameter->rank() == 2) *parameter = SwapAxes(*parameter, 0, 1);
  }
  return x;
}

// The same matrix as a Dequantize, if its scales change only from row to row,
// or by blocks along the rows.
std::optional<Tensor> AsBlocks(Context& n, const Quantized& x) {
  const int64_t rows = Extent(x.codes, 0);
  const int64_t depth = Extent(x.codes, 1);
  const int64_t block = IsUniformBut(x, 0) ? depth : x.axis == 1 ? x.block : 0;
  if (block == 0 || depth % block != 0) return std::nullopt;
  const int64_t bits = x.has_4_bits && block % 2 == 0 ? 4 : 8;
  const auto unsigned_form = [&](const Tensor& codes) {
    const int middle = x.has_4_bits ? 8 : 128;
    return codes.dtype() == kU8 ? codes : Cast(Cast(codes, kI32) + middle, kU8);
  };
  const auto by_block = [&](const Tensor& parameter) {
    const Shape blocks = {rows, depth / block};
    if (parameter.shape() == blocks) return parameter;
    return Copy(Broadcast(Reshape(parameter, {-1, 1}), blocks));
  };
  Tensor codes = Reshape(unsigned_form(x.codes), {rows, depth / block, block});
  if (bits == 4)
    codes = Slice(codes, 2, {0, block, 2}) | Slice(codes, 2, {1, block, 2})
                                                 << 4;
  DequantizeOptions options = {.bits = bits};
  if (x.zero.ok() || x.codes.dtype() == kU8 || x.has_4_bits != (bits == 4)) {
    options.zeros = by_block(
        unsigned_form(x.zero.ok() ? x.zero : n.Scalar(0, x.codes.dtype())));
  }
  return Dequantize(codes, by_block(x.scale), options);
}

}  // namespace

std::optional<Tensor> MatMulOfQuantized(Context& n, const Tensor& a,
                                        const Tensor& b, bool transposes) {
  std::optional<Quantized> right = BytesBehind(n, b);
  if (!right || b.rank() < 2 || a.rank() < 2) return std::nullopt;
  if (transposes) right = TransposedMatrix(*right);
  if (const std::optional<Quantized> left = BytesBehind(n, a);
      left && left->is_per_tensor() && IsUniformBut(*right, b.rank() - 1) &&
      !right->has_4_bits && Extent(a, -1) <= kMostByteProducts) {
    return ToFloats(n, ScaledMatMul(n, *left, *right));
  }
  const std::optional<Tensor> blocks =
      b.rank() == 2 ? AsBlocks(n, TransposedMatrix(*right)) : std::nullopt;
  if (!blocks) return std::nullopt;
  return MatMul(a, SwapAxes(*blocks, 0, 1));
}

std::optional<Tensor> ConvOfQuantized(Context& n) {
  const std::optional<Quantized> x = BytesBehind(n, n.Input(0));
  const std::optional<Quantized> weights = BytesBehind(n, n.Input(1));
  if (!x || !weights || !x->is_per_tensor() || !IsUniformBut(*weights, 0) ||
      Extent(weights->codes, 1, weights->codes.rank()) > kMostByteProducts)
    return std::nullopt;
  if (!n.Has(2)) return ToFloats(n, ScaledConv(n, *x, *weights));
  // A quantiser gives the bias the scale of the sums, so this is exact.
  const Tensor scale = ConvScale(*x, *weights);
  const std::optional<Quantized> bias = n.scope().FindQuantized(n.Input(2));
  const auto values = [&](const Tensor& tensor) {
    return n.scope().Known(Reshape(tensor, {-1}));
  };
  if (bias && bias->codes.dtype() == kI32 && values(scale).has_value() &&
      values(scale) == values(bias->scale)) {
    const Tensor steps =
        bias->zero.ok() ? bias->codes - bias->zero : bias->codes;
    return ToFloats(n, ScaledConv(n, *x, *weights, steps));
  }
  const Tensor y = ToFloats(n, ScaledConv(n, *x, *weights));
  return y + Along(n.Input(2), 1, y.rank());
}

Tensor AddOfQuantized(Context& n, const Tensor& a, const Tensor& b) {
  Tensor sum = a + b;
  const std::optional<Quantized> left = BytesBehind(n, a);
  const std::optional<Quantized> right = BytesBehind(n, b);
  if (left && right && left->is_per_tensor() && right->is_per_tensor())
    n.scope().NoteQuantizedTerms(sum, {*left, *right});
  return sum;
}

std::optional<Tensor> TakeOfQuantized(Context& n, const Tensor& table,
                                      const Tensor& indices, int64_t axis) {
  std::optional<Quantized> form = BytesBehind(n, table);
  if (!form || table.rank() != 2 || axis != 0) return std::nullopt;
  if (form->is_per_tensor() && !form->has_4_bits) {
    form->codes = Take(form->codes, indices);
    return ToFloats(n, *form);
  }
  const std::optional<Tensor> blocks = AsBlocks(n, *form);
  if (!blocks) return std::nullopt;
  return Take(*blocks, indices);
}

}  // namespace sluice::onnx
