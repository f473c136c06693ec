#include "sluice/backends/cpu/products/matrix_copy.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "sluice/backends/cpu/loops/scalar_loops.h"
#include "sluice/backends/cpu/loops/vector_loops.h"

namespace sluice::cpu {

MatrixCopy::MatrixCopy(const lowering::View& from) {
  const int64_t size = ByteSize(from.dtype);
  const int64_t stride = from.strides.back();
  call_ = {stride == 1 ? simd::CopyLoop(size) : simd::TransposeLoop(size),
           Size::kRows,
           Size::kColumns,
           {0, 0, 0, size},
           {{{1, 0, from.strides[from.rank() - 2] * size, stride * size}}}};
  if (call_.loop == nullptr) call_.loop = scalar::CopyLoop(size);
}

void MatrixCopy::operator()(const std::byte* from, int64_t rows,
                            int64_t columns, std::byte* to,
                            int64_t to_row_bytes) const {
  Call call = call_;
  call.out.row_stride = to_row_bytes;
  // No more distant columns at once than a cache set has ways.
  constexpr int64_t kFewColumns = 8;
  const int64_t stride = call_.in[0].column_stride;
  const int64_t size = call_.out.column_stride;
  const int64_t strip = stride == size ? columns : kFewColumns;
  for (int64_t j = 0; j < columns; j += strip) {
    int64_t slots[] = {reinterpret_cast<intptr_t>(to + j * size),
                       reinterpret_cast<intptr_t>(from + j * stride)};
    call.loop(call, {slots, {1, rows, std::min(strip, columns - j)}});
  }
}

MatrixCast::MatrixCast(DType from, DType to) {
  call_ = {from == to ? simd::CopyLoop(ByteSize(to)) : simd::CastLoop(from, to),
           Size::kRows,
           Size::kColumns,
           {0, 0, 0, ByteSize(to)},
           {{{1, 0, 0, ByteSize(from)}}}};
  if (call_.loop == nullptr) call_.loop = scalar::CastLoop(from, to);
}

void MatrixCast::operator()(const std::byte* from, int64_t from_row_bytes,
                            int64_t rows, int64_t columns, std::byte* to,
                            int64_t to_row_bytes) const {
  Call call = call_;
  call.in[0].row_stride = from_row_bytes;
  call.out.row_stride = to_row_bytes;
  int64_t slots[] = {reinterpret_cast<intptr_t>(to),
                     reinterpret_cast<intptr_t>(from)};
  call.loop(call, {slots, {1, rows, columns}});
}

}  // namespace sluice::cpu
