// Ops that slide a window over [N, C, one to three spatial axes].

#include "sluice/proto/onnx/ops/window.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "sluice/ir/limits.h"
#include "sluice/ops/ops.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/quantized/fusion.h"
#include "sluice/proto/onnx/ops/transposed_conv.h"

namespace sluice::onnx {
namespace {

// Each list has one entry for each spatial axis, also after an error.
struct Window {
  Ints sizes;
  prim::Sliding sliding;
  std::string_view auto_pad;

  int count() const { return static_cast<int>(sizes.size()); }
  int64_t Reach(int i) const {
    return (sizes[i] - 1) * sliding.dilations[i] + 1;
  }
  bool PadsToSame() const { return auto_pad.starts_with("SAME"); }

  void SharePadding(int i, int64_t total) {
    // Shifting rounds down for a negative total too.
    const int64_t less = total >> 1;
    sliding.pad_low[i] = auto_pad == "SAME_UPPER" ? less : total - less;
    sliding.pad_high[i] = total - sliding.pad_low[i];
  }
};

Window ReadWindow(Context& n, Ints sizes) {
  for (int64_t& size : sizes) {
    if (size >= 1 && size <= Context::kMaxAttribute) continue;
    n.Invalid("a window of ", size, " is out of range");
    size = 1;
  }
  const int64_t count = std::ssize(sizes);
  Window window = {.sizes = sizes};
  window.auto_pad =
      n.Choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  Ints pads = n.IntsOf("pads", 2 * count, 0);
  if (window.auto_pad != "NOTSET") std::ranges::fill(pads, 0);
  window.sliding = {n.IntsOf("strides", count, 1),
                    {pads.begin(), pads.begin() + count},
                    {pads.begin() + count, pads.end()},
                    n.IntsOf("dilations", count, 1)};
  return window;
}

// The same, with automatic padding worked out for x.
Window SlideOver(Context& n, const Tensor& x, const Ints& sizes) {
  if (x.rank() < 3 || x.rank() > 5 || sizes.size() != x.rank() - 2) {
    n.Invalid("a window of ", ShapeToString(sizes), " does not suit ", x,
              "; one to three spatial axes are supported");
  }
  Window window = ReadWindow(n, sizes);
  for (int i = 0; i < window.count() && window.PadsToSame(); ++i) {
    const int64_t extent = Extent(x, 2 + i);
    const int64_t stride = window.sliding.strides[i];
    const int64_t last = (extent - 1) / stride * stride;
    window.SharePadding(i,
                        std::max<int64_t>(last + window.Reach(i) - extent, 0));
  }
  return window;
}

Ints KernelShape(Context& n, const Tensor& weights) {
  Ints sizes;
  for (int i = 2; i < weights.rank(); ++i) sizes.push_back(Extent(weights, i));
  if (n.Get<Ints>("kernel_shape", sizes) != sizes) {
    n.Invalid("kernel_shape does not match the weights, ", weights);
  }
  return sizes;
}

Results ImportConv(Context& n) {
  if (std::optional<Tensor> y = ConvOfQuantized(n)) return *y;
  ConvOptions options = ConvOptionsOf(n, n.Input(0), n.Input(1));
  if (n.Has(2)) options.bias = n.Input(2);
  return Conv(n.Input(0), n.Input(1), options);
}

Results ImportConvTranspose(Context& n) {
  const Tensor x = n.Input(0, 3, 5);
  const Tensor weights = n.Input(1, x.rank(), x.rank());
  Window window = ReadWindow(n, KernelShape(n, weights));
  const int count = window.count();
  const Ints extra = n.IntsOf("output_padding", count, 0);
  // Exporters also write it with the batch and the channels in front.
  const auto listed = n.node().attributes.find("output_shape");
  const Ints* all = listed == n.node().attributes.end()
                        ? nullptr
                        : std::get_if<Ints>(&listed->second);
  const int leading = all != nullptr && all->size() == x.rank() ? 2 : 0;
  Ints wanted = n.IntsOf("output_shape", leading + count, -1);
  wanted.erase(wanted.begin(), wanted.begin() + leading);
  if (!n.ok()) return x;
  // The bias comes later, and f16 is not to be rounded before it.
  const bool widens = n.Has(2) && x.dtype() == weights.dtype();
  Tensor y = widens ? Widen(x) : x;
  y = SpreadAndConvolve(n, y, widens ? Widen(weights) : weights, window.sliding,
                        n.Count("group", 1));
  if (!n.ok()) return y;

  Ints low(x.rank());
  Ints high(x.rank());
  for (int i = 0; i < count; ++i) {
    const int64_t spread = Extent(x, 2 + i) * window.sliding.strides[i];
    const int64_t full =
        spread - window.sliding.strides[i] + window.Reach(i) + extra[i];
    if (wanted[i] >= 0 || window.PadsToSame()) {
      const int64_t excess = full - (wanted[i] >= 0 ? wanted[i] : spread);
      // The standard's text fills the gap, but ONNX Runtime leaves it out.
      if (excess < 0 && wanted[i] < 0) {
        return n.Refuse(
            "auto_pad with a stride beyond the window is not supported");
      }
      // A larger output grows at its end.
      window.SharePadding(i, std::max<int64_t>(excess, 0));
      window.sliding.pad_high[i] += std::min<int64_t>(excess, 0);
    }
    low[2 + i] = -window.sliding.pad_low[i];
    high[2 + i] = full - window.sliding.pad_high[i] - Extent(y, 2 + i);
  }
  y = PadOrCrop(y, low, high);
  if (n.Has(2))
    y = y + Along(Reshape(Widen(n.Input(2)), {Extent(y, 1)}), 1, y.rank());
  return As(y, x.dtype());
}

// The further padding with which ceil_mode's last, partial windows fit.
Ints Overhang(Context& n, const Tensor& x, const Window& window) {
  Ints overhang(window.count());
  if (!n.Flag("ceil_mode") || window.PadsToSame()) return overhang;
  for (int i = 0; i < window.count(); ++i) {
    const int64_t stride = window.sliding.strides[i];
    const int64_t end = window.sliding.pad_low[i] + Extent(x, 2 + i);
    const int64_t room = end + window.sliding.pad_high[i] - window.Reach(i);
    const int64_t last = (room + stride - 1) / stride * stride;
    // A window may not start in the padding after the data.
    if (last < end) overhang[i] = last - room;
    // The standard's text drops such a window, but ONNX Runtime keeps it.
    if (overhang[i] != 0 && window.auto_pad == "VALID") {
      n.Refuse("ceil_mode with auto_pad VALID is not supported");
    }
  }
  return overhang;
}

Window PoolWindow(Context& n, const Tensor& x) {
  Window window = SlideOver(n, x, n.Get<Ints>("kernel_shape"));
  const Ints overhang = Overhang(n, x, window);
  for (int i = 0; i < window.count(); ++i) {
    window.sliding.pad_high[i] += overhang[i];
  }
  return window;
}

// Pads only the spatial axes.
Tensor PadSpace(const Tensor& x, Ints low, Ints high, const Operand& value) {
  low.insert(low.begin(), 2, 0);
  high.insert(high.begin(), 2, 0);
  return PadOrCrop(x, low, high, value);
}

// The flat position in x of the first element of each window that equals `top`.
Tensor PlacesOfMaxima(Context& n, const Tensor& x, const Tensor& top,
                      const Window& window, bool column_major) {
  constexpr int64_t kMostTaps = 1024;
  if (!n.ok() || ElementCount(window.sizes) > kMostTaps) {
    return n.Refuse("indices need a window of at most ", kMostTaps,
                    " elements");
  }
  Ints order = Consecutive(0, x.rank());
  if (column_major) std::reverse(order.begin() + 2, order.end());
  const Tensor flat = n.builder().Iota({kI64, {x.type().element_count()}});
  const Tensor places =
      Transpose(Reshape(flat, Transpose(x, order).shape()), order);
  const auto& [strides, low, high, dilations] = window.sliding;
  const Tensor padded_values = PadSpace(x, low, high, 0);
  const Tensor padded_places = PadSpace(places, low, high, -1);

  Tensor found = n.builder().Full({kI64, top.shape()}, -1);
  for (int64_t tap = ElementCount(window.sizes); tap-- > 0;) {
    std::vector<SliceRange> ranges(x.rank());
    for (int64_t i = window.count() - 1, rest = tap; i >= 0; --i) {
      const int64_t start = rest % window.sizes[i] * dilations[i];
      ranges[2 + i] = {start, start + (Extent(top, 2 + i) - 1) * strides[i] + 1,
                       strides[i]};
      rest /= window.sizes[i];
    }
    const Tensor value = Slice(padded_values, ranges);
    const Tensor place = Slice(padded_places, ranges);
    const Tensor is_top = Equal(value, top) | IsNan(value);
    found = Select(is_top & (place >= 0), place, found);
  }
  return found;
}

Results ImportMaxPool(Context& n) {
  const Tensor x = n.Input(0);
  const Window window = PoolWindow(n, x);
  const bool column_major = n.Flag("storage_order");
  const Tensor top =
      n.Apply(prim::Pool{Combiner::kMax, window.sizes, window.sliding}, x);
  if (!n.Wants(1)) return top;
  return {top, PlacesOfMaxima(n, x, top, window, column_major)};
}

Results ImportAveragePool(Context& n) {
  Tensor x = n.Input(0);
  const Window window = SlideOver(n, x, n.Get<Ints>("kernel_shape"));
  const Ints overhang = Overhang(n, x, window);
  auto [strides, low, high, dilations] = window.sliding;
  bool count_padding = n.Flag("count_include_pad");
  // The overhang never counts, so padding that does must become data.
  if (count_padding && overhang != Ints(window.count())) {
    x = PadSpace(x, low, high, 0);
    low = high = Ints(window.count());
    count_padding = false;
  }
  for (int i = 0; i < window.count(); ++i) high[i] += overhang[i];
  return AveragePool(x, window.sizes,
                     {strides, low, high, dilations, count_padding});
}

// The p-norm, where `sum` adds up the right elements.
Results Norm(Context& n, const auto& sum) {
  const Tensor x = n.Input(0, 3, kMaxRank);
  const auto p = static_cast<double>(n.Count("p", 2));
  return As(Pow(sum(Pow(Abs(Widen(x)), p)), 1 / p), x.dtype());
}

Results ImportLpPool(Context& n) {
  return Norm(n, [&](const Tensor& x) {
    const Window window = PoolWindow(n, x);
    return n.Apply(prim::Pool{Combiner::kSum, window.sizes, window.sliding}, x);
  });
}

Results ImportGlobalLpPool(Context& n) {
  return Norm(n, [](const Tensor& x) {
    return Sum(x, Consecutive(2, x.rank()), kKeep);
  });
}

template <auto kReducer>
Results GlobalPool(Context& n) {
  const Tensor x = n.Input(0, 2, kMaxRank);
  return kReducer(x, Consecutive(2, x.rank()), kKeep);
}

Results ImportMaxUnpool(Context& n) {
  const Tensor x = n.Input(0);
  const Window window = SlideOver(n, x, n.Get<Ints>("kernel_shape"));
  if (!n.ok()) return x;
  Shape shape = x.shape();
  for (int i = 0; i < window.count(); ++i) {
    if (!n.AllowTable(shape[2 + i])) return x;
    shape[2 + i] = (shape[2 + i] - 1) * window.sliding.strides[i] +
                   window.sizes[i] - window.sliding.pad_low[i] -
                   window.sliding.pad_high[i];
  }
  // Runtimes disagree about which shape the indices then refer to.
  if (n.Has(2) && n.KnownInts(2) != shape) {
    return n.Refuse("an output_shape other than ", ShapeToString(shape),
                    " is not supported");
  }
  const Tensor zeros = n.builder().Zeros({x.dtype(), shape});
  return Reshape(Scatter(Reshape(zeros, {-1}), Reshape(n.Input(1), {-1}),
                         Reshape(x, {-1}), 0),
                 shape);
}

constexpr int64_t kFewTaps = 64;

// Col2Im with no indices: each tap of [N, C, taps * windows] is one shifted
// image.
Tensor SumOfTaps(const Tensor& columns, const Window& window,
                 const Shape& windows, const Shape& image) {
  const int64_t each = ElementCount(windows);
  Tensor sum;
  for (int64_t tap = 0; tap < ElementCount(window.sizes); ++tap) {
    Ints low(image.size());
    Ints high(image.size());
    Ints gaps(image.size());
    for (int64_t i = window.count() - 1, rest = tap; i >= 0;
         rest /= window.sizes[i--]) {
      const int64_t stride = window.sliding.strides[i];
      low[2 + i] = rest % window.sizes[i] * window.sliding.dilations[i];
      high[2 + i] = image[2 + i] - low[2 + i] - (windows[i] - 1) * stride - 1;
      gaps[2 + i] = stride - 1;
    }
    const Tensor part = ReplaceAxes(
        Slice(columns, 2, {tap * each, (tap + 1) * each}), 2, 3, windows);
    const Tensor spread = Pad(part, low, high, 0, gaps);
    sum = tap == 0 ? spread : sum + spread;
  }
  return sum;
}

// Adds each element of [N, C * taps, windows] to its place in an image.
Results ImportCol2Im(Context& n) {
  const Tensor columns = n.Input(0, 3, 3);
  const Shape image = n.KnownInts(1);
  const Window window = ReadWindow(n, n.KnownInts(2));
  if (image.size() != window.count()) {
    return n.Invalid("image_shape and block_shape differ in length");
  }
  const auto& [strides, low, high, dilations] = window.sliding;
  const int count = window.count();
  // Over [taps..., windows...], the flat place in the padded image.
  Tensor places = n.Scalar(0, kI64);
  Shape padded;
  Ints before = {0, 0};
  Ints after = {0, 0};
  for (int i = 0; i < count && n.AllowTable(image[i]); ++i) {
    padded.push_back(low[i] + image[i] + high[i]);
    before.push_back(-low[i]);
    after.push_back(-high[i]);
    auto steps = [&](int64_t size, int64_t step, int axis) {
      return Along(n.builder().Iota({kI64, {size}}) * step, axis, 2 * count);
    };
    const int64_t windows = (padded[i] - window.Reach(i)) / strides[i] + 1;
    places = places * padded[i];
    places = places + steps(window.sizes[i], dilations[i], i);
    places = places + steps(windows, strides[i], count + i);
  }
  if (!n.ok()) return places;
  const int64_t taps = Extent(places, 0, count);
  const Tensor updates =
      MergeAxes(ReplaceAxes(columns, 1, 3,
                            {Extent(columns, 1) / taps, taps,
                             Extent(places, count, 2 * int64_t{count})}),
                2, 4);
  padded.insert(padded.begin(), {Extent(updates, 0), Extent(updates, 1)});
  if (n.ok() && taps <= kFewTaps && std::ranges::max(strides) <= 2) {
    const Shape windows(places.shape().begin() + count, places.shape().end());
    return PadOrCrop(SumOfTaps(updates, window, windows, padded), before,
                     after);
  }
  const Tensor zeros = n.builder().Zeros({columns.dtype(), padded});
  const Tensor sums =
      Scatter(MergeAxes(zeros, 2, zeros.rank()), Reshape(places, {1, 1, -1}),
              updates, 2, Combiner::kSum);
  return PadOrCrop(Reshape(sums, padded), before, after);
}

constexpr OpRow kWindowRows[] = {
    {"AveragePool", ImportAveragePool},
    {"Col2Im", ImportCol2Im},
    {"Conv", ImportConv},
    {"ConvTranspose", ImportConvTranspose},
    {"GlobalAveragePool", GlobalPool<Mean>},
    {"GlobalLpPool", ImportGlobalLpPool, 2},
    {"GlobalMaxPool", GlobalPool<Max>},
    {"LpPool", ImportLpPool, 2},
    {"MaxPool", ImportMaxPool},
    {"MaxUnpool", ImportMaxUnpool},
};

}  // namespace

ConvOptions ConvOptionsOf(Context& n, const Tensor& x, const Tensor& weights) {
  const auto [strides, low, high, dilations] =
      SlideOver(n, x, KernelShape(n, weights)).sliding;
  return {std::nullopt, strides, low, high, dilations, n.Count("group", 1)};
}

OpRows WindowOps() { return kWindowRows; }

}  // namespace sluice::onnx
