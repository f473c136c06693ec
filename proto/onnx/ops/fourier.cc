// Fourier transforms, as products with a table in f64. That suits the short
// frames of speech models; the table's limit refuses long signals.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "sluice/ir/limits.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

struct Transform {
  int64_t length = 0;
  bool inverse = false;
  bool one_sided = false;  // The spectrum is, as the signal is real.
};

// Along the last axis but one. The last holds a real part, or both parts.
Tensor Fourier(Context& n, const Tensor& x, const Transform& how) {
  const auto [length, inverse, one_sided] = how;
  const int64_t parts = Extent(x, -1);
  if (length < 1 || length > Context::kMaxAttribute) {
    return n.Invalid("a transform cannot have the length ", length);
  }
  if (one_sided ? parts != (inverse ? 2 : 1) : parts != 1 && parts != 2) {
    return n.Invalid("the last axis of ", x, " has the wrong number of parts");
  }
  const bool to_real = one_sided && inverse;
  const int64_t half = length / 2 + 1;
  const int64_t rows = std::min(Extent(x, -2), to_real ? half : length);
  const int64_t columns = one_sided && !inverse ? half : length;
  const int64_t result_parts = to_real ? 1 : 2;
  if (!n.AllowTable(rows * parts * columns * result_parts)) return x;

  std::vector<double> table(rows * parts * columns * result_parts);
  const auto size = static_cast<double>(length);
  for (int64_t j = 0; j < rows; ++j) {
    // A bin of half a spectrum stands for its mirror image too.
    const bool twice = to_real && j > 0 && 2 * j != length;
    const double scale = inverse ? (twice ? 2 : 1) / size : 1;
    for (int64_t k = 0; k < columns; ++k) {
      const double angle = (inverse ? 2 : -2) * std::numbers::pi *
                           static_cast<double>(j * k % length) / size;
      const double turn[2][2] = {{std::cos(angle), std::sin(angle)},
                                 {-std::sin(angle), std::cos(angle)}};
      for (int from = 0; from < parts; ++from) {
        for (int to = 0; to < result_parts; ++to) {
          table[((j * parts + from) * columns + k) * result_parts + to] =
              scale * turn[from][to];
        }
      }
    }
  }
  const int last = x.rank() - 2;
  const Tensor signal = MergeAxes(Slice(x, last, {0, rows}), last, last + 2);
  const Tensor result = MatMul(
      As(signal, kF64),
      Reshape(n.Constant(table), {rows * parts, columns * result_parts}));
  return As(ReplaceAxes(result, last, last + 1, {columns, result_parts}),
            x.dtype());
}

Results ImportDft(Context& n) {
  const Tensor x = n.Input(0, 2, kMaxRank);
  const int64_t axis = n.Axis(n.opset() < 20 ? n.Int("axis", 1)
                              : n.Has(2)     ? n.KnownInt(2)
                                             : -2,
                              x.rank());
  if (!n.ok() || axis == x.rank() - 1) {
    return n.Invalid("the last axis holds the parts of a number");
  }
  Transform how = {Extent(x, axis), n.Flag("inverse"), n.Flag("onesided")};
  // ONNX's cases for it expect the rounding errors of one particular FFT.
  if (how.inverse && !how.one_sided) {
    return n.Refuse("the inverse is supported only with \"onesided\"");
  }
  if (how.inverse) how.length = 2 * (how.length - 1);
  if (n.Has(1)) how.length = n.KnownInt(1);
  const int last = x.rank() - 2;
  return MoveAxis(Fourier(n, MoveAxis(x, axis, last), how), last, axis);
}

Results ImportStft(Context& n) {
  Tensor x = n.Input(0, 2, 3);
  // PyTorch's older exporter leaves out the last axis of a real signal.
  if (x.rank() == 2) x = ExpandDims(x, 2);
  const int64_t step = n.KnownInt(1);
  const int64_t length = n.Has(3)   ? n.KnownInt(3)
                         : n.Has(2) ? Extent(n.Input(2), 0)
                                    : Extent(x, 1);
  if (!n.ok() || step < 1 || length < 1 || length > Extent(x, 1)) {
    return n.Invalid("frames of ", length, " every ", step, " do not fit ", x);
  }
  const int64_t count = (Extent(x, 1) - length) / step + 1;
  const Tensor starts = n.builder().Iota({kI64, {count, 1}}) * step;
  Tensor frames =
      As(Take(x, starts + n.builder().Iota({kI64, {length}}), 1), kF64);
  if (n.Has(2)) frames = frames * As(Reshape(n.Input(2), {length, 1}), kF64);
  return As(Fourier(n, frames, {length, false, n.Flag("onesided", true)}),
            x.dtype());
}

constexpr OpRow kFourierRows[] = {
    {"DFT", ImportDft},
    {"STFT", ImportStft},
};

}  // namespace

OpRows FourierOps() { return kFourierRows; }

}  // namespace sluice::onnx
