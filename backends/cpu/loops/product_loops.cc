#include "sluice/backends/cpu/loops/product_loops.h"

#include <algorithm>
#include <cstdint>

#include "sluice/backends/cpu/loops/targets.h"  // IWYU pragma: keep

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/product_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "hwy/highway.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Stores one vector of sums, which starts at `column`.
template <typename D, typename T = hn::TFromD<D>>
HWY_INLINE void Finish(D d, hn::Vec<D> sum, const PanelProduct& p, int64_t row,
                       int64_t column) {
  const int64_t count = p.columns - column;
  if (count <= 0) return;
  const bool whole = count >= hn::MaxLanes(d);
  const int64_t at = row * p.out_stride + column;
  if (p.bias != nullptr) {
    const T* bias = reinterpret_cast<const T*>(p.bias) + column;
    sum = hn::Add(sum, whole ? hn::LoadU(d, bias) : hn::LoadN(d, bias, count));
  }
  if (p.addend != nullptr) {
    const T* addend = reinterpret_cast<const T*>(p.addend) + at;
    sum = hn::Add(sum,
                  whole ? hn::LoadU(d, addend) : hn::LoadN(d, addend, count));
  }
  if (p.relu) sum = hn::IfThenElseZero(hn::Gt(sum, hn::Zero(d)), sum);
  T* out = reinterpret_cast<T*>(p.out) + at;
  if (whole) {
    hn::StoreU(sum, d, out);
  } else {
    hn::StoreN(sum, d, out, count);
  }
}

// The sums of kRows rows of two vectors each stay in registers.
template <typename T, int kRows>
HWY_INLINE void MultiplyRows(const PanelProduct& p, int64_t first_row) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  hn::Vec<decltype(d)> sums[kRows][2];
#pragma GCC unroll 6
  for (auto& pair : sums) pair[0] = pair[1] = hn::Zero(d);

  const int64_t row_stride = p.left_row_stride;
  const T* left = reinterpret_cast<const T*>(p.left) + first_row * row_stride;
  const T* right = reinterpret_cast<const T*>(p.right);
#pragma GCC unroll 2
  for (int64_t k = 0; k < p.depth; ++k) {
    const auto low = hn::LoadU(d, right);
    const auto high = hn::LoadU(d, right + kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const auto factor = hn::Set(d, left[i * row_stride]);
      sums[i][0] = hn::MulAdd(factor, low, sums[i][0]);
      sums[i][1] = hn::MulAdd(factor, high, sums[i][1]);
    }
    left += p.left_depth_stride;
    right += p.right_stride;
  }
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    Finish(d, sums[i][0], p, first_row + i, 0);
    Finish(d, sums[i][1], p, first_row + i, kLanes);
  }
}

template <typename T>
void Multiply(const PanelProduct& product) {
  const PanelProduct p = product;  // A copy that no store can alias.
  constexpr int64_t kLineBytes = 64;
  // Many fetches at once would stall the sums.
  const int64_t fetch_bytes =
      std::min(p.upcoming_bytes / (p.rows / 6 + 1) + 1, 24 * kLineBytes);
  int64_t fetched = 0;
  for (int64_t row = 0; row < p.rows;) {
    for (const int64_t end = std::min(fetched + fetch_bytes, p.upcoming_bytes);
         fetched < end; fetched += kLineBytes) {
      __builtin_prefetch(p.upcoming + fetched, /*rw=*/0, /*locality=*/2);
    }
    const int64_t rest = p.rows - row;
    if (rest >= 6 && rest != 8) {
      MultiplyRows<T, 6>(p, row);
      row += 6;
    } else if (rest >= 4) {
      MultiplyRows<T, 4>(p, row);
      row += 4;
    } else {
      MultiplyRows<T, 1>(p, row++);
    }
  }
}

PanelLoop FindProduct(DType dtype) {
  static_assert(2 * HWY_MAX_BYTES <= kMostPanelRowBytes);
  return {dtype == kF32 ? &Multiply<float> : &Multiply<double>,
          2 * static_cast<int64_t>(HWY_MAX_BYTES) / ByteSize(dtype)};
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::cpu::simd {

HWY_EXPORT(FindProduct);

PanelLoop ProductLoop(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindProduct)(dtype);
}

}  // namespace sluice::cpu::simd
#endif  // HWY_ONCE
