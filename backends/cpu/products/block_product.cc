#include "sluice/backends/cpu/products/block_product.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/backends/cpu/loops/block_loops.h"
#include "sluice/backends/cpu/loops/product_loops.h"
#include "sluice/backends/cpu/products/matrix_copy.h"

namespace sluice::cpu {
namespace {

constexpr int64_t kWordBytes = 4;
constexpr int64_t kCacheLineBytes = 64;

class BlockKernel : public ProductKernel {
 protected:
  BlockKernel(const lowering::BlockMatMulStep& step,
              lowering::Address workspace)
      : ProductKernel(step, workspace),
        loops_(simd::BlockLoopsFor(step.bits)),
        rows_(step.output.shape[0]),
        columns_(step.output.shape[1]),
        depth_(step.input.shape[1]),
        block_count_(step.scales.shape[1]),
        words_(block_count_ * step.weights.shape[2] / kWordBytes),
        blocks_of_words_(words_ + loops_.lanes,
                         static_cast<int32_t>(block_count_ - 1)),
        scales_(step.scales),
        zeros_(step.zeros),
        widen_scales_(step.scales.dtype, kF32) {
    const int64_t words_in_block = words_ / block_count_;
    for (int64_t word = 0; word < words_; ++word)
      blocks_of_words_[word] = static_cast<int32_t>(word / words_in_block);
  }

  int64_t panel_width() const { return 2 * loops_.lanes; }

  // Of the scales of so many columns in f32, or of their zeros.
  int64_t FactorBytes(int64_t columns) const {
    return Aligned((columns * block_count_ + loops_.lanes) * ByteSize(kF32));
  }

  // With a row for each column. The zeros go `gap` bytes after the scales.
  simd::BlockFactors ReadFactors(const Context& context, int64_t column,
                                 int64_t columns, std::byte* to,
                                 int64_t gap) const {
    const int64_t first = column * block_count_;
    const int64_t count = columns * block_count_;
    widen_scales_(context.At(scales_.address) + first * ByteSize(scales_.dtype),
                  0, 1, count, to, 0);
    simd::BlockFactors factors = {reinterpret_cast<float*>(to), nullptr,
                                  block_count_};
    if (zeros_) {
      auto* wide = reinterpret_cast<float*>(to + gap);
      loops_.widen_zeros(
          reinterpret_cast<const uint8_t*>(context.At(zeros_->address)) + first,
          count, wide);
      factors.zeros = wide;
    }
    return factors;
  }

  // They are read in bursts, which the hardware does not fetch ahead.
  void PrefetchFactors(const Context& context, int64_t column,
                       int64_t columns) const {
    const auto prefetch = [&](const lowering::View& factors) {
      const int64_t row_bytes = block_count_ * ByteSize(factors.dtype);
      const std::byte* first = context.At(factors.address) + column * row_bytes;
      for (int64_t i = 0; i < columns * row_bytes; i += kCacheLineBytes)
        __builtin_prefetch(first + i, /*rw=*/0, /*locality=*/2);
    };
    prefetch(scales_);
    if (zeros_) prefetch(*zeros_);
  }

  const std::byte* CodesOf(const Context& context, int64_t column) const {
    return context.At(step_.weights.address) + column * words_ * kWordBytes;
  }

  const simd::BlockLoops loops_;
  const int64_t rows_;
  const int64_t columns_;
  const int64_t depth_;
  const int64_t block_count_;  // These two are of one row of codes.
  const int64_t words_;
  std::vector<int32_t> blocks_of_words_;

 private:
  lowering::View scales_;
  std::optional<lowering::View> zeros_;
  MatrixCast widen_scales_;
};

class BlockRowKernel final : public BlockKernel {
 public:
  BlockRowKernel(const lowering::BlockMatMulStep& step,
                 lowering::Address workspace, int threads)
      : BlockKernel(step, workspace),
        input_floats_(AlignedUp(words_, loops_.lanes) * (depth_ / words_ + 1)),
        factors_at_(Aligned(rows_ * input_floats_ * ByteSize(kF32))) {
    constexpr double kWeightNs = 0.05;
    Divide(1, CeilDiv(columns_, panel_width()),
           kWeightNs * static_cast<double>(rows_ * depth_ * panel_width()),
           factors_at_ + 2 * FactorBytes(panel_width()), threads);
  }

 private:
  void RunBlock(const Context& context, const Share& share) const override {
    const auto* input =
        reinterpret_cast<const float*>(context.At(step_.input.address));
    auto* arranged = reinterpret_cast<float*>(share.scratch);
    for (int64_t i = 0; i < rows_; ++i)
      loops_.arrange(input + i * depth_, words_, arranged + i * input_floats_);
    simd::BlockRowProduct p = {.words = words_,
                               .blocks = blocks_of_words_.data()};
    for (int64_t panel = share.first_panel; panel < share.end_panel; ++panel) {
      const int64_t column = panel * panel_width();
      const int64_t columns = std::min(panel_width(), columns_ - column);
      p.codes = CodesOf(context, column);
      p.factors =
          ReadFactors(context, column, columns, share.scratch + factors_at_,
                      FactorBytes(panel_width()));
      const int64_t next = column + columns;
      PrefetchFactors(context, next, std::min(columns, columns_ - next));
      for (int64_t i = 0; i < rows_; ++i) {
        p.input = arranged + i * input_floats_;
        p.to = OutputAt(context, i * columns_ + column, column);
        p.to.columns = columns;
        loops_.multiply_row(p);
      }
    }
  }

  int64_t input_floats_;  // Of one arranged row.
  int64_t factors_at_;
};

class BlockPanelKernel final : public BlockKernel {
 public:
  BlockPanelKernel(const lowering::BlockMatMulStep& step,
                   lowering::Address workspace, int threads)
      : BlockKernel(step, workspace),
        codes_in_word_(depth_ / words_),
        slab_words_(EvenPart(words_, kSlabDepth / codes_in_word_)),
        row_blocks_(CeilDiv(rows_, kBlockRows)),
        factor_bytes_(FactorBytes(kBandColumns)),
        transpose_codes_({{}, kU32, {words_, columns_}, {1, words_}}),
        transpose_factors_(
            {{}, kF32, {block_count_, columns_}, {1, block_count_}}) {
    const double element_ns =
        kCopyElementNs +
        kMultiplyAddByteNs *
            static_cast<double>(CeilDiv(rows_, row_blocks_) * ByteSize(kF32));
    Divide(
        row_blocks_, CeilDiv(columns_, panel_width()),
        element_ns * static_cast<double>(panel_width() * depth_),
        4 * factor_bytes_ + slab_words_ * (1 + codes_in_word_) * kBandRowBytes,
        threads);
  }

 private:
  static constexpr int64_t kSlabDepth = 384;
  static constexpr int64_t kBandColumns = 128;
  static constexpr int64_t kBandRowBytes = kBandColumns * kWordBytes;
  static constexpr int64_t kBlockRows = 264;

  void RunBlock(const Context& context, const Share& share) const override {
    const int64_t row = rows_ * share.block / row_blocks_;
    const int64_t rows = rows_ * (share.block + 1) / row_blocks_ - row;
    const int64_t end = std::min(share.end_panel * panel_width(), columns_);
    for (int64_t column = share.first_panel * panel_width(); column < end;
         column += kBandColumns) {
      MultiplyBand(context, row, rows, column,
                   std::min(kBandColumns, end - column), share.scratch);
    }
  }

  void MultiplyBand(const Context& context, int64_t row, int64_t rows,
                    int64_t column, int64_t columns, std::byte* scratch) const {
    std::byte* codes = scratch + 4 * factor_bytes_;
    std::byte* wide = codes + slab_words_ * kBandRowBytes;
    // Stray bytes could be subnormals, which are slow to multiply.
    if (columns % panel_width() != 0) std::memset(scratch, 0, wide - scratch);
    simd::BlockPanels panels = {
        .codes = reinterpret_cast<const uint32_t*>(codes),
        .factors = TransposedFactors(context, column, columns, scratch),
        .panels = CeilDiv(columns, panel_width())};
    simd::Destination to = OutputAt(context, row * columns_ + column, column);
    to.stride = columns_;
    to.columns = columns;
    for (int64_t word = 0; word < words_; word += slab_words_) {
      panels.words = std::min(slab_words_, words_ - word);
      panels.blocks = blocks_of_words_.data() + word;
      transpose_codes_(CodesOf(context, column) + word * kWordBytes,
                       panels.words, columns, codes, kBandRowBytes);
      loops_.widen(panels, reinterpret_cast<float*>(wide));
      const int64_t depth = panels.words * codes_in_word_;
      multiply_({.rows = rows,
                 .depth = depth,
                 .left = context.At(step_.input.address) +
                         (row * depth_ + word * codes_in_word_) * size_,
                 .left_stride = depth_,
                 .right = wide,
                 .right_stride = panel_width(),
                 .panel_stride = panel_width() * depth,
                 .to = PartOf(to, 0, /*is_first=*/word == 0,
                              /*is_last=*/word + panels.words == words_)});
    }
  }

  // With a row for each block.
  simd::BlockFactors TransposedFactors(const Context& context, int64_t column,
                                       int64_t columns,
                                       std::byte* scratch) const {
    simd::BlockFactors factors =
        ReadFactors(context, column, columns, scratch, factor_bytes_);
    std::byte* to = scratch + 2 * factor_bytes_;
    for (const float** matrix : {&factors.scales, &factors.zeros}) {
      if (*matrix == nullptr) continue;
      transpose_factors_(reinterpret_cast<const std::byte*>(*matrix),
                         block_count_, columns, to, kBandRowBytes);
      *matrix = reinterpret_cast<const float*>(to);
      to += factor_bytes_;
    }
    factors.stride = kBandColumns;
    return factors;
  }

  int64_t codes_in_word_;
  int64_t slab_words_;
  int64_t row_blocks_;
  int64_t factor_bytes_;
  MatrixCopy transpose_codes_;
  MatrixCopy transpose_factors_;
  decltype(simd::ProductLoops::multiply) multiply_ =
      simd::ProductLoopsFor(kF32).multiply;
};

}  // namespace

bool SuitsBlockProduct(const lowering::BlockMatMulStep& step) {
  // A kernel has a table with an entry for each word of a row.
  constexpr int64_t kLongestRow = int64_t{1} << 24;
  const Shape& shape = step.weights.shape;
  return step.bits >= 4 && shape[2] % kWordBytes == 0 &&
         shape[1] * shape[2] <= kLongestRow;
}

ProductKernelPtr CompileBlockProduct(const lowering::BlockMatMulStep& step,
                                     lowering::Address workspace, int threads) {
  constexpr int64_t kMostRowsInRegisters = 2;
  if (step.output.shape[0] <= kMostRowsInRegisters)
    return std::make_unique<BlockRowKernel>(step, workspace, threads);
  return std::make_unique<BlockPanelKernel>(step, workspace, threads);
}

}  // namespace sluice::cpu
