// Where the windows of a convolution or a pool lie in its input.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_WINDOWS_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_WINDOWS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

// One spatial axis. A stride or dilation that is never used is 1.
struct Slide {
  // It lies in the padding unless Contains().
  int64_t Source(int64_t position, int64_t tap) const {
    return position * stride + tap * dilation - pad;
  }
  bool Contains(int64_t source) const { return source >= 0 && source < input; }

  int64_t input = 1;
  int64_t output = 1;
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
};

// Of [N, C, spatial...]. `from_end` is 1 for the innermost spatial axis.
Slide SlideOf(const Shape& input, const Shape& output, const Shape& window,
              const prim::Sliding& sliding, int from_end);

// The taps of a window that lie within the image.
struct TapRange {
  int64_t first = 0;
  int64_t count = 0;

  bool operator==(const TapRange&) const = default;
};

TapRange TapsInside(const Slide& slide, int64_t position);

// Neighbours in a line that have the same taps.
struct Stretch {
  int64_t first = 0;
  int64_t pixels = 0;
  TapRange taps;
};

std::vector<Stretch> StretchesOf(const Slide& slide);

// Of a convolution, whose input is channels-last. One of fewer axes has the
// outer ones at extent 1.
struct Windows {
  explicit Windows(const lowering::ConvStep& step);

  int64_t pixels() const {
    return images * depth.output * height.output * width.output;
  }
  // Whether each output pixel reads the input pixel of the same number alone.
  bool IsPointwise() const;

  // The convolution is the product of its weights with a matrix that has one
  // window in each row, as taps by a group's channels. This copies a block of
  // that matrix. `group` is the group's first element of the input.
  void Gather(const std::byte* group, int64_t first_row, int64_t rows,
              int64_t first_column, int64_t columns, std::byte* to,
              int64_t to_row_bytes) const;

  int64_t size;  // Of an element.
  int64_t images;
  int64_t channels;
  int64_t group_channels;
  Slide depth;
  Slide height;
  Slide width;
};

// Whether it is in f32, and each channel is on its own or in a group too narrow
// for a matrix product.
bool IsDepthwise(const lowering::ConvStep& step);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_WINDOWS_H_
