// The inner loops of a matrix product, in the best instruction set that this
// machine has.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_PRODUCT_LOOPS_H_
#define SLUICE_BACKENDS_CPU_LOOPS_PRODUCT_LOOPS_H_

#include <cstddef>
#include <cstdint>

#include "sluice/ir/dtype.h"

namespace sluice::cpu::simd {

// out = relu(left * right + bias + addend), for a few columns and any number of
// rows. Strides are in elements, and the columns of all but `left` are
// adjacent.
struct PanelProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;

  const std::byte* left = nullptr;
  int64_t left_row_stride = 0;
  int64_t left_depth_stride = 0;
  // Each row must be readable for the whole width of a panel.
  const std::byte* right = nullptr;
  int64_t right_stride = 0;
  std::byte* out = nullptr;
  int64_t out_stride = 0;

  const std::byte* bias = nullptr;    // One row, or null.
  const std::byte* addend = nullptr;  // Laid out as `out`, which it may be.
  bool relu = false;

  // Memory to fetch into the cache meanwhile.
  const std::byte* upcoming = nullptr;
  int64_t upcoming_bytes = 0;
};

inline constexpr int64_t kMostPanelRowBytes = 128;

struct PanelLoop {
  void (*multiply)(const PanelProduct& product) = nullptr;
  int64_t width = 0;  // The most columns that it takes.
};

// For f32 or f64.
PanelLoop ProductLoop(DType dtype);

}  // namespace sluice::cpu::simd

#endif  // SLUICE_BACKENDS_CPU_LOOPS_PRODUCT_LOOPS_H_
