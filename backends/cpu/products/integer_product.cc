#include "sluice/backends/cpu/products/integer_product.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>

#include "sluice/backends/cpu/loops/integer_loops.h"
#include "sluice/backends/cpu/products/input_rows.h"
#include "sluice/backends/cpu/products/windows.h"

namespace sluice::cpu {
namespace {

using simd::kQuad;

class IntegerPackKernel final : public Kernel {
 public:
  IntegerPackKernel(IntegerPanels panels, lowering::Address destination,
                    int threads)
      : panels_(std::move(panels)), destination_(destination) {
    cost_ = Cost::Divisible(
        kCopyElementNs * static_cast<double>(panels_.packed_bytes()), threads);
  }

  void Run(Context& context) const override {
    const Panels& plain = panels_.plain();
    ParallelFor(plain.matrices() * plain.count(), cost_.threads,
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i) Pack(context, i);
                });
  }

 private:
  void Pack(const Context& context, int64_t number) const {
    constexpr int64_t kSlab = 128;
    constexpr int64_t kWidestPanel = 32;
    const Panels& plain = panels_.plain();
    const int64_t width = plain.width();
    std::byte* panel =
        context.At(destination_) + number * panels_.panel_bytes();
    std::memset(panel, 0, width * kQuad);
    std::array<std::byte, kSlab * kWidestPanel> slab;
    for (int64_t k = 0; k < plain.depth(); k += kSlab) {
      const int64_t rows = std::min(kSlab, plain.depth() - k);
      if (rows % kQuad != 0) slab.fill({});
      plain.Copy(context.At(plain.view().address), number / plain.count(),
                 number % plain.count(), 1, k, rows, slab.data(), width);
      loops_.pack(reinterpret_cast<const int8_t*>(slab.data()),
                  CeilDiv(rows, kQuad),
                  reinterpret_cast<int8_t*>(panel) + (kQuad + k) * width,
                  reinterpret_cast<int32_t*>(panel));
    }
  }

  IntegerPanels panels_;
  lowering::Address destination_;
  simd::IntegerLoops loops_ = simd::BestIntegerLoops();
};

// A block of whole rows stays in the second-level cache while the panels pass,
// so each sum is complete when it leaves the registers.
class IntegerKernel final : public ProductKernel {
 public:
  // With `windows`, the step is a convolution as AsMatMul gives it.
  IntegerKernel(lowering::LibraryStep step, IntegerPanels weights,
                const std::optional<Windows>& windows,
                lowering::Address workspace, int threads)
      : ProductKernel(std::move(step), workspace),
        weights_(std::move(weights)),
        input_(step_.input, windows),
        channel_stride_(windows ? plain().columns() : 0),
        rows_(RowsOf(step_.output)),
        row_bytes_(Staggered(weights_.quads() * kQuad)) {
    constexpr int64_t kBlockBytes = int64_t{256} << 10;
    constexpr int64_t kLeastRows = 8;
    constexpr int64_t kMostRows = 256;
    const int64_t matrices =
        ElementCount(step_.output.shape) / (rows_ * plain().columns());
    row_blocks_ = CeilDiv(
        rows_, std::clamp(kBlockBytes / row_bytes_, kLeastRows, kMostRows));
    // Threads share the larger operand, and each reads all of the other.
    if (matrices < threads && rows_ >= plain().columns()) {
      row_blocks_ = std::max(row_blocks_,
                             std::min(CeilDiv(row_blocks_, threads) * threads,
                                      rows_ / kLeastRows));
    }
    const int64_t block_rows = CeilDiv(rows_, row_blocks_);
    const bool copies = input_.gathers() || is_signed() || is_ragged();
    Divide(matrices * row_blocks_, plain().count(),
           (kCopyElementNs / 8 +
            kMultiplyAddByteNs * static_cast<double>(block_rows)) *
               static_cast<double>(weights_.panel_bytes()),
           copies ? block_rows * row_bytes_ : 0, threads);
  }

 private:
  const Panels& plain() const { return weights_.plain(); }
  bool is_signed() const { return step_.input.dtype == kI8; }
  // Then the last quad would reach past a row.
  bool is_ragged() const { return plain().depth() % kQuad != 0; }

  void RunBlock(const Context& context, const Share& share) const override {
    const int64_t batch = share.block / row_blocks_;
    const int64_t part = share.block % row_blocks_;
    const int64_t row = rows_ * part / row_blocks_;
    simd::IntegerProduct p = {.rows = rows_ * (part + 1) / row_blocks_ - row,
                              .quads = weights_.quads(),
                              .is_shifted = is_signed()};
    const RowBlock block = FindRows(
        context.At(step_.input.address) + MatrixOffset(step_.input, batch), row,
        p.rows, share.scratch);
    p.left = reinterpret_cast<const uint8_t*>(block.data);
    p.left_stride = block.row_bytes;
    const int64_t first = plain().MatrixOf(batch) * plain().count();
    const int64_t out =
        MatrixOffset(step_.output, batch) + row * RowStride(step_.output);
    for (int64_t panel = share.first_panel; panel < share.end_panel; ++panel) {
      const int64_t column = panel * plain().width();
      p.panel = context.At(step_.weights.address) +
                (first + panel) * weights_.panel_bytes();
      p.to = SumsAt(context, out + column, batch * channel_stride_ + column);
      p.to.columns = plain().WidthOf(panel);
      loops_.multiply(p);
    }
  }

  // Whatever follows a row in the scratch meets weights of 0.
  RowBlock FindRows(const std::byte* input, int64_t row, int64_t rows,
                    std::byte* scratch) const {
    const int64_t depth = plain().depth();
    const RowBlock block =
        input_.Find(input, row, rows, 0, depth, scratch, row_bytes_);
    if (!is_signed() && (input_.gathers() || !is_ragged())) return block;
    for (int64_t i = 0; i < rows; ++i) {
      const std::byte* from = block.data + i * block.row_bytes;
      if (is_signed()) {
        loops_.shift(from, depth, scratch + i * row_bytes_);
      } else {
        std::memcpy(scratch + i * row_bytes_, from, depth);
      }
    }
    return {scratch, row_bytes_};
  }

  simd::IntegerDestination SumsAt(const Context& context, int64_t offset,
                                  int64_t channel) const {
    const lowering::Epilogue& epilogue = step_.epilogue;
    const auto floats = [&](lowering::Address address) {
      return reinterpret_cast<const float*>(context.At(address));
    };
    simd::IntegerDestination to = {
        .data = context.At(step_.output.address) + offset * size_,
        .dtype = step_.output.dtype,
        .stride = RowStride(step_.output),
        .relu = epilogue.relu};
    if (epilogue.bias) {
      to.bias = reinterpret_cast<const int32_t*>(context.At(*epilogue.bias)) +
                channel;
    }
    if (const auto& rescale = epilogue.rescale) {
      to.scale = floats(rescale->scale) + channel * rescale->scale_stride;
      to.scale_stride = rescale->scale_stride;
      if (rescale->offset) to.offset = floats(*rescale->offset) + channel;
      to.zero = rescale->zero.value_or(0);
    }
    return to;
  }

  IntegerPanels weights_;
  InputRows input_;
  int64_t channel_stride_;  // From one matrix of the batch to the next.
  int64_t rows_;
  int64_t row_bytes_;  // In the scratch.
  int64_t row_blocks_ = 0;
  simd::IntegerLoops loops_ = simd::BestIntegerLoops();
};

}  // namespace

int64_t IntegerPanels::quads() const { return CeilDiv(plain_.depth(), kQuad); }

int64_t IntegerPanels::panel_bytes() const {
  return (1 + quads()) * kQuad * plain_.width();
}

KernelPtr IntegerPanels::CompilePack(lowering::Address destination,
                                     int threads) const {
  return std::make_unique<IntegerPackKernel>(*this, destination, threads);
}

bool SuitsIntegerProduct(const lowering::LibraryStep& step) {
  return (step.input.dtype == kU8 || step.input.dtype == kI8) &&
         step.weights.dtype == kI8 &&
         (step.output.dtype == kI32 || step.epilogue.rescale) &&
         !step.epilogue.residual && !step.epilogue.clamp;
}

ProductKernelPtr CompileIntegerProduct(const lowering::MatMulStep& step,
                                       lowering::Address workspace,
                                       int threads) {
  return std::make_unique<IntegerKernel>(step, IntegerPanels(step),
                                         std::nullopt, workspace, threads);
}

ProductKernelPtr CompileIntegerProduct(const lowering::ConvStep& step,
                                       lowering::Address workspace,
                                       int threads) {
  const Windows windows(step);
  const IntegerPanels weights(step);
  return std::make_unique<IntegerKernel>(
      AsMatMul(step, windows, weights.plain()), weights, windows, workspace,
      threads);
}

}  // namespace sluice::cpu
