// What the kernels of matrix products and convolutions have in common.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_PRODUCT_KERNEL_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_PRODUCT_KERNEL_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "sluice/backends/cpu/fused/tiling.h"
#include "sluice/backends/cpu/host_memory.h"
#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/cpu/loops/product_loops.h"
#include "sluice/backends/cpu/workers.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

inline constexpr double kMultiplyAddByteNs = 0.006;
inline constexpr double kCopyElementNs = 0.2;

// A size of at most `most` that cuts `count` into nearly equal parts.
constexpr int64_t EvenPart(int64_t count, int64_t most) {
  return CeilDiv(count, CeilDiv(count, most));
}

// A stride of an odd number of cache lines, which spreads rows over the sets.
constexpr int64_t Staggered(int64_t bytes) {
  return Aligned(bytes) | kAlignment;
}

// The columns of `to` from `skipped_bytes` on, for one slab of the depth. The
// slabs add up in the destination, and the last one finishes the epilogue.
inline simd::Destination PartOf(simd::Destination to, int64_t skipped_bytes,
                                bool is_first, bool is_last) {
  to.data += skipped_bytes;
  if (to.bias != nullptr) to.bias += skipped_bytes;
  if (to.addend != nullptr) to.addend += skipped_bytes;
  if (!is_first) {
    to.bias = nullptr;
    to.addend = to.data;
  }
  if (!is_last) to.relu = to.clamps = false;
  return to;
}

// The result is a grid of pieces: blocks of rows by panels of columns. Each
// thread takes a run of them, and has scratch memory of its own.
class ProductKernel : public Kernel {
 public:
  int64_t workspace_bytes() const { return cost_.threads * scratch_bytes_; }

  void Run(Context& context) const final {
    const int64_t pieces = blocks_ * panels_;
    const int parts = cost_.threads;
    ParallelFor(parts, parts, [&](int64_t first_part, int64_t end_part) {
      std::byte* scratch =
          scratch_bytes_ == 0
              ? nullptr
              : context.At(workspace_) + first_part * scratch_bytes_;
      const int64_t end = pieces * end_part / parts;
      for (int64_t piece = pieces * first_part / parts; piece < end;) {
        const int64_t first = piece % panels_;
        const int64_t count = std::min(panels_ - first, end - piece);
        RunBlock(context, {piece / panels_, first, first + count, scratch});
        piece += count;
      }
    });
  }

 protected:
  struct Share {
    int64_t block = 0;
    int64_t first_panel = 0;
    int64_t end_panel = 0;
    std::byte* scratch = nullptr;
  };

  ProductKernel(lowering::LibraryStep step, lowering::Address workspace)
      : step_(std::move(step)),
        size_(ByteSize(step_.output.dtype)),
        workspace_(workspace) {}

  // Every constructor calls this.
  void Divide(int64_t blocks, int64_t panels, double piece_ns,
              int64_t scratch_bytes, int threads) {
    blocks_ = blocks;
    panels_ = panels;
    scratch_bytes_ = Aligned(scratch_bytes);
    cost_ = Cost::Divisible(piece_ns * static_cast<double>(blocks * panels),
                            std::min<int64_t>(threads, blocks * panels));
  }

  virtual void RunBlock(const Context& context, const Share& share) const = 0;

  // The output from element `offset` on, which is of output channel `column`.
  simd::Destination OutputAt(const Context& context, int64_t offset,
                             int64_t column) const {
    const auto& [bias, residual, relu, clamp, rescale] = step_.epilogue;
    const auto bounds = clamp.value_or(lowering::Epilogue::Clamp());
    return {
        .data = context.At(step_.output.address) + offset * size_,
        .bias = bias ? context.At(*bias) + column * size_ : nullptr,
        .addend = residual ? context.At(*residual) + offset * size_ : nullptr,
        .relu = relu,
        .clamps = clamp.has_value(),
        .floor = bounds.floor,
        .ceiling = bounds.ceiling};
  }

  const lowering::LibraryStep step_;
  const int64_t size_;  // Of an element.

 private:
  lowering::Address workspace_;
  int64_t blocks_ = 0;
  int64_t panels_ = 0;
  int64_t scratch_bytes_ = 0;
};

using ProductKernelPtr = std::unique_ptr<const ProductKernel>;

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_PRODUCT_KERNEL_H_
