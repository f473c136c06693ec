#include "sluice/backends/cpu/loops/product_loops.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "sluice/backends/cpu/loops/targets.h"  // IWYU pragma: keep
#include "sluice/ir/half.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/product_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/destination-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

constexpr int kTurn = Upcoming::kDepthPerStep;
constexpr int kMostRows = 6;
// With 32 registers, a tile of this height halves the loads of the panels.
constexpr int kTallRows = HWY_TARGET <= HWY_AVX3 ? 12 : kMostRows;

// In these loops, T is the type of the sums, and R that of the right operand.
template <typename T, typename R>
HWY_INLINE Vector<T> LoadWide(const R* from) {
  const hn::ScalableTag<T> d;
  if constexpr (std::is_same_v<R, T>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<R, Float16> && HWY_TARGET > HWY_AVX2) {
    // Highway's emulation does not keep infinities.
    T lanes[kLanes<T>];
    std::copy_n(from, kLanes<T>, lanes);
    return hn::LoadU(d, lanes);
  } else {
    using Narrow = std::conditional_t<std::is_same_v<R, Float16>,
                                      hwy::float16_t, hwy::bfloat16_t>;
    const hn::Rebind<uint16_t, decltype(d)> bits;
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<Narrow, decltype(d)>(),
                                        hn::LoadU(bits, &from->bits)));
  }
}

// The first `count` elements, and zeros.
template <typename T, typename R>
HWY_INLINE Vector<T> LoadWide(const R* from, int64_t count) {
  if constexpr (std::is_same_v<R, T>) {
    return hn::LoadN(hn::ScalableTag<T>(), from, count);
  } else {
    R lanes[kLanes<T>] = {};
    std::copy_n(from, count, lanes);
    return LoadWide<T>(lanes);
  }
}

template <typename T, int kRows, int kVectors, typename R>
HWY_INLINE void AddOuterProduct(const T* left, int64_t left_stride,
                                const R* right, int64_t panel_stride,
                                Vector<T> (&sums)[kRows][kVectors]) {
  const hn::ScalableTag<T> d;
  Vector<T> row[kVectors];
  SLUICE_UNROLLED for (int j = 0; j < kVectors; ++j) {
    row[j] = LoadWide<T>(right + j / 2 * panel_stride + j % 2 * kLanes<T>);
  }
  SLUICE_FOR_TILE(i, j) {
    sums[i][j] =
        hn::MulAdd(hn::Set(d, left[i * left_stride]), row[j], sums[i][j]);
    // Left to move this past later loads, GCC runs out of registers.
    asm volatile("" : "+v"(sums[i][j].raw));
  }
}

template <typename T, int kRows>
HWY_INLINE void FetchTile(const std::byte* data, int64_t offset,
                          int64_t stride) {
  const T* row = reinterpret_cast<const T*>(data) + offset;
  SLUICE_UNROLLED for (int i = 0; i < kRows; ++i, Step(row, stride)) {
    __builtin_prefetch(row);
    if constexpr (sizeof(Vector<T>) == 64) __builtin_prefetch(row + kLanes<T>);
  }
}

template <typename T, int kRows, int kVectors, typename R>
HWY_INLINE void MultiplyTile(const PanelProduct& p, const T* left,
                             const R* right, Patch patch,
                             const std::byte* fetch, int64_t fetch_stride) {
  Vector<T> sums[kRows][kVectors];
  SLUICE_FOR_TILE(i, j) sums[i][j] = hn::Zero(hn::ScalableTag<T>());
  FetchTile<T, kRows>(p.to.addend != nullptr ? p.to.addend : p.to.data,
                      patch.offset + patch.column, p.to.stride);

  const int64_t left_stride = p.left_stride;
  const int64_t right_stride = p.right_stride;
  const int64_t panel_stride = p.panel_stride;
  const T* const end = left + p.depth;
  for (const T* last = left + (p.depth & -kTurn); left != last; left += kTurn) {
    __builtin_prefetch(fetch, /*rw=*/0, /*locality=*/2);
    fetch += fetch_stride;
    SLUICE_UNROLLED for (int k = 0; k < kTurn; ++k, right += right_stride) {
      AddOuterProduct(left + k, left_stride, right, panel_stride, sums);
    }
  }
#pragma GCC unroll 1
  for (; left != end; ++left, right += right_stride) {
    AddOuterProduct(left, left_stride, right, panel_stride, sums);
  }
  StoreTile<T>(sums, p.to, patch);
}

// kRows rows at a time stay in the first-level cache while the panels pass.
template <typename T, int kRows, typename R = T>
void MultiplyRows(const PanelProduct& p, int64_t row, int64_t end_row) {
  constexpr int64_t kWidth = 2 * kLanes<T>;
  for (; row < end_row; row += kRows) {
    const T* left = reinterpret_cast<const T*>(p.left) + row * p.left_stride;
    const R* right = reinterpret_cast<const R*>(p.right);
    constexpr int kHeight = std::max(kRows, kMostRows);
    const int64_t tile = (row + kHeight - 1) / kHeight;
    const bool fetches = tile < p.upcoming.tiles;
    const int64_t step = fetches ? p.upcoming.step_bytes : 0;
    const int64_t panel_bytes = fetches ? p.upcoming.panel_bytes : 0;
    const std::byte* fetch =
        fetches ? p.upcoming.first + tile * p.upcoming.tile_bytes : p.right;
    Patch patch = {kRows, 0, row * p.to.stride};
    // One or two rows take several panels at once: that keeps eight sums
    // going, and memory delivers several streams faster than one.
    if constexpr (constexpr int kPanels = 4 / kRows; kPanels > 1) {
      for (; patch.column + kPanels * kWidth <= p.to.columns;
           patch.column += kPanels * kWidth) {
        MultiplyTile<T, kRows, 2 * kPanels>(p, left, right, patch, fetch, step);
        right += kPanels * p.panel_stride;
      }
    }
    for (; patch.column + kLanes<T> < p.to.columns; patch.column += kWidth) {
      MultiplyTile<T, kRows, 2>(p, left, right, patch, fetch, step);
      right += p.panel_stride;
      fetch += panel_bytes;
    }
    if (patch.column < p.to.columns) {
      MultiplyTile<T, kRows, 1>(p, left, right, patch, fetch, step);
    }
  }
}

template <typename T>
void Multiply(const PanelProduct& p) {
  static constexpr decltype(&MultiplyRows<T, 1>) kByRows[kMostRows] = {
      MultiplyRows<T, 1>, MultiplyRows<T, 2>, MultiplyRows<T, 3>,
      MultiplyRows<T, 4>, MultiplyRows<T, 5>, MultiplyRows<T, 6>};
  // Fewer than eight tiles could not fetch all that is upcoming.
  const int64_t first = kTallRows > kMostRows && p.rows >= 8 * kTallRows
                            ? p.rows - p.rows % kTallRows
                            : 0;
  if (first > 0) MultiplyRows<T, kTallRows>(p, 0, first);
  const int64_t rows = p.rows - first;
  if (rows == 0) return;
  // The tiles share the rows evenly, as a short one is slow.
  const int64_t tiles = (rows + kMostRows - 1) / kMostRows;
  int64_t tall = kMostRows;
  while (tiles * (tall - 1) >= rows) --tall;
  const int64_t middle = first + (rows - tiles * (tall - 1)) * tall;
  kByRows[tall - 1](p, first, middle);
  if (middle < p.rows) kByRows[tall - 2](p, middle, p.rows);
}

template <typename R>
void MultiplyNarrow(const PanelProduct& p) {
  static constexpr decltype(&MultiplyRows<float, 1>) kByRows[kFewestRows] = {
      MultiplyRows<float, 1, R>, MultiplyRows<float, 2, R>,
      MultiplyRows<float, 3, R>};
  kByRows[p.rows - 1](p, 0, p.rows);
}

template <typename R>
void WidenPanels(const PanelProduct& p, float* to) {
  const hn::ScalableTag<float> d;
  constexpr int64_t kWidth = 2 * kLanes<float>;
  const R* panel = reinterpret_cast<const R*>(p.right);
  for (int64_t column = 0; column < p.to.columns;
       column += kWidth, panel += p.panel_stride) {
    const R* row = panel;
    for (int64_t k = p.depth; k > 0; --k, row += p.right_stride, to += kWidth) {
      hn::StoreU(LoadWide<float>(row), d, to);
      hn::StoreU(LoadWide<float>(row + kLanes<float>), d, to + kLanes<float>);
    }
  }
}

// Of one row with each of kColumns columns.
template <typename T, int kColumns, typename R>
HWY_INLINE void DotProducts(const T* row, const R* const (&columns)[kColumns],
                            int64_t depth, int64_t ahead, T* results) {
  const hn::ScalableTag<T> d;
  Vector<T> sums[kColumns];
  SLUICE_UNROLLED for (auto& sum : sums) sum = hn::Zero(d);
  int64_t k = 0;
  for (; k + kLanes<T> <= depth; k += kLanes<T>) {
    const auto factor = hn::LoadU(d, row + k);
    SLUICE_UNROLLED for (int j = 0; j < kColumns; ++j) {
      __builtin_prefetch(columns[j] + k + ahead, /*rw=*/0, /*locality=*/2);
      sums[j] = hn::MulAdd(factor, LoadWide<T>(columns[j] + k), sums[j]);
    }
  }
  if (k < depth) {
    const auto factor = hn::LoadN(d, row + k, depth - k);
    SLUICE_UNROLLED for (int j = 0; j < kColumns; ++j) {
      sums[j] =
          hn::MulAdd(factor, LoadWide<T>(columns[j] + k, depth - k), sums[j]);
    }
  }
  SLUICE_UNROLLED for (int j = 0; j < kColumns; ++j) {
    results[j] = hn::ReduceSum(d, sums[j]);
  }
}

template <typename T, typename R = T>
void MultiplyByColumns(const PanelProduct& p) {
  constexpr int kColumns = 4;
  const R* right = reinterpret_cast<const R*>(p.right);
  for (int64_t first = 0; first < p.to.columns; first += kColumns) {
    const R* columns[kColumns];
    for (int j = 0; j < kColumns; ++j) {
      columns[j] =
          right + std::min(first + j, p.to.columns - 1) * p.right_stride;
    }
    for (int64_t i = 0; i < p.rows; ++i) {
      T sums[kColumns];
      DotProducts(reinterpret_cast<const T*>(p.left) + i * p.left_stride,
                  columns, p.depth, kColumns * p.right_stride, sums);
      StoreElements(sums, kColumns, p.to, {1, first, i * p.to.stride});
    }
  }
}

template <typename T>
constexpr ProductLoops kProductLoops = {2 * kLanes<T>, &Multiply<T>,
                                        &MultiplyByColumns<T>};

template <typename R>
constexpr ProductLoops kNarrowLoops = {2 * kLanes<float>, &MultiplyNarrow<R>,
                                       &MultiplyByColumns<float, R>,
                                       &WidenPanels<R>};

ProductLoops FindProductLoops(DType dtype) {
  if (dtype == kF16) return kNarrowLoops<Float16>;
  if (dtype == kBF16) return kNarrowLoops<BFloat16>;
  return dtype == kF64 ? kProductLoops<double> : kProductLoops<float>;
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::cpu::simd {

HWY_EXPORT(FindProductLoops);

ProductLoops ProductLoopsFor(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindProductLoops)(dtype);
}

}  // namespace sluice::cpu::simd
#endif  // HWY_ONCE
