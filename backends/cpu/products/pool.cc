#include "sluice/backends/cpu/products/pool.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "sluice/backends/cpu/host_memory.h"
#include "sluice/backends/cpu/loops/convolution_loops.h"
#include "sluice/backends/cpu/products/windows.h"
#include "sluice/backends/cpu/workers.h"
#include "sluice/backends/lowering/plan/rounding.h"

namespace sluice::cpu {
namespace {

// The tensors as [planes, height, width, inner]. The channels are either among
// the planes, or innermost.
struct PoolShape {
  explicit PoolShape(const lowering::PoolStep& step)
      : height(SlideOf(step.input.shape, step.output.shape, step.pool.window,
                       step.pool.sliding, 2)),
        width(SlideOf(step.input.shape, step.output.shape, step.pool.window,
                      step.pool.sliding, 1)),
        inner(IsRowMajor(step.input) ? 1 : step.input.shape[1]),
        planes(step.input.shape[0] * step.input.shape[1] / inner),
        padded_width(
            width.pad +
            std::max(width.input,
                     width.Source(width.output - 1, width.window - 1) + 1)) {}

  Slide height;
  Slide width;
  int64_t inner;
  int64_t planes;
  int64_t padded_width;
};

class PoolKernel final : public Kernel {
 public:
  PoolKernel(const lowering::PoolStep& step, lowering::Address workspace,
             int threads)
      : step_(step),
        workspace_(workspace),
        shape_(step),
        stretches_(StretchesOf(shape_.height)),
        line_(shape_.padded_width * shape_.inner),
        band_(std::clamp<int64_t>(kBandElements / line_, 1,
                                  shape_.height.output)),
        bands_(CeilDiv(shape_.height.output, band_)),
        scratch_(Aligned(sizeof(float) * (band_ * line_ + simd::kPoolSlack)) /
                 sizeof(float)) {
    const double terms =
        static_cast<double>(ElementCount(step.output.shape)) *
        static_cast<double>(shape_.height.window * shape_.width.stride +
                            shape_.width.window);
    cost_ = Cost::Divisible(kTermNs * terms,
                            std::min<int64_t>(threads, shape_.planes * bands_));
  }

  int64_t workspace_bytes() const {
    return cost_.threads * scratch_ * ByteSize(kF32);
  }

  void Run(Context& context) const override {
    const int parts = cost_.threads;
    const int64_t count = shape_.planes * bands_;
    ParallelFor(parts, parts, [&](int64_t first, int64_t end) {
      float* scratch =
          reinterpret_cast<float*>(context.At(workspace_)) + first * scratch_;
      std::fill_n(scratch, scratch_, identity_);
      for (int64_t i = count * first / parts; i < count * end / parts; ++i) {
        const int64_t top = i % bands_ * band_;
        const int64_t lines = std::min(band_, shape_.height.output - top);
        CombineDown(context, i / bands_, top, lines, scratch);
        CombineAcross(context, i / bands_ * shape_.height.output + top, lines,
                      scratch);
      }
    });
  }

 private:
  static constexpr int64_t kBandElements = 4096;
  static constexpr double kTermNs = 0.06;

  // Into the scratch lines, between their paddings.
  void CombineDown(const Context& context, int64_t plane, int64_t top,
                   int64_t lines, float* scratch) const {
    const Slide& height = shape_.height;
    const int64_t length = shape_.width.input * shape_.inner;
    const float* input =
        reinterpret_cast<float*>(context.At(step_.input.address)) +
        plane * height.input * length;
    for (const auto& [first, count, taps] : stretches_) {
      const int64_t begin = std::max(first, top);
      const int64_t end = std::min(first + count, top + lines);
      if (begin >= end) continue;
      loop_({.input = input + (taps.count > 0
                                   ? height.Source(begin, taps.first) * length
                                   : 0),
             .output = scratch + (begin - top) * line_ +
                       shape_.width.pad * shape_.inner,
             .lines = end - begin,
             .input_stride = taps.count > 0 ? height.stride * length : 0,
             .output_stride = line_,
             .length = length,
             .taps = taps.count,
             .tap_stride = height.dilation * length,
             .identity = identity_});
    }
  }

  void CombineAcross(const Context& context, int64_t first_line, int64_t lines,
                     const float* scratch) const {
    const Slide& width = shape_.width;
    const int64_t inner = shape_.inner;
    const int64_t length = width.output * inner;
    simd::PoolRun run = {
        .input = scratch,
        .output = reinterpret_cast<float*>(context.At(step_.output.address)) +
                  first_line * length,
        .lines = lines,
        .input_stride = line_,
        .output_stride = length,
        .length = length,
        .skips = width.stride == 2,
        .taps = width.window,
        .tap_stride = width.dilation * inner,
        .identity = identity_};
    if (inner == 1 || width.stride == 1) return loop_(run);
    // Each pixel is then a line of channels.
    run.lines = width.output;
    run.input_stride = width.stride * inner;
    run.output_stride = run.length = inner;
    run.skips = false;
    for (int64_t i = 0; i < lines;
         ++i, run.input += line_, run.output += length)
      loop_(run);
  }

  lowering::PoolStep step_;
  lowering::Address workspace_;
  PoolShape shape_;
  std::vector<Stretch> stretches_;  // Down the plane.
  // A scratch line's elements, a band's lines, a plane's bands, and a thread's
  // scratch elements.
  int64_t line_;
  int64_t band_;
  int64_t bands_;
  int64_t scratch_;
  bool sums_ = step_.pool.combiner == Combiner::kSum;
  float identity_ = sums_ ? 0 : -std::numeric_limits<float>::infinity();
  void (*loop_)(const simd::PoolRun&) =
      sums_ ? simd::BestConvolutionLoops().pool_sums
            : simd::BestConvolutionLoops().pool_maxima;
};

}  // namespace

bool SuitsPoolKernel(const lowering::PoolStep& step) {
  // These keep the scratch lines and the stretches few and short.
  constexpr int64_t kLargestWindow = 64;
  constexpr int64_t kLongestLine = int64_t{1} << 16;
  const auto& [input, output, pool] = step;
  const std::vector<int64_t> order = IsRowMajor(input)
                                         ? std::vector<int64_t>()
                                         : lowering::ChannelsLast(input.rank());
  if (input.dtype != kF32 || input.rank() > 4 || !HasOrder(input, order) ||
      !HasOrder(output, order) ||
      (pool.combiner != Combiner::kSum && pool.combiner != Combiner::kMax) ||
      std::ranges::max(pool.window) > kLargestWindow) {
    return false;
  }
  const PoolShape shape(step);
  return shape.padded_width <= kLongestLine / shape.inner &&
         (shape.inner > 1 || shape.width.stride <= 2);
}

int64_t PoolWorkspaceBytes(const lowering::PoolStep& step, int threads) {
  return PoolKernel(step, {}, threads).workspace_bytes();
}

KernelPtr CompilePool(const lowering::PoolStep& step,
                      lowering::Address workspace, int threads) {
  return std::make_unique<PoolKernel>(step, workspace, threads);
}

}  // namespace sluice::cpu
