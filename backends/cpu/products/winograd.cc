#include "sluice/backends/cpu/products/winograd.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "sluice/backends/cpu/loops/convolution_loops.h"
#include "sluice/backends/cpu/products/panels.h"
#include "sluice/backends/cpu/products/windows.h"

namespace sluice::cpu {
namespace {

using simd::Planes;
using simd::winograd::kInputs;
using simd::winograd::kOutputs;
using simd::winograd::kPoints;
using simd::winograd::kWindow;

constexpr int64_t kTaps = int64_t{kWindow} * kWindow;
// The tiles, and the input channels, that are transformed at a time.
constexpr int64_t kMostTiles = 54;
constexpr int64_t kMostChannels = 128;
// The widest vector, so that every instruction set chooses alike.
constexpr int64_t kChannelMultiple = 16;

int64_t TilesAlong(const Slide& slide) {
  return CeilDiv(slide.output, kOutputs);
}

int64_t TilesOf(const Windows& windows) {
  return windows.images * TilesAlong(windows.height) *
         TilesAlong(windows.width);
}

// The time of the method, in multiply-adds for each pair of channels.
double WinogradTerms(const Windows& windows, int64_t outputs) {
  constexpr double kWeightTransform = 4 * kPoints;
  constexpr double kTileTransform = 180;  // Of one channel, in or out.
  const int64_t tiles = TilesOf(windows);
  return kWeightTransform * static_cast<double>(CeilDiv(tiles, kMostTiles)) +
         static_cast<double>(tiles) *
             (kPoints + kTileTransform / static_cast<double>(outputs) +
              kTileTransform / static_cast<double>(windows.channels));
}

class WinogradKernel final : public ProductKernel {
 public:
  WinogradKernel(const lowering::ConvStep& step, lowering::Address workspace,
                 int threads)
      : ProductKernel(step, workspace),
        windows_(step),
        weights_(step),
        tiles_(TilesOf(windows_)),
        blocks_(CeilDiv(tiles_, kMostTiles)),
        slab_(std::min(windows_.channels, kMostChannels)),
        row_(windows_.channels > slab_ ? PlaneOf(windows_.channels) : slab_),
        input_plane_(PlaneOf(CeilDiv(tiles_, blocks_) * row_)),
        weight_plane_(
            PlaneOf(std::max(slab_ * weights_.width(), windows_.channels))),
        sum_plane_(PlaneOf(CeilDiv(tiles_, blocks_) * weights_.width())) {
    const double terms =
        WinogradTerms(windows_, weights_.columns()) *
        static_cast<double>(windows_.channels * weights_.width());
    Divide(blocks_, weights_.count(),
           4 * kMultiplyAddByteNs * terms / static_cast<double>(blocks_),
           size_ * (kPoints * (input_plane_ + weight_plane_ + sum_plane_) +
                    windows_.channels),
           threads);
  }

 private:
  // The image and the first output pixel of a tile.
  struct Corner {
    int64_t image = 0;
    int64_t y = 0;
    int64_t x = 0;
  };

  int64_t PlaneOf(int64_t elements) const {
    return Staggered(elements * size_) / size_;
  }

  Corner CornerOf(int64_t tile) const {
    const int64_t down = TilesAlong(windows_.height);
    const int64_t across = TilesAlong(windows_.width);
    return {tile / across / down, tile / across % down * kOutputs,
            tile % across * kOutputs};
  }

  void RunBlock(const Context& context, const Share& share) const override {
    const int64_t first_tile = tiles_ * share.block / blocks_;
    const int64_t tiles = tiles_ * (share.block + 1) / blocks_ - first_tile;
    auto* inputs = reinterpret_cast<float*>(share.scratch);
    float* weights = inputs + kPoints * input_plane_;
    float* sums = weights + kPoints * weight_plane_;
    float* zeros = sums + kPoints * sum_plane_;
    std::fill_n(zeros, windows_.channels, 0);

    for (int64_t i = 0; i < tiles; ++i) {
      loops_.transform_input(PixelsOf(context, CornerOf(first_tile + i), zeros),
                             windows_.channels,
                             {inputs + i * row_, input_plane_});
    }
    for (int64_t panel = share.first_panel; panel < share.end_panel; ++panel) {
      for (int64_t k = 0; k < windows_.channels; k += slab_) {
        Multiply(context, inputs, tiles, panel, k, weights, sums);
      }
      for (int64_t i = 0; i < tiles; ++i) {
        Store(context, CornerOf(first_tile + i), panel,
              {sums + i * weights_.width(), sum_plane_},
              reinterpret_cast<std::byte*>(weights));
      }
    }
  }

  std::array<const float*, kPoints> PixelsOf(const Context& context,
                                             const Corner& corner,
                                             const float* zeros) const {
    const Slide& height = windows_.height;
    const Slide& width = windows_.width;
    const auto* input =
        reinterpret_cast<float*>(context.At(step_.input.address));
    std::array<const float*, kPoints> pixels;
    for (int i = 0; i < kInputs; ++i) {
      const int64_t y = corner.y + i - height.pad;
      const int64_t line = (corner.image * height.input + y) * width.input;
      for (int j = 0; j < kInputs; ++j) {
        const int64_t x = corner.x + j - width.pad;
        pixels[i * kInputs + j] = height.Contains(y) && width.Contains(x)
                                      ? input + (line + x) * windows_.channels
                                      : zeros;
      }
    }
    return pixels;
  }

  // Adds the terms of one slab of channels to the sums at every point.
  void Multiply(const Context& context, const float* inputs, int64_t tiles,
                int64_t panel, int64_t k, float* weights, float* sums) const {
    const int64_t channels = windows_.channels;
    const int64_t width = weights_.width();
    const int64_t depth = std::min(slab_, channels - k);
    const std::byte* packed = context.At(step_.weights.address);
    loops_.transform_weights({reinterpret_cast<const float*>(
                                  packed + weights_.PackedOffset(0, panel, k)),
                              channels * width},
                             depth * width, {weights, weight_plane_});

    const bool is_last = k + depth == channels;
    const int64_t next_panel = (panel + is_last) % weights_.count();
    const int64_t next_k = is_last ? 0 : k + depth;
    constexpr int64_t kParts = kPoints / kTaps;
    static_assert(kParts == simd::Upcoming::kDepthPerStep);
    for (int64_t point = 0; point < kPoints; ++point) {
      auto* out = reinterpret_cast<std::byte*>(sums + point * sum_plane_);
      // Each point fetches its part of one tap of the next slab.
      const int64_t next_row =
          point / kParts * channels + next_k + point % kParts * slab_ / kParts;
      weights_.loops().multiply(
          {.rows = tiles,
           .depth = depth,
           .left = reinterpret_cast<const std::byte*>(inputs +
                                                      point * input_plane_ + k),
           .left_stride = row_,
           .right =
               reinterpret_cast<std::byte*>(weights + point * weight_plane_),
           .right_stride = width,
           .to = {out, width, width, nullptr, k > 0 ? out : nullptr},
           .upcoming = {packed + weights_.PackedOffset(0, next_panel, next_row),
                        1, weights_.row_bytes()}});
    }
  }

  void Store(const Context& context, const Corner& corner, int64_t panel,
             Planes<const float> sums, std::byte* scratch) const {
    const int64_t height = windows_.height.output;
    const int64_t width = windows_.width.output;
    const int64_t outputs = weights_.columns();
    const int64_t column = panel * weights_.width();
    const int64_t pixel = (corner.image * height + corner.y) * width + corner.x;
    simd::Destination to = OutputAt(context, pixel * outputs + column, column);
    to.stride = outputs;
    to.columns = weights_.WidthOf(panel);
    const int64_t lines = std::min<int64_t>(kOutputs, height - corner.y);
    const int64_t pixels = std::min<int64_t>(kOutputs, width - corner.x);
    const int64_t done =
        loops_.transform_output(sums, lines, pixels, width * outputs, to);

    // The method would spread an infinity or NaN over the whole tile. So such a
    // tile is computed again, as a plain product.
    for (int64_t line = 0; done < to.columns && line < lines; ++line) {
      const int64_t first = pixel + line * width;
      const int64_t depth = weights_.depth();
      windows_.Gather(context.At(step_.input.address), first, pixels, 0, depth,
                      scratch, depth * size_);
      simd::PanelProduct product = {
          .rows = pixels,
          .depth = depth,
          .left = scratch,
          .left_stride = depth,
          .right = context.At(step_.weights.address) +
                   weights_.PackedOffset(0, panel, 0) + done * size_,
          .right_stride = weights_.width(),
          .to = OutputAt(context, first * outputs + column + done,
                         column + done)};
      product.to.stride = outputs;
      product.to.columns = to.columns - done;
      weights_.loops().multiply(product);
    }
  }

  Windows windows_;
  Panels weights_;
  simd::ConvolutionLoops loops_ = simd::BestConvolutionLoops();
  int64_t tiles_;
  int64_t blocks_;
  int64_t slab_;
  // In elements: between tiles of a plane of inputs, and between planes.
  int64_t row_;
  int64_t input_plane_;
  int64_t weight_plane_;
  int64_t sum_plane_;
};

}  // namespace

bool SuitsWinograd(const lowering::ConvStep& step) {
  constexpr double kClearGain = 1.25;
  const Windows windows(step);
  const auto fits = [](const Slide& slide) {
    return slide.window == kWindow && slide.stride == 1 && slide.dilation == 1;
  };
  return step.input.dtype == kF32 && step.output.rank() == 4 &&
         step.groups == 1 && fits(windows.height) && fits(windows.width) &&
         windows.channels % kChannelMultiple == 0 &&
         step.output.shape[1] >= kChannelMultiple &&
         kClearGain * WinogradTerms(windows, step.output.shape[1]) <
             static_cast<double>(kTaps * windows.pixels());
}

ProductKernelPtr CompileWinograd(const lowering::ConvStep& step,
                                 lowering::Address workspace, int threads) {
  return std::make_unique<WinogradKernel>(step, workspace, threads);
}

}  // namespace sluice::cpu
