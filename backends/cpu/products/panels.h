// The weights of a product, cut into panels a few columns wide.
//
// Packed, the matrices follow one another, each as its panels in turn, and each
// panel as whole rows, padded with zeros. Packing thus keeps one copy of the
// weights, whatever kernel reads them.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_PANELS_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_PANELS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/cpu/loops/product_loops.h"
#include "sluice/backends/cpu/products/matrix_copy.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

// In elements, to position `index` of the row-major axes [begin, end).
int64_t OffsetAlong(const Shape& shape, const lowering::Strides& strides,
                    int begin, int end, int64_t index);

class Panels {
 public:
  explicit Panels(const lowering::MatMulStep& step);
  // One matrix for each group: its rows are the window's taps by the group's
  // input channels. Those of a depthwise convolution stand side by side, as
  // one.
  explicit Panels(const lowering::ConvStep& step);

  // As they lie: [batch..., depth axes..., columns].
  const lowering::View& view() const { return view_; }
  const simd::ProductLoops& loops() const { return loops_; }
  int64_t depth() const { return depth_; }
  int64_t columns() const { return view_.shape.back(); }
  int64_t count() const { return count_; }  // In one matrix.
  int64_t width() const { return loops_.width; }
  int64_t WidthOf(int64_t first_panel, int64_t panels = 1) const {
    return std::min(panels * width(), columns() - first_panel * width());
  }
  int64_t matrices() const { return matrices_; }
  int64_t element_bytes() const { return size_; }
  int64_t row_bytes() const { return width() * size_; }
  int64_t packed_bytes() const { return PackedOffset(matrices_, 0, 0); }

  // Tells apart the packed forms of one tensor. It is the same for any batch.
  std::string layout() const;

  // Which of the stored matrices a position in the batch has.
  int64_t MatrixOf(int64_t batch_index) const;

  // In bytes, to row `k` of a panel.
  int64_t PackedOffset(int64_t matrix, int64_t panel, int64_t k) const {
    return ((matrix * count_ + panel) * depth_ + k) * row_bytes();
  }
  int64_t PlainOffset(int64_t matrix, int64_t panel, int64_t k) const;

  // Copies `rows` rows from row `k` on, of some adjacent panels side by side.
  void Copy(const std::byte* weights, int64_t matrix, int64_t first_panel,
            int64_t panels, int64_t k, int64_t rows, std::byte* to,
            int64_t to_row_bytes) const;

  KernelPtr CompilePack(lowering::Address destination, int threads) const;

 private:
  Panels(lowering::View view, int batch_rank);

  lowering::View view_;
  int batch_rank_;
  Shape stored_shape_;  // With extent 1 where the batch repeats a matrix.
  lowering::Strides matrix_strides_;
  int64_t size_;
  simd::ProductLoops loops_;
  int64_t count_;
  int64_t depth_ = 1;
  int64_t matrices_ = 1;
  MatrixCopy copy_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_PANELS_H_
