#include "sluice/backends/cpu/products/depthwise.h"

#include <cstdint>
#include <memory>
#include <vector>

#include "sluice/backends/cpu/loops/convolution_loops.h"
#include "sluice/backends/cpu/products/panels.h"
#include "sluice/backends/cpu/products/windows.h"

namespace sluice::cpu {
namespace {

class DepthwiseKernel final : public ProductKernel {
 public:
  DepthwiseKernel(const lowering::ConvStep& step, int threads)
      : ProductKernel(step, {}),
        windows_(step),
        stretches_(StretchesOf(windows_.width)),
        outputs_(step.output.shape[1]),
        tap_stride_(Panels(step).width() * windows_.group_channels) {
    const Slide& width = windows_.width;
    const auto terms =
        static_cast<double>(width.output * outputs_ * Panels(step).depth());
    Divide(windows_.pixels() / width.output, 1, 8 * kMultiplyAddByteNs * terms,
           0, threads);
  }

 private:
  void RunBlock(const Context& context, const Share& share) const override {
    const Slide& depth = windows_.depth;
    const Slide& height = windows_.height;
    const Slide& width = windows_.width;
    const int64_t channels = windows_.channels;
    const int64_t y = share.block % height.output;
    const int64_t plane = share.block / height.output;
    const int64_t z = plane % depth.output;
    const TapRange deep = TapsInside(depth, z);
    const TapRange down = TapsInside(height, y);
    const int64_t line_stride = width.input * channels;
    const int64_t tap_row_stride = width.window * tap_stride_;
    for (const auto& [x, pixels, across] : stretches_) {
      simd::DepthwiseRun run = {
          .pixels = pixels,
          .input = reinterpret_cast<float*>(context.At(step_.input.address)),
          .weights =
              reinterpret_cast<float*>(context.At(step_.weights.address)),
          .group_inputs = windows_.group_channels,
          .group_outputs = outputs_ * windows_.group_channels / channels,
          .to = OutputAt(context, (share.block * width.output + x) * outputs_,
                         0)};
      run.to.stride = run.to.columns = outputs_;
      if (deep.count > 0 && down.count > 0 && across.count > 0) {
        const int64_t line =
            (plane / depth.output * depth.input + depth.Source(z, deep.first)) *
                height.input +
            height.Source(y, down.first);
        run.input +=
            line * line_stride + width.Source(x, across.first) * channels;
        run.pixel_stride = width.stride * channels;
        run.weights +=
            (deep.first * height.window + down.first) * tap_row_stride +
            across.first * tap_stride_;
        run.panel_stride = depth.window * height.window * tap_row_stride;
        run.deep = {deep.count, depth.dilation * height.input * line_stride,
                    height.window * tap_row_stride};
        run.down = {down.count, height.dilation * line_stride, tap_row_stride};
        run.across = {across.count, width.dilation * channels, tap_stride_};
      }
      loops_.depthwise(run);
    }
  }

  Windows windows_;
  std::vector<Stretch> stretches_;
  int64_t outputs_;     // Channels.
  int64_t tap_stride_;  // Within a panel of weights.
  simd::ConvolutionLoops loops_ = simd::BestConvolutionLoops();
};

}  // namespace

ProductKernelPtr CompileDepthwise(const lowering::ConvStep& step, int threads) {
  return std::make_unique<DepthwiseKernel>(step, threads);
}

}  // namespace sluice::cpu
