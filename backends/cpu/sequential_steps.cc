#include "sluice/backends/cpu/sequential_steps.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "sluice/backends/cpu/loops/scalar_math.h"
#include "sluice/backends/cpu/loops/vector_loops.h"
#include "sluice/backends/cpu/workers.h"
#include "sluice/ir/limits.h"

namespace sluice::cpu {
namespace {

using lowering::ScanStep;
using lowering::ScatterStep;

constexpr double kElementNs = 1.5;

// Calls body(T()), with bools as bytes.
void WithElementType(DType dtype, auto body) {
  VisitDType(dtype, [&]<typename T>(std::type_identity<T>) {
    body(std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>());
  });
}

template <typename T>
using Arithmetic = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

class ScanKernel final : public Kernel {
 public:
  ScanKernel(const ScanStep& step, int threads)
      : step_(step), strips_((step.inner + kWidth - 1) / kWidth) {
    cost_ = Cost::Divisible(
        kElementNs * static_cast<double>(step.outer * step.length * step.inner),
        std::min<int64_t>(threads, step.outer * strips_));
  }

  void Run(Context& context) const override {
    ParallelFor(step_.outer * strips_, cost_.threads,
                [&](int64_t begin, int64_t end) {
                  WithElementType(step_.dtype, [&]<typename T>(T) {
                    for (int64_t i = begin; i < end; ++i) Scan<T>(context, i);
                  });
                });
  }

 private:
  // Of a strip: the adjacent elements that are scanned together.
  static constexpr int64_t kWidth = 512;

  template <typename T>
  void Scan(const Context& context, int64_t strip) const {
    const auto* input = reinterpret_cast<const T*>(context.At(step_.input));
    auto* output = reinterpret_cast<T*>(context.At(step_.output));
    const Combiner combiner = step_.combiner;
    const int64_t first_column = strip % strips_ * kWidth;
    const int64_t width = std::min(kWidth, step_.inner - first_column);
    const int64_t first_row =
        strip / strips_ * step_.length + (step_.reverse ? step_.length - 1 : 0);
    const int64_t stride = step_.reverse ? -step_.inner : step_.inner;

    // A long f32 sum would stop growing.
    using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
    int64_t at = first_row * step_.inner + first_column;
    if (width == 1) {
      Total total = static_cast<Arithmetic<T>>(output[at] = input[at]);
      for (int64_t i = 1; i < step_.length; ++i) {
        at += stride;
        total = scalar::Combine<Total>(combiner, total,
                                       static_cast<Arithmetic<T>>(input[at]));
        output[at] = T(static_cast<Arithmetic<T>>(total));
      }
      return;
    }
    std::array<Total, kWidth> totals;
    for (int64_t i = 0; i < step_.length; ++i, at += stride) {
      if constexpr (std::is_same_v<T, float>) {
        if (i > 0 && combiner == Combiner::kSum) {
          add_to_totals_(input + at, width, totals.data(), output + at);
          continue;
        }
      }
      for (int64_t j = 0; j < width; ++j) {
        const Total x = static_cast<Arithmetic<T>>(input[at + j]);
        totals[j] = i == 0 ? x : scalar::Combine(combiner, totals[j], x);
        output[at + j] = T(static_cast<Arithmetic<T>>(totals[j]));
      }
    }
  }

  ScanStep step_;
  int64_t strips_;
  simd::AddToTotals add_to_totals_ = simd::BestAddToTotals();
};

class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(const ScatterStep& step, int threads) : step_(step) {
    const Shape& shape = step.updates.shape;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (axis == step.axis || shape[axis] <= split_extent_) continue;
      split_axis_ = axis;
      split_extent_ = shape[axis];
      // Parts of an outer axis share no cache lines.
      if (split_extent_ >= 4 * threads) break;
    }
    if (MovesRows(step)) row_loop_ = RowLoop(step.combiner, step.target.dtype);
    cost_ =
        Cost::Divisible(kElementNs * static_cast<double>(ElementCount(shape)),
                        std::min<int64_t>(threads, split_extent_));
  }

  void Run(Context& context) const override {
    ParallelFor(split_extent_, cost_.threads, [&](int64_t begin, int64_t end) {
      WithElementType(step_.target.dtype,
                      [&]<typename T>(T) { Scatter<T>(context, begin, end); });
    });
  }

 private:
  // Of one update, in elements. The target's leaves out the scattered axis.
  struct Offsets {
    int64_t target = 0;
    int64_t index = 0;
    int64_t update = 0;
  };

  // Whether each index stands for a row of adjacent elements.
  static bool MovesRows(const ScatterStep& step) {
    const int last = step.updates.rank() - 1;
    return step.axis != last && step.indices.strides[last] == 0 &&
           step.updates.strides[last] == 1 && step.target.strides[last] == 1;
  }

  // It takes the update and then the target. Null if there is none.
  static Loop RowLoop(Combiner combiner, DType dtype) {
    if (combiner == Combiner::kReplace) return simd::CopyLoop(ByteSize(dtype));
    return simd::FunctionLoop(simd::FunctionOf(combiner), dtype);
  }

  void Advance(Offsets& at, int axis, int64_t count) const {
    if (axis != step_.axis) at.target += count * step_.target.strides[axis];
    at.index += count * step_.indices.strides[axis];
    at.update += count * step_.updates.strides[axis];
  }

  // The updates from `begin` to `end` of the split axis, in row-major order.
  template <typename T>
  void Scatter(const Context& context, int64_t begin, int64_t end) const {
    auto* target = reinterpret_cast<T*>(context.At(step_.target.address));
    const auto* indices =
        reinterpret_cast<const int64_t*>(context.At(step_.indices.address));
    const auto* updates =
        reinterpret_cast<const T*>(context.At(step_.updates.address));
    const Combiner combiner = step_.combiner;
    const int64_t limit = step_.target.shape[step_.axis];
    const int64_t stride = step_.target.strides[step_.axis];
    const int last = step_.updates.rank() - 1;

    std::array<int64_t, kMaxRank> extents = {};
    std::array<int64_t, kMaxRank> position = {};
    std::ranges::copy(step_.updates.shape, extents.begin());
    Offsets row;
    if (split_axis_ >= 0) {
      extents[split_axis_] = end - begin;
      Advance(row, split_axis_, begin);
    }
    Offsets along;
    Advance(along, last, 1);
    const Place target_row = {.slot = 0, .column_stride = sizeof(T)};
    const Call row_call = {
        .columns = Size::kColumns,
        .out = target_row,
        .in = {{{.slot = 1, .column_stride = sizeof(T)}, target_row}}};

    for (int axis = 0; axis >= 0;) {
      for (int64_t i = 0; i < extents[last]; ++i) {
        int64_t index = indices[row.index + i * along.index];
        if (index < 0) index += limit;
        if (index < 0 || index >= limit) continue;
        T& element = target[row.target + i * along.target + index * stride];
        if (row_loop_ != nullptr) {
          int64_t slots[] = {reinterpret_cast<intptr_t>(&element),
                             reinterpret_cast<intptr_t>(updates + row.update)};
          row_loop_(row_call, {slots, {1, 1, extents[last]}});
          break;
        }
        const T update = updates[row.update + i * along.update];
        element =
            combiner == Combiner::kReplace
                ? update
                : T(scalar::Combine<Arithmetic<T>>(combiner, element, update));
      }
      for (axis = last - 1; axis >= 0; --axis) {
        Advance(row, axis, 1);
        if (++position[axis] < extents[axis]) break;
        Advance(row, axis, -extents[axis]);
        position[axis] = 0;
      }
    }
  }

  ScatterStep step_;
  int split_axis_ = -1;
  int64_t split_extent_ = 1;
  Loop row_loop_ = nullptr;
};

}  // namespace

KernelPtr CompileScan(const ScanStep& step, int threads) {
  return std::make_unique<ScanKernel>(step, threads);
}

KernelPtr CompileScatter(const ScatterStep& step, int threads) {
  return std::make_unique<ScatterKernel>(step, threads);
}

}  // namespace sluice::cpu
