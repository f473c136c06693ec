#include "sluice/backends/cpu/attention/matrix.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "sluice/backends/cpu/loops/scalar_loops.h"
#include "sluice/backends/cpu/loops/vector_loops.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/rounding.h"

namespace sluice::cpu {
namespace {

Loop ConversionLoop(DType from, DType to) {
  const int64_t size = ByteSize(from);
  if (const Loop loop =
          from == to ? simd::CopyLoop(size) : simd::CastLoop(from, to))
    return loop;
  return from == to ? scalar::CopyLoop(size) : scalar::CastLoop(from, to);
}

// Element (i, j) of `to` is `row_stride * i + column_stride * j` into `from`.
void RunCopy(Loop loop, Matrix from, int64_t row_stride, int64_t column_stride,
             int64_t rows, int64_t columns, Matrix to) {
  const Call call = {
      loop,
      Size::kRows,
      Size::kColumns,
      {0, 0, to.stride * to.size, to.size},
      {{{1, 0, row_stride * from.size, column_stride * from.size}}}};
  int64_t slots[] = {reinterpret_cast<intptr_t>(to.data),
                     reinterpret_cast<intptr_t>(from.data)};
  loop(call, {slots, {1, rows, columns}});
}

}  // namespace

MatrixLoops::MatrixLoops(DType stored)
    : size_(ByteSize(lowering::RegisterType(stored))),
      products_(simd::ProductLoopsFor(lowering::RegisterType(stored))),
      lanes_(products_.width / 2),
      read_(ConversionLoop(stored, lowering::RegisterType(stored))),
      write_(ConversionLoop(lowering::RegisterType(stored), stored)),
      transpose_(simd::TransposeLoop(size_)) {
  if (transpose_ == nullptr) transpose_ = scalar::CopyLoop(size_);
}

void MatrixLoops::Pad(Matrix matrix, int64_t rows, int64_t columns) const {
  const int64_t bytes = (AlignedUp(columns, lanes_) - columns) * size_;
  for (int64_t i = 0; bytes > 0 && i < rows; ++i)
    std::memset(matrix.At(i, columns).data, 0, bytes);
}

void MatrixLoops::Read(Matrix from, int64_t rows, int64_t columns,
                       Matrix to) const {
  RunCopy(read_, from, from.stride, 1, rows, columns, to);
  Pad(to, rows, columns);
}

void MatrixLoops::Write(Matrix from, int64_t rows, int64_t columns,
                        Matrix to) const {
  RunCopy(write_, from, from.stride, 1, rows, columns, to);
}

void MatrixLoops::Transpose(Matrix from, int64_t rows, int64_t columns,
                            Matrix to) const {
  // No more distant rows at once than a cache set has ways.
  constexpr int64_t kStrip = 8;
  const int64_t length = columns;
  for (int64_t i = 0; i < rows; i += kStrip) {
    RunCopy(transpose_, from.At(i), 1, from.stride, length,
            std::min(kStrip, rows - i), to.At(0, i));
  }
  const int64_t count = rows;
  Pad(to, length, count);
}

void MatrixLoops::Clear(Matrix matrix, int64_t rows) const {
  std::memset(matrix.data, 0, rows * matrix.stride * size_);
}

bool MatrixLoops::IsZeroColumn(Matrix column, int64_t rows) const {
  for (int64_t i = 0; i < rows; ++i) {
    const std::byte* element = column.At(i).data;
    if (size_ == sizeof(float) ? *reinterpret_cast<const float*>(element) != 0
                               : *reinterpret_cast<const double*>(element) != 0)
      return false;
  }
  return true;
}

int64_t MatrixLoops::FindZero(Matrix row, int64_t columns) const {
  const auto find = [&](const auto* first) {
    return std::find(first, first + columns, 0) - first;
  };
  return size_ == sizeof(float)
             ? find(reinterpret_cast<const float*>(row.data))
             : find(reinterpret_cast<const double*>(row.data));
}

simd::PanelProduct MatrixLoops::AsPanels(const Product& product) const {
  return {.rows = product.rows,
          .depth = product.depth,
          .left = product.left.data,
          .left_stride = product.left.stride,
          .right = product.right.data,
          .right_stride = product.right.stride,
          .panel_stride = products_.width,
          .to = {product.to.data, product.to.stride,
                 AlignedUp(product.columns, lanes_)}};
}

void MatrixLoops::Multiply(const Product& product) const {
  products_.multiply(AsPanels(product));
}

void MatrixLoops::AddProduct(const Product& product) const {
  simd::PanelProduct panels = AsPanels(product);
  panels.to.addend = panels.to.data;
  products_.multiply(panels);
}

void MatrixLoops::MultiplyByRows(const Product& product) const {
  simd::PanelProduct panels = AsPanels(product);
  panels.to.columns = product.columns;
  products_.multiply_by_columns(panels);
}

}  // namespace sluice::cpu
