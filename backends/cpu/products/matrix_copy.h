// Copies of parts of a matrix, for kernels that work a block at a time.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_MATRIX_COPY_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_MATRIX_COPY_H_

#include <cstddef>
#include <cstdint>

#include "sluice/backends/cpu/loops/loop.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"

namespace sluice::cpu {

// Copies from the last two axes of a view to rows of adjacent elements.
class MatrixCopy {
 public:
  explicit MatrixCopy(const lowering::View& from);

  void operator()(const std::byte* from, int64_t rows, int64_t columns,
                  std::byte* to, int64_t to_row_bytes) const;

 private:
  Call call_;
};

// Between rows of adjacent elements: from f32 or a 16-bit float to f32, or
// back.
class MatrixCast {
 public:
  MatrixCast(DType from, DType to);

  void operator()(const std::byte* from, int64_t from_row_bytes, int64_t rows,
                  int64_t columns, std::byte* to, int64_t to_row_bytes) const;

 private:
  Call call_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_MATRIX_COPY_H_
