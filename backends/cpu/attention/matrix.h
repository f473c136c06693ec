// Copies and products of the small matrices that attention's kernels work on.

#ifndef SLUICE_BACKENDS_CPU_ATTENTION_MATRIX_H_
#define SLUICE_BACKENDS_CPU_ATTENTION_MATRIX_H_

#include <cstddef>
#include <cstdint>

#include "sluice/backends/cpu/loops/attention_loops.h"
#include "sluice/backends/cpu/loops/loop.h"
#include "sluice/backends/cpu/loops/product_loops.h"
#include "sluice/ir/dtype.h"

namespace sluice::cpu {

// Rows of adjacent elements.
struct Matrix {
  std::byte* data = nullptr;
  int64_t stride = 0;  // In elements.
  int64_t size = 0;    // Of an element.

  Matrix At(int64_t row, int64_t column = 0) const {
    return {data + (row * stride + column) * size, stride, size};
  }
  simd::Rows Rows(int64_t count, int64_t columns) const {
    return {data, stride, count, columns};
  }
};

// A thread's scratch matrices have the register type of the step's dtype, and
// room for whole panels in each row.
class MatrixLoops {
 public:
  explicit MatrixLoops(DType stored);

  int64_t size() const { return size_; }  // Of an element of scratch.
  int64_t panel_width() const { return products_.width; }

  // From an operand to scratch, and back. The first pads the rows with zeros.
  void Read(Matrix from, int64_t rows, int64_t columns, Matrix to) const;
  void Write(Matrix from, int64_t rows, int64_t columns, Matrix to) const;
  // To scratch, from `rows` of the register type. Pads as Read does.
  void Transpose(Matrix from, int64_t rows, int64_t columns, Matrix to) const;
  void Clear(Matrix matrix, int64_t rows) const;
  bool IsZeroColumn(Matrix column, int64_t rows) const;
  // The position of the first zero, or `columns`.
  int64_t FindZero(Matrix row, int64_t columns) const;

  struct Product {
    Matrix left;
    Matrix right;
    Matrix to;  // Scratch, whose padding is written too.
    int64_t rows = 0;
    int64_t depth = 0;
    int64_t columns = 0;
  };
  void Multiply(const Product& product) const;
  void AddProduct(const Product& product) const;
  // Here `right` is transposed, and needs no padding. It suits a few rows.
  void MultiplyByRows(const Product& product) const;

 private:
  simd::PanelProduct AsPanels(const Product& product) const;
  void Pad(Matrix matrix, int64_t rows, int64_t columns) const;

  int64_t size_;
  simd::ProductLoops products_;
  int64_t lanes_;
  Loop read_;
  Loop write_;
  Loop transpose_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_ATTENTION_MATRIX_H_
