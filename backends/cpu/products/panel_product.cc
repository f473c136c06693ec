#include "sluice/backends/cpu/products/panel_product.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <utility>

#include "sluice/backends/cpu/loops/product_loops.h"
#include "sluice/backends/cpu/products/panels.h"
#include "sluice/backends/cpu/products/windows.h"

namespace sluice::cpu {
namespace {

using lowering::Address;
using lowering::ConvStep;
using lowering::MatMulStep;
using lowering::View;

// Two bands of weights fit the second-level cache beside a block of rows.
constexpr int64_t kMostDepth = 384;
constexpr int64_t kMostColumns = 128;
constexpr int64_t kMostRows = 264;
constexpr int64_t kMostGatheredRows = 144;
// These pass over a panel once, so it need not fit any cache.
constexpr int64_t kFewRows = 6;
constexpr int64_t kMostDepthForFewRows = 4096;

int64_t RowsOf(const View& view) { return view.shape[view.rank() - 2]; }
int64_t RowStride(const View& view) { return view.strides[view.rank() - 2]; }

// How a product reads its weights.
enum class Reading : uint8_t {
  kPacked,
  kCopies,
  kRows,     // As they lie, where a copy would cost more than it saves.
  kColumns,  // Likewise, as dot products.
};

Reading ReadingOf(const View& weights, int64_t rows) {
  constexpr int64_t kNearRows = 64;
  if (rows <= kFewRows / 2 && RowStride(weights) == 1) return Reading::kColumns;
  // A copy pays only if many rows use it, or if the stride crowds cache sets.
  const auto stride = static_cast<uint64_t>(std::abs(RowStride(weights)));
  const bool is_near =
      stride <= kNearRows || (rows <= 2 * kNearRows && stride <= kMostDepth &&
                              !std::has_single_bit(stride));
  const bool in_place =
      weights.strides.back() == 1 && (rows <= kFewRows || is_near);
  return in_place ? Reading::kRows : Reading::kCopies;
}

// Packing pads the columns, which must not multiply the bytes.
bool PadsLittle(const Panels& panels) {
  return 2 * panels.count() * panels.width() <= 3 * panels.columns();
}

// The groups are a batch, and each pixel is a row.
lowering::LibraryStep AsMatMul(const ConvStep& step, const Windows& windows,
                               const Panels& weights) {
  const auto as_rows = [&](View view, int64_t columns) {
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

class PanelKernel final : public ProductKernel {
 public:
  // With `windows`, the step is a convolution as AsMatMul gives it.
  PanelKernel(lowering::LibraryStep step, Panels weights, Reading reading,
              const std::optional<Windows>& windows, Address workspace,
              int threads)
      : ProductKernel(std::move(step), workspace),
        weights_(std::move(weights)),
        reading_(step_.packed ? Reading::kPacked : reading),
        windows_(windows && !windows->IsPointwise() ? windows : std::nullopt),
        bias_stride_(windows ? weights_.columns() : 0),
        rows_(RowsOf(step_.output)),
        slab_(EvenPart(weights_.depth(), MostDepth())),
        band_(std::min(weights_.count(), MostColumns() / weights_.width())),
        gathers_(windows_ || (step_.input.strides.back() != 1 && slab_ > 1)),
        gathered_row_bytes_(Staggered(slab_ * size_)),
        copied_row_bytes_(Staggered(band_ * weights_.row_bytes())),
        copy_input_(step_.input) {
    const int64_t matrices =
        ElementCount(step_.output.shape) / (rows_ * weights_.columns());
    row_blocks_ = CeilDiv(rows_, gathers_ ? kMostGatheredRows : kMostRows);
    // Threads share the larger operand, and each reads all of the other.
    if (matrices < threads && rows_ >= weights_.columns()) {
      row_blocks_ = std::max(
          row_blocks_,
          std::min(CeilDiv(row_blocks_, threads) * threads, rows_ / kFewRows));
    }
    const int64_t block_rows = CeilDiv(rows_, row_blocks_);
    gathered_bytes_ = gathers_ ? block_rows * gathered_row_bytes_ : 0;
    const bool copies = reading_ == Reading::kCopies ||
                        (reading_ == Reading::kRows &&
                         weights_.columns() % weights_.width() != 0);
    const double element_ns =
        kCopyElementNs / 2 +
        kMultiplyAddByteNs * static_cast<double>(block_rows * size_);
    Divide(
        matrices * row_blocks_, weights_.count(),
        element_ns * static_cast<double>(weights_.width() * weights_.depth()),
        gathered_bytes_ + (copies ? slab_ * copied_row_bytes_ : 0), threads);
  }

 private:
  // Some adjacent panels of one slab of one matrix.
  struct Band {
    int64_t matrix = 0;
    int64_t k = 0;
    int64_t first = 0;
    int64_t panels = 0;
  };

  // Whether the bands that are copied can be adjacent stretches of memory, as
  // in the product with a transposed table of embeddings.
  bool CopiesWholeColumns() const {
    return reading_ == Reading::kCopies && !windows_ &&
           RowStride(weights_.view()) == 1 &&
           weights_.view().strides.back() == weights_.depth() &&
           weights_.depth() <= 2 * kMostDepth;
  }

  int64_t MostColumns() const {
    return CopiesWholeColumns() && slab_ > kMostDepth ? kMostColumns / 2
                                                      : kMostColumns;
  }

  int64_t MostDepth() const {
    if (CopiesWholeColumns()) return weights_.depth();
    // Distant rows are read as this many streams, which the hardware follows.
    constexpr int64_t kMostStreams = 16;
    if (rows_ > kFewRows || reading_ == Reading::kCopies) return kMostDepth;
    if (reading_ != Reading::kRows) return kMostDepthForFewRows;
    return weights_.columns() > kMostColumns ? kMostStreams : kMostDepth;
  }

  void RunBlock(const Context& context, const Share& share) const override {
    const int64_t batch = share.block / row_blocks_;
    const int64_t part = share.block % row_blocks_;
    const int64_t row = rows_ * part / row_blocks_;
    const auto matrix_offset = [&](const View& view) {
      return OffsetAlong(view.shape, view.strides, 0, view.rank() - 2, batch);
    };
    const std::byte* input =
        context.At(step_.input.address) + size_ * matrix_offset(step_.input);
    const std::byte* weights = context.At(step_.weights.address);
    const int64_t matrix = weights_.MatrixOf(batch);
    const int64_t out_stride = RowStride(step_.output);
    const int64_t out = matrix_offset(step_.output) + row * out_stride;
    const auto multiply = reading_ == Reading::kColumns
                              ? weights_.loops().multiply_by_columns
                              : weights_.loops().multiply;

    // A loop that applies one matrix to a few rows again and again finds the
    // end of it still in the cache, if every other pass starts from there.
    thread_local bool backwards = false;
    backwards = !backwards && rows_ <= kFewRows;
    const int64_t bands = CeilDiv(share.end_panel - share.first_panel, band_);
    const auto band_at = [&](int64_t k, int64_t i) -> Band {
      const int64_t first =
          share.first_panel + band_ * (backwards ? bands - 1 - i : i);
      return {matrix, k, first, std::min(band_, share.end_panel - first)};
    };

    simd::PanelProduct p = {.rows = rows_ * (part + 1) / row_blocks_ - row};
    for (int64_t k = 0; k < weights_.depth(); k += slab_) {
      p.depth = std::min(slab_, weights_.depth() - k);
      FindRows(input, row, k, share.scratch, p);
      for (int64_t i = 0; i < bands; ++i) {
        const Band band = band_at(k, i);
        const int64_t column = band.first * weights_.width();
        p.to = OutputAt(context, out + column, batch * bias_stride_ + column);
        p.to.stride = out_stride;
        p.to.columns = weights_.WidthOf(band.first, band.panels);
        if (k > 0) {
          p.to.bias = nullptr;
          p.to.addend = p.to.data;
        }
        if (k + p.depth < weights_.depth()) p.to.relu = p.to.clamps = false;
        FindPanels(weights, band, share.scratch + gathered_bytes_, p);
        p.upcoming = Ahead(
            weights, i + 1 < bands ? band_at(k, i + 1) : band_at(k + slab_, 0));
        multiply(p);
      }
    }
  }

  void FindRows(const std::byte* input, int64_t row, int64_t k,
                std::byte* scratch, simd::PanelProduct& p) const {
    p.left = scratch;
    p.left_stride = gathered_row_bytes_ / size_;
    if (windows_) {
      windows_->Gather(input, row, p.rows, k, p.depth, scratch,
                       gathered_row_bytes_);
      return;
    }
    const int64_t stride = RowStride(step_.input);
    input += size_ * (row * stride + k * step_.input.strides.back());
    if (gathers_) {
      copy_input_(input, p.rows, p.depth, scratch, gathered_row_bytes_);
    } else {
      p.left = input;
      p.left_stride = stride;
    }
  }

  void FindPanels(const std::byte* weights, const Band& band,
                  std::byte* scratch, simd::PanelProduct& p) const {
    const auto [matrix, k, first, panels] = band;
    p.panel_stride = weights_.width();
    if (reading_ == Reading::kPacked) {
      p.right = weights + weights_.PackedOffset(matrix, first, k);
      p.right_stride = weights_.width();
      p.panel_stride *= weights_.depth();
    } else if (reading_ == Reading::kColumns) {
      p.right = weights + weights_.PlainOffset(matrix, first, k);
      p.right_stride = weights_.view().strides.back();
    } else if (reading_ == Reading::kRows &&
               p.to.columns == panels * weights_.width()) {
      p.right = weights + weights_.PlainOffset(matrix, first, k);
      p.right_stride = RowStride(weights_.view());
    } else {
      weights_.Copy(weights, matrix, first, panels, k, p.depth, scratch,
                    copied_row_bytes_);
      p.right = scratch;
      p.right_stride = copied_row_bytes_ / size_;
    }
  }

  // What to fetch for the band that is multiplied next.
  simd::Upcoming Ahead(const std::byte* weights, const Band& band) const {
    constexpr int64_t kTurn = simd::Upcoming::kDepthPerStep;
    const int64_t depth = std::min(slab_, weights_.depth() - band.k);
    if (depth <= 0 || rows_ <= kFewRows) return {};
    const int64_t row_bytes = weights_.row_bytes();
    if (reading_ == Reading::kPacked) {
      return {weights + weights_.PackedOffset(band.matrix, band.first, band.k),
              kTurn * row_bytes / kAlignment, kAlignment,
              depth / kTurn * kAlignment, weights_.PackedOffset(0, 1, 0)};
    }
    weights += weights_.PlainOffset(band.matrix, band.first, band.k);
    const int64_t down = RowStride(weights_.view()) * size_;
    const int64_t across = weights_.view().strides.back() * size_;
    if (across == size_) {
      return {weights, kTurn, down, depth / kTurn * down, row_bytes};
    }
    if (CopiesWholeColumns()) {
      return {weights, kTurn * row_bytes / kAlignment, kAlignment,
              depth / kTurn * kAlignment, weights_.width() * across};
    }
    // Each tile walks down one column.
    return {weights, weights_.width(), kTurn * down, across,
            weights_.width() * across};
  }

  Panels weights_;
  Reading reading_;
  std::optional<Windows> windows_;
  int64_t bias_stride_;  // From one matrix of the batch to the next.
  int64_t rows_;
  // The depth and the panels that are multiplied at a time.
  int64_t slab_;
  int64_t band_;
  bool gathers_;
  int64_t gathered_row_bytes_;
  int64_t copied_row_bytes_;
  MatrixCopy copy_input_;
  int64_t row_blocks_ = 0;
  int64_t gathered_bytes_ = 0;
};

}  // namespace

// Whether stable weights are packed does not depend on the input's size, so
// that sessions of all sizes share one copy.
bool PanelProductPacks(const MatMulStep& step) {
  return step.stable_weights && PadsLittle(Panels(step));
}

bool PanelProductPacks(const ConvStep& step) {
  // The taps make a panel slow to copy, which many blocks should not repeat.
  return step.stable_weights || Windows(step).pixels() > kMostGatheredRows;
}

ProductKernelPtr CompilePanelProduct(const MatMulStep& step, Address workspace,
                                     int threads) {
  return std::make_unique<PanelKernel>(
      step, Panels(step), ReadingOf(step.weights, RowsOf(step.output)),
      std::nullopt, workspace, threads);
}

ProductKernelPtr CompilePanelProduct(const ConvStep& step, Address workspace,
                                     int threads) {
  const Windows windows(step);
  const Panels weights(step);
  return std::make_unique<PanelKernel>(AsMatMul(step, windows, weights),
                                       weights, Reading::kCopies, windows,
                                       workspace, threads);
}

}  // namespace sluice::cpu
