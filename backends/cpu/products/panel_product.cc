#include "sluice/backends/cpu/products/panel_product.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cpu/fused/tiling.h"
#include "sluice/backends/cpu/loops/product_loops.h"
#include "sluice/backends/cpu/loops/scalar_loops.h"
#include "sluice/backends/cpu/loops/vector_loops.h"
#include "sluice/backends/cpu/products/products.h"
#include "sluice/backends/cpu/workers.h"

namespace sluice::cpu {
namespace {

using lowering::Address;
using lowering::MatMulStep;
using lowering::View;

// A panel fits the first-level cache, and a block of input rows the second.
constexpr int64_t kMostDepth = 384;
constexpr int64_t kMostRows = 144;
constexpr double kMultiplyAddByteNs = 0.006;
constexpr double kCopyElementNs = 0.2;

// A size of at most `most` that cuts `count` into nearly equal parts.
int64_t EvenPart(int64_t count, int64_t most) {
  return CeilDiv(count, CeilDiv(count, most));
}

// In elements, to one matrix of a view, numbered over the batch of `shape`.
int64_t MatrixOffset(const Shape& shape, const lowering::Strides& strides,
                     int64_t matrix) {
  int64_t offset = 0;
  for (int axis = static_cast<int>(shape.size()) - 3; axis >= 0; --axis) {
    offset += matrix % shape[axis] * strides[axis];
    matrix /= shape[axis];
  }
  return offset;
}

int64_t RowStride(const View& view) { return view.strides[view.rank() - 2]; }

// How the weights are cut into panels. Packed, each matrix holds its slabs of
// rows in turn, and each slab its panels.
struct Panels {
  explicit Panels(const View& weights)
      : size(ByteSize(weights.dtype)),
        loop(simd::ProductLoop(weights.dtype)),
        depth(weights.shape[weights.rank() - 2]),
        columns(weights.shape.back()),
        slab_depth(EvenPart(depth, kMostDepth)),
        count(CeilDiv(columns, loop.width)),
        stored_shape(WithoutBroadcast(weights).shape) {
    const int64_t stride = weights.strides.back();
    copy = {stride == 1 ? simd::CopyLoop(size) : simd::TransposeLoop(size),
            Size::kRows,
            Size::kColumns,
            {0, 0, row_bytes(), size},
            {{{1, 0, RowStride(weights) * size, stride * size}}}};
    if (copy.loop == nullptr) copy.loop = scalar::CopyLoop(size);
  }

  int64_t row_bytes() const { return loop.width * size; }
  int64_t matrix_bytes() const { return depth * count * row_bytes(); }
  int64_t stored_matrices() const {
    return ElementCount(stored_shape) / (depth * columns);
  }
  int64_t DepthAt(int64_t k) const { return std::min(slab_depth, depth - k); }
  int64_t WidthOf(int64_t panel) const {
    return std::min(loop.width, columns - panel * loop.width);
  }

  // Of a panel of the slab that starts at row `k`, in bytes from its matrix.
  int64_t PackedOffset(int64_t k, int64_t panel) const {
    return (k * count + panel * DepthAt(k)) * row_bytes();
  }
  int64_t PlainOffset(int64_t k, int64_t panel) const {
    return k * copy.in[0].row_stride +
           panel * loop.width * copy.in[0].column_stride;
  }

  void Pack(const std::byte* matrix, int64_t k, int64_t panel,
            std::byte* to) const {
    // Stray bytes could be subnormals, which are slow to multiply.
    if (WidthOf(panel) < loop.width)
      std::memset(to, 0, DepthAt(k) * row_bytes());
    int64_t slots[] = {
        reinterpret_cast<intptr_t>(to),
        reinterpret_cast<intptr_t>(matrix + PlainOffset(k, panel))};
    copy.loop(copy, {slots, {1, DepthAt(k), WidthOf(panel)}});
  }

  int64_t size;  // Of an element.
  simd::PanelLoop loop;
  int64_t depth;
  int64_t columns;
  int64_t slab_depth;
  int64_t count;  // In a slab.
  Shape stored_shape;
  Call copy;  // From slot 1 to slot 0.
};

class PanelPackKernel final : public Kernel {
 public:
  PanelPackKernel(const View& weights, Address destination, int threads)
      : weights_(weights), panels_(weights), destination_(destination) {
    cost_ = Cost::Divisible(kCopyElementNs * static_cast<double>(ElementCount(
                                                 panels_.stored_shape)),
                            threads);
  }

  void Run(Context& context) const override {
    const auto pack = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t matrix = i / panels_.count;
        const int64_t panel = i % panels_.count;
        const std::byte* from =
            context.At(weights_.address) +
            panels_.size *
                MatrixOffset(panels_.stored_shape, weights_.strides, matrix);
        std::byte* to =
            context.At(destination_) + matrix * panels_.matrix_bytes();
        for (int64_t k = 0; k < panels_.depth; k += panels_.slab_depth) {
          panels_.Pack(from, k, panel, to + panels_.PackedOffset(k, panel));
        }
      }
    };
    ParallelFor(panels_.stored_matrices() * panels_.count, cost_.threads, pack);
  }

 private:
  View weights_;
  Panels panels_;
  Address destination_;
};

class PanelKernel final : public Kernel {
 public:
  PanelKernel(const MatMulStep& step, int threads)
      : step_(step),
        panels_(step.weights),
        rows_(step.output.shape[step.output.rank() - 2]),
        block_rows_(EvenPart(rows_, kMostRows)),
        row_blocks_(CeilDiv(rows_, block_rows_)),
        pieces_(ElementCount(step.output.shape) / (rows_ * panels_.columns) *
                row_blocks_ * panels_.count),
        // Rows that are close, or are used once, are not worth a copy.
        reads_in_place_(step.weights.strides.back() == 1 &&
                        (rows_ <= 6 || RowStride(step.weights) <= 64)),
        matrix_strides_(step.weights.strides) {
    int64_t stride = panels_.matrix_bytes() / panels_.size;
    for (int axis = step.weights.rank() - 3; step.packed && axis >= 0; --axis) {
      if (matrix_strides_[axis] != 0) matrix_strides_[axis] = stride;
      stride *= panels_.stored_shape[axis];
    }
    const double element_ns =
        kCopyElementNs +
        kMultiplyAddByteNs * static_cast<double>(block_rows_ * panels_.size);
    cost_ = Cost::Divisible(
        element_ns * static_cast<double>(pieces_) *
            static_cast<double>(panels_.loop.width * panels_.depth),
        std::min<int64_t>(threads, pieces_));
  }

  // A piece is one panel's columns of one block of rows of one matrix.
  void Run(Context& context) const override {
    ParallelFor(pieces_, cost_.threads, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t first = begin % panels_.count;
        const int64_t last = std::min(panels_.count, first + end - begin);
        RunBlock(context, begin / panels_.count, first, last);
        begin += last - first;
      }
    });
  }

 private:
  void RunBlock(const Context& context, int64_t block, int64_t first_panel,
                int64_t last_panel) const {
    const int64_t size = panels_.size;
    const int64_t matrix = block / row_blocks_;
    const int64_t row = block % row_blocks_ * block_rows_;
    const Shape& shape = step_.output.shape;
    const std::byte* input =
        context.At(step_.input.address) +
        size * (MatrixOffset(shape, step_.input.strides, matrix) +
                row * RowStride(step_.input));
    const std::byte* weights =
        context.At(step_.weights.address) +
        size * MatrixOffset(shape, matrix_strides_, matrix);
    const int64_t out_offset = size * (matrix * rows_ + row) * panels_.columns;
    const lowering::Epilogue& epilogue = step_.epilogue;
    simd::PanelProduct product = {
        .rows = std::min(block_rows_, rows_ - row),
        .left_row_stride = RowStride(step_.input),
        .left_depth_stride = step_.input.strides.back(),
        .out_stride = panels_.columns};
    alignas(64) std::byte spare[kMostDepth * simd::kMostPanelRowBytes];

    for (int64_t k = 0; k < panels_.depth; k += panels_.slab_depth) {
      product.depth = panels_.DepthAt(k);
      product.left = input + k * product.left_depth_stride * size;
      product.relu = epilogue.relu && k + product.depth == panels_.depth;
      for (int64_t panel = first_panel; panel < last_panel; ++panel) {
        const int64_t column_offset = panel * panels_.row_bytes();
        const int64_t at = out_offset + column_offset;
        product.columns = panels_.WidthOf(panel);
        product.out = context.At(step_.output.address) + at;
        product.addend = k > 0 ? product.out : nullptr;
        product.bias = nullptr;
        if (k == 0 && epilogue.residual) {
          product.addend = context.At(*epilogue.residual) + at;
        }
        if (k == 0 && epilogue.bias) {
          product.bias = context.At(*epilogue.bias) + column_offset;
        }
        FindPanel(weights, k, panel, spare, product);
        panels_.loop.multiply(product);
      }
    }
  }

  void FindPanel(const std::byte* weights, int64_t k, int64_t panel,
                 std::byte* spare, simd::PanelProduct& product) const {
    product.right_stride = panels_.loop.width;
    if (step_.packed) {
      const int64_t begin = panels_.PackedOffset(k, panel);
      const int64_t end = panels_.PackedOffset(k, panel + 1);
      product.right = weights + begin;
      product.upcoming = weights + end;
      product.upcoming_bytes =
          std::min(end - begin, panels_.matrix_bytes() - end);
    } else if (reads_in_place_ && product.columns == panels_.loop.width) {
      product.right = weights + panels_.PlainOffset(k, panel);
      product.right_stride = RowStride(step_.weights);
    } else {
      panels_.Pack(weights, k, panel, spare);
      product.right = spare;
    }
  }

  MatMulStep step_;
  Panels panels_;
  int64_t rows_;
  int64_t block_rows_;
  int64_t row_blocks_;
  int64_t pieces_;
  bool reads_in_place_;
  lowering::Strides matrix_strides_;  // Of the weights, packed or not.
};

}  // namespace

lowering::Needs PanelProductNeeds(const MatMulStep& step) {
  const Panels panels(step.weights);
  // Packing pads the columns, which must not multiply the bytes.
  if (!step.stable_weights || panels.columns < 2 * panels.loop.width) return {};
  return {.packed_bytes = panels.stored_matrices() * panels.matrix_bytes(),
          .packed_layout = absl::StrCat("panels of ", panels.loop.width)};
}

KernelPtr CompilePanelPack(const MatMulStep& consumer, Address destination,
                           int threads) {
  return std::make_unique<PanelPackKernel>(consumer.weights, destination,
                                           threads);
}

KernelPtr CompilePanelProduct(const MatMulStep& step, int threads) {
  return std::make_unique<PanelKernel>(step, threads);
}

}  // namespace sluice::cpu
