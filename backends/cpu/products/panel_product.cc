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
#include "sluice/backends/cpu/products/input_rows.h"
#include "sluice/backends/cpu/products/matrix_copy.h"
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
// Of a 16-bit result, whose sums are kept in f32 until they are complete.
constexpr int64_t kMostUnroundedColumns = 256;
// Of such a product, which holds f32 copies of its rows and weights too.
constexpr int64_t kMostWidenedDepth = 192;
// These pass over a panel once, so it need not fit any cache.
constexpr int64_t kFewRows = 6;
constexpr int64_t kMostDepthForFewRows = 4096;

// How a product reads its weights.
enum class Reading : uint8_t {
  kPacked,
  kCopies,
  kRows,     // As they lie, where a copy would cost more than it saves.
  kColumns,  // Likewise, as dot products.
};

Reading ReadingOf(const View& weights, int64_t rows) {
  constexpr int64_t kNearRows = 64;
  if (rows <= simd::kFewestRows && RowStride(weights) == 1)
    return Reading::kColumns;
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

class PanelKernel final : public ProductKernel {
 public:
  // With `windows`, the step is a convolution as AsMatMul gives it.
  PanelKernel(lowering::LibraryStep step, Panels weights, Reading reading,
              const std::optional<Windows>& windows, Address workspace,
              int threads)
      : ProductKernel(std::move(step), workspace),
        weights_(std::move(weights)),
        reading_(step_.packed ? Reading::kPacked : reading),
        input_(step_.input, windows),
        is_convolution_(windows.has_value()),
        bias_stride_(windows ? weights_.columns() : 0),
        rows_(RowsOf(step_.output)),
        sum_dtype_(lowering::RegisterType(step_.output.dtype)),
        sum_loops_(simd::ProductLoopsFor(sum_dtype_)),
        widens_weights_(step_.weights.dtype != sum_dtype_ &&
                        rows_ > simd::kFewestRows),
        slab_(EvenPart(weights_.depth(), MostDepth())),
        band_(std::min(weights_.count(), MostColumns() / weights_.width())),
        gathered_row_bytes_(Staggered(slab_ * size_)),
        copied_row_bytes_(Staggered(band_ * weights_.row_bytes())) {
    const bool is_narrow = step_.output.dtype != sum_dtype_;
    const int64_t matrices =
        ElementCount(step_.output.shape) / (rows_ * weights_.columns());
    int64_t most_rows =
        input_.gathers() || is_narrow ? kMostGatheredRows : kMostRows;
    // Each block of rows copies the weights again.
    if (reading_ == Reading::kCopies && !is_convolution_ && !is_narrow)
      most_rows *= 2;
    row_blocks_ = CeilDiv(rows_, most_rows);
    // Threads share the larger operand, and each reads all of the other.
    if (matrices < threads && rows_ >= weights_.columns()) {
      row_blocks_ = std::max(
          row_blocks_,
          std::min(CeilDiv(row_blocks_, threads) * threads, rows_ / kFewRows));
    }
    const int64_t block_rows = CeilDiv(rows_, row_blocks_);
    const bool copies = reading_ == Reading::kCopies ||
                        (reading_ == Reading::kRows &&
                         weights_.columns() % weights_.width() != 0);
    int64_t scratch_bytes = 0;
    const auto take = [&](int64_t bytes) {
      return std::exchange(scratch_bytes, scratch_bytes + Aligned(bytes));
    };
    take(input_.gathers() ? block_rows * gathered_row_bytes_ : 0);
    copied_at_ = take(copies ? slab_ * copied_row_bytes_ : 0);
    widened_at_ =
        take(widens_weights_ ? slab_ * band_ * weights_.width() * ByteSize(kF32)
                             : 0);
    if (is_narrow) {
      Rounding& r = rounding_.emplace(step_.output.dtype);
      r.input_row_bytes = Staggered(slab_ * ByteSize(kF32));
      r.sum_row_bytes = Staggered(
          std::min(weights_.columns(), kMostUnroundedColumns) * ByteSize(kF32));
      r.input_at = take(block_rows * r.input_row_bytes);
      r.bias_at = take(r.sum_row_bytes);
      r.sums_at = take(block_rows * r.sum_row_bytes);
    }
    const double element_ns =
        kCopyElementNs / 2 +
        kMultiplyAddByteNs *
            static_cast<double>(block_rows * ByteSize(sum_dtype_));
    Divide(
        matrices * row_blocks_, weights_.count(),
        element_ns * static_cast<double>(weights_.width() * weights_.depth()),
        scratch_bytes, threads);
  }

 private:
  // Some adjacent panels of one slab of one matrix.
  struct Band {
    int64_t matrix = 0;
    int64_t k = 0;
    int64_t first = 0;
    int64_t panels = 0;
  };

  // For an input and an output of 16 bits: their f32 forms in the scratch.
  struct Rounding {
    explicit Rounding(DType dtype) : widen(dtype, kF32), round(kF32, dtype) {}

    MatrixCast widen;
    MatrixCast round;
    int64_t input_at = 0;
    int64_t input_row_bytes = 0;
    int64_t bias_at = 0;
    int64_t sums_at = 0;
    int64_t sum_row_bytes = 0;
  };

  // Some rows of one matrix of the batch.
  struct RowRange {
    int64_t batch = 0;
    int64_t first = 0;
    int64_t count = 0;
  };

  // Whether the bands that are copied can be adjacent stretches of memory, as
  // in the product with a transposed table of embeddings.
  bool CopiesWholeColumns() const {
    return reading_ == Reading::kCopies && !is_convolution_ &&
           RowStride(weights_.view()) == 1 &&
           weights_.view().strides.back() == weights_.depth() &&
           weights_.depth() <= 2 * kMostDepth &&
           step_.input.dtype == sum_dtype_;
  }

  int64_t MostColumns() const {
    return CopiesWholeColumns() && slab_ > kMostDepth ? kMostColumns / 2
                                                      : kMostColumns;
  }

  int64_t MostDepth() const {
    if (widens_weights_ && step_.input.dtype != sum_dtype_)
      return kMostWidenedDepth;
    if (CopiesWholeColumns()) return weights_.depth();
    // Distant rows are read as this many streams, which the hardware follows.
    constexpr int64_t kMostStreams = 16;
    if (rows_ > kFewRows || widens_weights_ || reading_ == Reading::kCopies)
      return kMostDepth;
    if (reading_ != Reading::kRows) return kMostDepthForFewRows;
    return weights_.columns() > kMostColumns ? kMostStreams : kMostDepth;
  }

  void RunBlock(const Context& context, const Share& share) const override {
    const int64_t part = share.block % row_blocks_;
    const int64_t row = rows_ * part / row_blocks_;
    const RowRange rows = {share.block / row_blocks_, row,
                           rows_ * (part + 1) / row_blocks_ - row};
    const int64_t stride = RowStride(step_.output);
    const int64_t out = MatrixOffset(step_.output, rows.batch) + row * stride;
    const int64_t most =
        rounding_ ? kMostUnroundedColumns / weights_.width() : weights_.count();
    for (Share some = share; some.first_panel < share.end_panel;
         some.first_panel += most) {
      some.end_panel = std::min(some.first_panel + most, share.end_panel);
      const int64_t column = some.first_panel * weights_.width();
      simd::Destination to =
          OutputAt(context, out + column, rows.batch * bias_stride_ + column);
      to.stride = stride;
      to.columns =
          weights_.WidthOf(some.first_panel, some.end_panel - some.first_panel);
      if (rounding_) {
        MultiplyAndRound(context, rows, some, to);
      } else {
        Multiply(context, rows, some, to);
      }
    }
  }

  // The epilogue comes before the rounding, as a sum may fit only after it.
  void MultiplyAndRound(const Context& context, const RowRange& rows,
                        const Share& share, const simd::Destination& to) const {
    const Rounding& r = *rounding_;
    simd::Destination sums = to;
    sums.data = share.scratch + r.sums_at;
    sums.stride = r.sum_row_bytes / ByteSize(kF32);
    if (to.bias != nullptr) {
      r.widen(to.bias, 0, 1, to.columns, share.scratch + r.bias_at, 0);
      sums.bias = share.scratch + r.bias_at;
    }
    if (to.addend != nullptr) {
      r.widen(to.addend, to.stride * size_, rows.count, to.columns, sums.data,
              r.sum_row_bytes);
      sums.addend = sums.data;
    }
    Multiply(context, rows, share, sums);
    r.round(sums.data, r.sum_row_bytes, rows.count, to.columns, to.data,
            to.stride * size_);
  }

  // `to` starts at the share's first panel.
  void Multiply(const Context& context, const RowRange& rows,
                const Share& share, const simd::Destination& to) const {
    const std::byte* input = context.At(step_.input.address) +
                             size_ * MatrixOffset(step_.input, rows.batch);
    const std::byte* weights = context.At(step_.weights.address);
    const int64_t matrix = weights_.MatrixOf(rows.batch);
    const simd::ProductLoops& loops =
        widens_weights_ ? sum_loops_ : weights_.loops();
    const auto multiply = reading_ == Reading::kColumns
                              ? loops.multiply_by_columns
                              : loops.multiply;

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

    simd::PanelProduct p = {.rows = rows.count};
    for (int64_t k = 0; k < weights_.depth(); k += slab_) {
      p.depth = std::min(slab_, weights_.depth() - k);
      FindRows(input, rows.first, k, share.scratch, p);
      for (int64_t i = 0; i < bands; ++i) {
        const Band band = band_at(k, i);
        p.to = PartOf(to,
                      (band.first - share.first_panel) * weights_.width() *
                          ByteSize(sum_dtype_),
                      /*is_first=*/k == 0,
                      /*is_last=*/k + p.depth == weights_.depth());
        p.to.columns = weights_.WidthOf(band.first, band.panels);
        FindPanels(weights, band, share.scratch + copied_at_, p);
        if (widens_weights_) Widen(share.scratch + widened_at_, p);
        p.upcoming = Ahead(
            weights, i + 1 < bands ? band_at(k, i + 1) : band_at(k + slab_, 0));
        multiply(p);
      }
    }
  }

  void FindRows(const std::byte* input, int64_t row, int64_t k,
                std::byte* scratch, simd::PanelProduct& p) const {
    RowBlock block = input_.Find(input, row, p.rows, k, p.depth, scratch,
                                 gathered_row_bytes_);
    if (rounding_) {
      std::byte* wide = scratch + rounding_->input_at;
      rounding_->widen(block.data, block.row_bytes, p.rows, p.depth, wide,
                       rounding_->input_row_bytes);
      block = {wide, rounding_->input_row_bytes};
    }
    p.left = block.data;
    p.left_stride = block.row_bytes / ByteSize(sum_dtype_);
  }

  void Widen(std::byte* scratch, simd::PanelProduct& p) const {
    weights_.loops().widen(p, reinterpret_cast<float*>(scratch));
    p.right = scratch;
    p.right_stride = weights_.width();
    p.panel_stride = weights_.width() * p.depth;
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
      p.right_stride = copied_row_bytes_ / weights_.element_bytes();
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
    const int64_t size = weights_.element_bytes();
    const int64_t down = RowStride(weights_.view()) * size;
    const int64_t across = weights_.view().strides.back() * size;
    if (across == size) {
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
  InputRows input_;
  bool is_convolution_;
  int64_t bias_stride_;  // From one matrix of the batch to the next.
  int64_t rows_;
  DType sum_dtype_;
  simd::ProductLoops sum_loops_;
  bool widens_weights_;
  // The depth and the panels that are multiplied at a time.
  int64_t slab_;
  int64_t band_;
  int64_t gathered_row_bytes_;
  int64_t copied_row_bytes_;
  int64_t row_blocks_ = 0;
  // In the scratch, which starts with the gathered rows.
  int64_t copied_at_ = 0;
  int64_t widened_at_ = 0;
  std::optional<Rounding> rounding_;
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
