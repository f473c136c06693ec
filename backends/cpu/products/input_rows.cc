#include "sluice/backends/cpu/products/input_rows.h"

#include <cstddef>
#include <cstdint>
#include <optional>

namespace sluice::cpu {

lowering::LibraryStep AsMatMul(const lowering::ConvStep& step,
                               const Windows& windows, const Panels& weights) {
  const auto as_rows = [&](lowering::View view, int64_t columns) {
    const int64_t channels = view.shape[1];
    view.shape = {step.groups, windows.pixels(), columns};
    view.strides = {channels / step.groups, channels, 1};
    return view;
  };
  lowering::LibraryStep product = step;
  product.input = as_rows(step.input, weights.depth());
  product.output = as_rows(step.output, weights.columns());
  return product;
}

InputRows::InputRows(const lowering::View& input,
                     const std::optional<Windows>& windows)
    : windows_(windows && !windows->IsPointwise() ? windows : std::nullopt),
      row_bytes_(RowStride(input) * ByteSize(input.dtype)),
      column_bytes_(input.strides.back() * ByteSize(input.dtype)),
      gathers_(windows_ ||
               (input.strides.back() != 1 && input.shape.back() > 1)),
      copy_(input) {}

RowBlock InputRows::Find(const std::byte* input, int64_t row, int64_t rows,
                         int64_t k, int64_t depth, std::byte* scratch,
                         int64_t scratch_row_bytes) const {
  if (windows_) {
    windows_->Gather(input, row, rows, k, depth, scratch, scratch_row_bytes);
    return {scratch, scratch_row_bytes};
  }
  input += row * row_bytes_ + k * column_bytes_;
  if (!gathers_) return {input, row_bytes_};
  copy_(input, rows, depth, scratch, scratch_row_bytes);
  return {scratch, scratch_row_bytes};
}

}  // namespace sluice::cpu
