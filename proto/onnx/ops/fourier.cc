// Fourier transforms.

#include <cstdint>
#include <limits>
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

// The atan2 that exporters write gives NaN at the origin, and -pi in place of
// pi left of it. Other runtimes' rounding errors keep a spectrum away from
// both, and speech models depend on that. This changes only an imaginary part
// of 0.
Tensor OffTheRealAxis(Context& n, const Tensor& spectrum) {
  const std::vector<float> nudge = {0, std::numeric_limits<float>::min()};
  return spectrum + As(n.Constant(nudge), spectrum.dtype());
}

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
  constexpr int64_t kTableEntriesForEach = 4;
  if (!n.AllowTable(kTableEntriesForEach * length)) return x;
  const int axis = x.rank() - 2;
  const auto resized = [&](const Tensor& signal, int64_t size) {
    Ints high(signal.rank());
    if (signal.ok()) high[axis] = size - Extent(signal, axis);
    return PadOrCrop(signal, Ints(signal.rank()), high);
  };
  // A short transform is one small product, so it can afford to round only
  // once.
  constexpr int64_t kShort = 32;
  Tensor y = length <= kShort ? As(x, kF64) : Widen(x);
  if (to_real) {
    // A bin of half a spectrum stands for its mirror image too.
    y = resized(y, half);
    const Tensor bin = Positions(n, y, axis);
    y = Select(Equal(2 * bin % length, 0), y, 2 * y);
  }
  y = resized(y, length);
  y = inverse ? InverseFft(y) : Fft(y);
  if (one_sided) y = to_real ? Slice(y, -1, {0, 1}) : resized(y, half);
  if (parts == 1 && !inverse) y = OffTheRealAxis(n, y);
  return As(y, x.dtype());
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
  if (how.inverse && how.one_sided) how.length = 2 * (how.length - 1);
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
      Take(Widen(x), starts + n.builder().Iota({kI64, {length}}), 1);
  if (n.Has(2)) frames = frames * Widen(Reshape(n.Input(2), {length, 1}));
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
