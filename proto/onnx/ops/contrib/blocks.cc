// Products and lookups with weights in blocks of 2, 4 or 8 bits, as ONNX
// Runtime's quantiser writes them.

#include <cstdint>
#include <optional>

#include "sluice/ir/limits.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/quantized/conversions.h"

namespace sluice::onnx {
namespace {

int64_t BitsOf(Context& n) {
  const int64_t bits = n.Int("bits", 4);
  if (bits == 2 || bits == 4 || bits == 8) return bits;
  n.RefuseAttribute(Unsupported(bits, " bits are not supported"));
  return 4;
}

// [rows, blocks] from zero points whose rows are padded to whole bytes.
Tensor ZerosByRow(const Tensor& bytes, int64_t bits, int64_t rows,
                  int64_t blocks) {
  return Slice(UnpackBytes(Reshape(bytes, {rows, -1}), bits), 1, {0, blocks});
}

Results ImportMatMulNBits(Context& n) {
  // It allows an input of less precision, and does not ask for one.
  n.Ignore({"accuracy_level"});
  if (n.Int("weight_prepacked", 0) != 0)
    n.RefuseAttribute(Unsupported("prepacked weights are not supported"));
  const int64_t depth = n.Count("K");
  const int64_t columns = n.Count("N");
  const int64_t block = n.Count("block_size");
  DequantizeOptions options = {.bits = BitsOf(n)};
  const int64_t blocks = (depth + block - 1) / block;
  Tensor x = n.Input(0, 1, kMaxRank);
  const DType dtype = x.dtype();
  if (Extent(x, -1) != depth) return n.Invalid(x, " does not suit K = ", depth);
  if (!n.ok()) return x;
  Ints padding(x.rank());
  padding.back() = blocks * block - depth;
  x = PadOrCrop(Widen(x), Ints(x.rank()), padding);

  const Tensor scales = Reshape(n.Input(2), {columns, blocks});
  const bool has_float_zeros = n.Has(3) && IsFloat(n.Input(3).dtype());
  if (n.Has(3) && !has_float_zeros)
    options.zeros = ZerosByRow(n.Input(3), options.bits, columns, blocks);
  const Tensor codes =
      Reshape(n.Input(1), {columns, blocks, block * options.bits / 8});
  Tensor y = MatMul(x, SwapAxes(Dequantize(codes, scales, options), 0, 1));
  if (n.Has(5)) y = y + Widen(n.Input(5, 1, 1));
  if (has_float_zeros) {
    // Each moves its whole block by its distance from the default.
    const Tensor zeros = Widen(Reshape(n.Input(3), {columns, blocks}));
    const Tensor shifts = ((1 << (options.bits - 1)) - zeros) * Widen(scales);
    y = y + MatMul(Sum(SplitAxis(x, x.rank() - 1, blocks), -1),
                   SwapAxes(shifts, 0, 1));
  }
  return As(y, dtype);
}

// The table has 4-bit elements, or else bytes that hold `bits` each.
Results ImportGatherBlockQuantized(Context& n) {
  const std::optional<Nibbles> nibbles = n.AcceptNibbles(0);
  Tensor zeros = n.Has(3) ? Unpacked(n, 3) : Tensor();
  const int64_t bits = BitsOf(n);
  const int64_t block = n.Count("block_size", 128);
  const Tensor scales = n.Input(2);
  const int64_t axis = n.Axis(n.Int("gather_axis", 0), scales.rank());
  const int64_t along = n.Axis(n.Int("quantize_axis", 1), scales.rank());
  if (!n.ok()) return scales;
  const Tensor indices = n.Input(1);
  if (axis != 0 || along == 0) {
    return n.Refuse("only whole rows along axis 0 can be looked up, with ",
                    "blocks along another axis");
  }
  const int64_t rows = Extent(scales, 0);

  // The rows are looked up first, so only they are ever unpacked.
  const Tensor places =
      As(Reshape(indices, {indices.type().element_count()}), kI64);
  Quantized x = {.scale = Take(scales, places), .axis = along, .block = block};
  if (!nibbles) {
    x.codes = UnpackBytes(Take(n.Input(0), places), bits);
    if (zeros.ok()) {
      zeros = Slice(UnpackBytes(zeros, bits), -1, {0, Extent(scales, -1)});
    } else {
      x.zero = n.Scalar(1 << (bits - 1), kU8);
    }
  } else if (rows > 0 && ElementCount(nibbles->shape) / rows % 2 == 0) {
    const Tensor codes =
        UnpackBytes(Take(Reshape(n.Input(0), {rows, -1}), places), 4);
    Shape shape = nibbles->shape;
    if (!shape.empty()) shape[0] = Extent(places, 0);
    x.codes = Reshape(nibbles->is_signed ? SignedNibbles(codes) : codes, shape);
  } else {
    x.codes = Take(Unpacked(n, 0), places);
  }
  if (n.ok() && x.codes.ok() && x.codes.rank() == scales.rank() &&
      Extent(scales, along) != (Extent(x.codes, along) + block - 1) / block)
    return n.Invalid("the scales ", scales, " are not one for each block of ",
                     block);
  if (zeros.ok()) x.zero = Take(zeros, places);
  const Tensor is_inside = (places >= -rows) & (places < rows);
  const Tensor y =
      Select(Along(is_inside, 0, scales.rank()), ToFloats(n, x), 0);
  return As(ReplaceAxes(y, 0, 1, indices.shape()), scales.dtype());
}

constexpr OpRow kContribBlockRows[] = {
    {"com.microsoft.GatherBlockQuantized", ImportGatherBlockQuantized},
    {"com.microsoft.MatMulNBits", ImportMatMulNBits},
};

}  // namespace

OpRows ContribBlockOps() { return kContribBlockRows; }

}  // namespace sluice::onnx
