// The inner loops of matrix products and convolutions, in the best instruction
// set that this machine has.
//
// They work on panels: a few adjacent columns (or output channels), as many as
// two vectors hold. Strides are in elements.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_PRODUCT_LOOPS_H_
#define SLUICE_BACKENDS_CPU_LOOPS_PRODUCT_LOOPS_H_

#include <cstddef>
#include <cstdint>

#include "sluice/ir/dtype.h"

namespace sluice::cpu::simd {

// Where rows of sums go: data = clamp(relu(sum + bias + addend)).
struct Destination {
  std::byte* data = nullptr;
  int64_t stride = 0;
  int64_t columns = 0;

  const std::byte* bias = nullptr;    // One row, or null.
  const std::byte* addend = nullptr;  // Laid out as `data`, which it may be.
  bool relu = false;
  bool clamps = false;
  double floor = 0;
  double ceiling = 0;
};

// Memory to fetch while a product runs. Each of its first `tiles` tiles of rows
// walks a stretch of it in each panel, one step for every kDepthPerStep terms.
struct Upcoming {
  static constexpr int64_t kDepthPerStep = 4;

  const std::byte* first = nullptr;
  int64_t tiles = 0;
  int64_t step_bytes = 0;
  int64_t tile_bytes = 0;
  int64_t panel_bytes = 0;
};

// [rows, depth] by [depth, to.columns]. Each row of `left` is adjacent
// elements.
struct PanelProduct {
  int64_t rows = 0;
  int64_t depth = 0;
  const std::byte* left = nullptr;
  int64_t left_stride = 0;
  const std::byte* right = nullptr;
  int64_t right_stride = 0;
  int64_t panel_stride = 0;
  Destination to;
  Upcoming upcoming;
};

// So few that it does not pay to copy the right operand, or to widen it.
inline constexpr int64_t kFewestRows = 3;

struct ProductLoops {
  int64_t width = 0;  // The columns of a whole panel.
  // The last panel of `right` is readable for the whole width. A sum does not
  // depend on how many rows and columns there are.
  void (*multiply)(const PanelProduct& product) = nullptr;
  // Here each column of `right` is adjacent elements, and `right_stride` leads
  // to the next. It suits a few rows.
  void (*multiply_by_columns)(const PanelProduct& product) = nullptr;
  // Only for 16 bits, where `multiply` takes at most kFewestRows. It writes the
  // panels of `right` as f32, one after another.
  void (*widen)(const PanelProduct& product, float* to) = nullptr;
};

// By the dtype of the right operand. All else is f32, unless that is f64.
ProductLoops ProductLoopsFor(DType dtype);

}  // namespace sluice::cpu::simd

#endif  // SLUICE_BACKENDS_CPU_LOOPS_PRODUCT_LOOPS_H_
