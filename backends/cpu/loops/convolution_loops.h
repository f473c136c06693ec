// The inner loops of the f32 convolutions that are no plain matrix product,
// and of pools.
// Panels and strides are as in product_loops.h.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_CONVOLUTION_LOOPS_H_
#define SLUICE_BACKENDS_CPU_LOOPS_CONVOLUTION_LOOPS_H_

#include <array>
#include <cstdint>

#include "sluice/backends/cpu/loops/product_loops.h"

namespace sluice::cpu::simd {

// Output pixels of a convolution with narrow groups, whose windows have the
// same taps within the image. The columns of `to` are all the output channels.
struct DepthwiseRun {
  struct Taps {
    int64_t count = 0;
    int64_t input_stride = 0;
    int64_t weight_stride = 0;
  };

  int64_t pixels = 0;
  const float* input = nullptr;  // At the first of those taps.
  int64_t pixel_stride = 0;
  const float* weights = nullptr;  // Likewise, in the first panel.
  int64_t panel_stride = 0;
  // The channels of a group. A tap has a row of weights for each input.
  int64_t group_inputs = 1;
  int64_t group_outputs = 1;
  Taps deep;
  Taps down;
  Taps across;
  Destination to;
};

// Lines of adjacent results, each of which combines some equally spaced inputs.
struct PoolRun {
  const float* input = nullptr;
  float* output = nullptr;
  int64_t lines = 0;
  int64_t input_stride = 0;
  int64_t output_stride = 0;
  int64_t length = 0;
  // Neighbouring results are two inputs apart, not one. Then kPoolSlack floats
  // behind the last input must be readable.
  bool skips = false;
  int64_t taps = 0;
  int64_t tap_stride = 0;
  float identity = 0;
};
inline constexpr int64_t kPoolSlack = 32;

// Winograd's F(4 x 4, 3 x 3) evaluates a tile of the image and a window as
// polynomials at 6 x 6 points, where convolving them is multiplying them.
namespace winograd {
inline constexpr int kWindow = 3;
inline constexpr int kOutputs = 4;
inline constexpr int kInputs = kOutputs + kWindow - 1;
inline constexpr int kPoints = kInputs * kInputs;
}  // namespace winograd

// One plane of elements for each of the points, or of the taps of a window.
template <typename T>
struct Planes {
  T* first = nullptr;
  int64_t stride = 0;
};

// The counts are multiples of half a panel's width.
struct ConvolutionLoops {
  void (*depthwise)(const DepthwiseRun& run) = nullptr;
  void (*pool_sums)(const PoolRun& run) = nullptr;
  void (*pool_maxima)(const PoolRun& run) = nullptr;

  void (*transform_input)(
      const std::array<const float*, winograd::kPoints>& pixels, int64_t count,
      Planes<float> to) = nullptr;
  void (*transform_weights)(Planes<const float> taps, int64_t count,
                            Planes<float> to) = nullptr;
  // Writes one panel of `height` by `width` pixels, but stops at columns with a
  // sum that is not finite. Returns how many it has written.
  int64_t (*transform_output)(Planes<const float> from, int64_t height,
                              int64_t width, int64_t line_stride,
                              const Destination& to) = nullptr;
};

ConvolutionLoops BestConvolutionLoops();

}  // namespace sluice::cpu::simd

#endif  // SLUICE_BACKENDS_CPU_LOOPS_CONVOLUTION_LOOPS_H_
