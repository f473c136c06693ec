#include "sluice/backends/cpu/products/depthwise.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "sluice/backends/cpu/loops/convolution_loops.h"
#include "sluice/backends/cpu/products/panels.h"
#include "sluice/backends/cpu/products/windows.h"

namespace sluice::cpu {
namespace {

// The taps of a window that lie within the image.
struct TapRange {
  int64_t first = 0;
  int64_t count = 0;

  bool operator==(const TapRange&) const = default;
};

TapRange TapsInside(const Slide& slide, int64_t position) {
  const int64_t origin = slide.Source(position, 0);
  const auto taps_before = [&](int64_t source) {
    return std::min(slide.window, CeilDiv(std::max<int64_t>(source - origin, 0),
                                          slide.dilation));
  };
  return {taps_before(0), taps_before(slide.input) - taps_before(0)};
}

// Neighbours in a line that have the same taps.
struct Stretch {
  int64_t first = 0;
  int64_t pixels = 0;
  TapRange taps;
};

std::vector<Stretch> StretchesOf(const Slide& slide) {
  std::vector<Stretch> stretches;
  for (int64_t x = 0; x < slide.output; x += stretches.back().pixels) {
    const TapRange taps = TapsInside(slide, x);
    // Both ends of the range only ever fall, so it does not come back.
    int64_t pixels = 1;
    for (int64_t step = slide.output; step > 0; step /= 2) {
      while (x + pixels + step <= slide.output &&
             TapsInside(slide, x + pixels + step - 1) == taps) {
        pixels += step;
      }
    }
    stretches.push_back({x, pixels, taps});
  }
  return stretches;
}

class DepthwiseKernel final : public ProductKernel {
 public:
  DepthwiseKernel(const lowering::ConvStep& step, int threads)
      : ProductKernel(step, {}),
        windows_(step),
        stretches_(StretchesOf(windows_.width)),
        panel_width_(Panels(step).width()) {
    const Slide& width = windows_.width;
    const auto terms =
        static_cast<double>(width.output * windows_.channels * width.window *
                            windows_.height.window);
    Divide(windows_.images * windows_.height.output, 1,
           8 * kMultiplyAddByteNs * terms, 0, threads);
  }

 private:
  void RunBlock(const Context& context, const Share& share) const override {
    const Slide& height = windows_.height;
    const Slide& width = windows_.width;
    const int64_t channels = windows_.channels;
    const int64_t y = share.block % height.output;
    const TapRange down = TapsInside(height, y);
    const int64_t line = share.block / height.output * height.input +
                         height.Source(y, down.first);
    for (const auto& [x, pixels, across] : stretches_) {
      simd::DepthwiseRun run = {
          .pixels = pixels,
          .input = reinterpret_cast<float*>(context.At(step_.input.address)),
          .weights =
              reinterpret_cast<float*>(context.At(step_.weights.address)),
          .to = OutputAt(context, (share.block * width.output + x) * channels,
                         0)};
      run.to.stride = run.to.columns = channels;
      if (down.count > 0 && across.count > 0) {
        run.input +=
            (line * width.input + width.Source(x, across.first)) * channels;
        run.pixel_stride = width.stride * channels;
        run.weights +=
            (down.first * width.window + across.first) * panel_width_;
        run.panel_stride = height.window * width.window * panel_width_;
        run.down = {down.count, height.dilation * width.input * channels,
                    width.window * panel_width_};
        run.across = {across.count, width.dilation * channels, panel_width_};
      }
      loops_.depthwise(run);
    }
  }

  Windows windows_;
  std::vector<Stretch> stretches_;
  int64_t panel_width_;
  simd::ConvolutionLoops loops_ = simd::BestConvolutionLoops();
};

}  // namespace

ProductKernelPtr CompileDepthwise(const lowering::ConvStep& step, int threads) {
  return std::make_unique<DepthwiseKernel>(step, threads);
}

}  // namespace sluice::cpu
