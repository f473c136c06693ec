#include "sluice/backends/cpu/products/panels.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cpu/products/product_kernel.h"
#include "sluice/backends/cpu/products/windows.h"

namespace sluice::cpu {
namespace {

using lowering::View;

// [groups, window..., inputs, outputs], or if the groups are narrow, one such
// matrix with the outputs of them all.
View AsMatrices(const lowering::ConvStep& step) {
  const View& weights = step.weights;
  const int64_t groups = IsDepthwise(step) ? 1 : step.groups;
  const int64_t outputs = weights.shape[0] / groups;
  View view = {
      weights.address, weights.dtype, {groups}, {outputs * weights.strides[0]}};
  const auto append = [&](int64_t extent, int64_t stride) {
    view.shape.push_back(extent);
    view.strides.push_back(stride);
  };
  for (int axis = 2; axis < weights.rank(); ++axis) {
    append(weights.shape[axis], weights.strides[axis]);
  }
  if (weights.shape[1] > 1) append(weights.shape[1], weights.strides[1]);
  append(outputs, weights.strides[0]);
  return view;
}

class PackKernel final : public Kernel {
 public:
  PackKernel(Panels panels, lowering::Address destination, int threads)
      : panels_(std::move(panels)), destination_(destination) {
    cost_ = Cost::Divisible(
        kCopyElementNs * static_cast<double>(panels_.packed_bytes()) / 4,
        threads);
  }

  void Run(Context& context) const override {
    // Slabs of rows keep a walk across the panels within the cache.
    constexpr int64_t kSlab = 64;
    const int64_t count = panels_.count();
    const int64_t depth = panels_.depth();
    const bool by_rows = panels_.view().strides.back() == 1;
    const int64_t slab = by_rows ? kSlab : depth;
    const std::byte* from = context.At(panels_.view().address);
    const auto pack = [&](int64_t begin, int64_t end) {
      for (int64_t k = 0; k < depth; k += slab) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t at = panels_.PackedOffset(i / count, i % count, k);
          panels_.Copy(from, i / count, i % count, 1, k,
                       std::min(slab, depth - k), context.At(destination_) + at,
                       panels_.row_bytes());
        }
      }
    };
    ParallelFor(panels_.packed_bytes() / panels_.PackedOffset(0, 1, 0),
                cost_.threads, pack);
  }

 private:
  Panels panels_;
  lowering::Address destination_;
};

}  // namespace

int64_t OffsetAlong(const Shape& shape, const lowering::Strides& strides,
                    int begin, int end, int64_t index) {
  int64_t offset = 0;
  for (int axis = end - 1; axis > begin; --axis) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return begin < end ? offset + index * strides[begin] : 0;
}

Panels::Panels(const lowering::MatMulStep& step)
    : Panels(step.weights, step.weights.rank() - 2) {}

Panels::Panels(const lowering::ConvStep& step) : Panels(AsMatrices(step), 1) {}

Panels::Panels(View view, int batch_rank)
    : view_(std::move(view)),
      batch_rank_(batch_rank),
      stored_shape_(view_.shape),
      matrix_strides_(batch_rank),
      size_(ByteSize(view_.dtype)),
      loops_(simd::ProductLoopsFor(view_.dtype)),
      count_(CeilDiv(columns(), width())),
      copy_(view_) {
  for (int axis = batch_rank; axis < view_.rank() - 1; ++axis) {
    depth_ *= view_.shape[axis];
  }
  for (int axis = batch_rank - 1; axis >= 0; --axis) {
    const bool repeats = view_.strides[axis] == 0;
    if (repeats) stored_shape_[axis] = 1;
    matrix_strides_[axis] = repeats ? 0 : matrices_;
    matrices_ *= stored_shape_[axis];
  }
}

std::string Panels::layout() const {
  std::string text =
      absl::StrCat("panels of ", width(), " in ",
                   ShapeToString({matrices_, depth_, columns()}), " from");
  for (int axis = 0; axis < view_.rank(); ++axis) {
    if (axis < batch_rank_ && stored_shape_[axis] == 1) continue;
    absl::StrAppend(&text, " ", view_.shape[axis], "x", view_.strides[axis]);
  }
  return text;
}

int64_t Panels::MatrixOf(int64_t batch_index) const {
  return OffsetAlong(view_.shape, matrix_strides_, 0, batch_rank_, batch_index);
}

int64_t Panels::PlainOffset(int64_t matrix, int64_t panel, int64_t k) const {
  const lowering::Strides& strides = view_.strides;
  return size_ *
         (OffsetAlong(stored_shape_, strides, 0, batch_rank_, matrix) +
          OffsetAlong(view_.shape, strides, batch_rank_, view_.rank() - 1, k) +
          panel * width() * strides.back());
}

void Panels::Copy(const std::byte* weights, int64_t matrix, int64_t first_panel,
                  int64_t panels, int64_t k, int64_t rows, std::byte* to,
                  int64_t to_row_bytes) const {
  const int64_t columns = WidthOf(first_panel, panels);
  // Stray bytes could be subnormals, which are slow to multiply.
  if (columns < panels * width()) std::memset(to, 0, rows * to_row_bytes);
  const int64_t innermost = view_.shape[view_.rank() - 2];
  for (const int64_t end = k + rows; k < end;) {
    const int64_t run = std::min(innermost - k % innermost, end - k);
    copy_(weights + PlainOffset(matrix, first_panel, k), run, columns, to,
          to_row_bytes);
    k += run;
    to += run * to_row_bytes;
  }
}

KernelPtr Panels::CompilePack(lowering::Address destination,
                              int threads) const {
  return std::make_unique<PackKernel>(*this, destination, threads);
}

}  // namespace sluice::cpu
