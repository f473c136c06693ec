#include "sluice/backends/cpu/products/windows.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "sluice/backends/lowering/plan/rounding.h"

namespace sluice::cpu {
namespace {

// Copies `count` runs of `bytes` from a line, one every `step` bytes from
// `start` on. What is outside the line is zero.
void CopyRuns(const std::byte* line, int64_t line_bytes, int64_t start,
              int64_t step, int64_t count, int64_t bytes, std::byte* to,
              int64_t to_step) {
  // A first layer has runs of a few pixels of three channels, for which a call
  // would cost as much as multiplying them.
  constexpr int64_t kChunk = 16;
  const bool is_short = bytes >= kChunk && bytes <= 8 * kChunk;
  const int64_t last_chunk = bytes - kChunk;
  for (; count > 0; --count, start += step, to += to_step) {
    if (is_short && start >= 0 && start + bytes <= line_bytes) {
      for (int64_t i = 0; i < last_chunk; i += kChunk) {
        std::memcpy(to + i, line + start + i, kChunk);
      }
      std::memcpy(to + last_chunk, line + start + last_chunk, kChunk);
      continue;
    }
    const int64_t begin = std::max<int64_t>(start, 0);
    const int64_t inside = std::min(start + bytes, line_bytes) - begin;
    if (inside < bytes) std::memset(to, 0, bytes);
    if (inside > 0) std::memcpy(to + (begin - start), line + begin, inside);
  }
}

}  // namespace

Slide SlideOf(const Shape& input, const Shape& output, const Shape& window,
              const prim::Sliding& sliding, int from_end) {
  const int64_t axis = std::ssize(input) - from_end;
  if (axis < 2) return {};
  Slide slide = {.input = input[axis],
                 .output = output[axis],
                 .window = window.end()[-from_end],
                 .pad = sliding.pad_low[axis - 2]};
  if (slide.output > 1) slide.stride = sliding.strides[axis - 2];
  if (slide.window > 1) slide.dilation = sliding.dilations[axis - 2];
  return slide;
}

TapRange TapsInside(const Slide& slide, int64_t position) {
  const int64_t origin = slide.Source(position, 0);
  const auto taps_before = [&](int64_t source) {
    return std::min(slide.window, CeilDiv(std::max<int64_t>(source - origin, 0),
                                          slide.dilation));
  };
  return {taps_before(0), taps_before(slide.input) - taps_before(0)};
}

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

Windows::Windows(const lowering::ConvStep& step)
    : size(ByteSize(step.input.dtype)),
      images(step.input.shape[0]),
      channels(step.input.shape[1]),
      group_channels(channels / step.groups),
      depth(SlideOf(step.input.shape, step.output.shape, step.weights.shape,
                    step.sliding, 3)),
      height(SlideOf(step.input.shape, step.output.shape, step.weights.shape,
                     step.sliding, 2)),
      width(SlideOf(step.input.shape, step.output.shape, step.weights.shape,
                    step.sliding, 1)) {}

bool Windows::IsPointwise() const {
  const auto stays = [](const Slide& slide) {
    return slide.window == 1 && slide.stride == 1 && slide.pad == 0 &&
           slide.output == slide.input;
  };
  return stays(depth) && stays(height) && stays(width);
}

void Windows::Gather(const std::byte* group, int64_t first_row, int64_t rows,
                     int64_t first_column, int64_t columns, std::byte* to,
                     int64_t to_row_bytes) const {
  const int64_t pixel_bytes = channels * size;
  const int64_t line_bytes = width.input * pixel_bytes;
  // The columns that are adjacent in the input: one tap, or a row of taps.
  const bool joins_taps = width.dilation == 1 && group_channels == channels;
  const int64_t run_length = group_channels * (joins_taps ? width.window : 1);
  const int64_t runs_across = joins_taps ? 1 : width.window;

  for (int64_t row = 0; row < rows;) {
    const int64_t line = (first_row + row) / width.output;
    const int64_t x = (first_row + row) % width.output;
    const int64_t plane = line / height.output;
    const int64_t count = std::min(width.output - x, rows - row);
    for (int64_t column = 0; column < columns;) {
      const int64_t run = (first_column + column) / run_length;
      const int64_t skipped = (first_column + column) % run_length;
      const int64_t length = std::min(run_length - skipped, columns - column);
      const int64_t tap_row = run / runs_across;
      const int64_t y =
          height.Source(line % height.output, tap_row % height.window);
      const int64_t z =
          depth.Source(plane % depth.output, tap_row / height.window);
      const bool inside = height.Contains(y) && depth.Contains(z);
      const int64_t source_line =
          (plane / depth.output * depth.input + z) * height.input + y;
      CopyRuns(
          inside ? group + source_line * line_bytes : group,
          inside ? line_bytes : 0,
          width.Source(x, run % runs_across) * pixel_bytes + skipped * size,
          width.stride * pixel_bytes, count, length * size,
          to + row * to_row_bytes + column * size, to_row_bytes);
      column += length;
    }
    row += count;
  }
}

bool IsDepthwise(const lowering::ConvStep& step) {
  constexpr int64_t kMostOutputs = 8;
  const int64_t inputs = step.input.shape[1] / step.groups;
  const int64_t outputs = step.output.shape[1] / step.groups;
  // Then the inputs for a vector of outputs lie within one vector.
  const bool are_close =
      inputs == 1 ||
      (inputs <= outputs && std::has_single_bit<uint64_t>(outputs));
  return step.input.dtype == kF32 && step.groups > 1 &&
         outputs <= kMostOutputs && are_close;
}

}  // namespace sluice::cpu
