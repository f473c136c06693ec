// The left operand of a product, a block of rows at a time.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_INPUT_ROWS_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_INPUT_ROWS_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "sluice/backends/cpu/products/matrix_copy.h"
#include "sluice/backends/cpu/products/panels.h"
#include "sluice/backends/cpu/products/windows.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

inline int64_t RowsOf(const lowering::View& view) {
  return view.shape[view.rank() - 2];
}
inline int64_t RowStride(const lowering::View& view) {
  return view.strides[view.rank() - 2];
}
// In elements, to one matrix of the batch.
inline int64_t MatrixOffset(const lowering::View& view, int64_t batch) {
  return OffsetAlong(view.shape, view.strides, 0, view.rank() - 2, batch);
}

// The groups are a batch, and each pixel is a row.
lowering::LibraryStep AsMatMul(const lowering::ConvStep& step,
                               const Windows& windows, const Panels& weights);

// Rows of adjacent elements.
struct RowBlock {
  const std::byte* data = nullptr;
  int64_t row_bytes = 0;
};

class InputRows {
 public:
  // With `windows`, the input is that of a convolution as AsMatMul gives it.
  InputRows(const lowering::View& input, const std::optional<Windows>& windows);

  // Whether its rows do not lie in memory as they are needed.
  bool gathers() const { return gathers_; }

  // From `row` and element `k` on, of the matrix that starts at `input`. If it
  // gathers them, they go to `scratch`.
  RowBlock Find(const std::byte* input, int64_t row, int64_t rows, int64_t k,
                int64_t depth, std::byte* scratch,
                int64_t scratch_row_bytes) const;

 private:
  std::optional<Windows> windows_;
  int64_t row_bytes_;
  int64_t column_bytes_;
  bool gathers_;
  MatrixCopy copy_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_INPUT_ROWS_H_
