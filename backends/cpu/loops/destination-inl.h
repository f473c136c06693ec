// Stores a tile of sums that lies in registers, with its epilogue.

#if defined(SLUICE_BACKENDS_CPU_LOOPS_DESTINATION_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_BACKENDS_CPU_LOOPS_DESTINATION_INL_H_
#undef SLUICE_BACKENDS_CPU_LOOPS_DESTINATION_INL_H_
#else
#define SLUICE_BACKENDS_CPU_LOOPS_DESTINATION_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/product_loops.h"

// A tile stays in registers only if every loop over it is unrolled.
#define SLUICE_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Vector = hn::Vec<hn::ScalableTag<T>>;
template <typename T>
inline constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());

// Hides the sum from the compiler, which would otherwise work out the address
// of every row ahead of a loop and keep them all on the stack.
template <typename T>
HWY_INLINE void Step(T*& pointer, int64_t stride) {
  pointer += stride;
  asm("" : "+r"(pointer));
}

// The rows and columns of a tile that are wanted, and where the first goes.
struct Patch {
  int64_t rows = 0;
  int64_t column = 0;
  int64_t offset = 0;  // Of the row, from Destination::data.
};

// For the ragged edge of a result.
template <typename T>
HWY_NOINLINE void StoreElements(const T* sums, int64_t width,
                                const Destination& to, Patch patch) {
  const int64_t end = std::min(to.columns, patch.column + width);
  for (int64_t i = 0; i < patch.rows; ++i) {
    for (int64_t j = patch.column; j < end; ++j) {
      const int64_t at = patch.offset + i * to.stride + j;
      T sum = sums[i * width + j - patch.column];
      if (to.bias != nullptr) sum += reinterpret_cast<const T*>(to.bias)[j];
      if (to.addend != nullptr)
        sum += reinterpret_cast<const T*>(to.addend)[at];
      if (to.relu) sum = sum <= 0 ? 0 : sum;
      if (to.clamps) sum = std::min<T>(std::max<T>(sum, to.floor), to.ceiling);
      reinterpret_cast<T*>(to.data)[at] = sum;
    }
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define SLUICE_FOR_TILE(i, j)                     \
  SLUICE_UNROLLED for (int i = 0; i < kRows; ++i) \
      SLUICE_UNROLLED for (int j = 0; j < kVectors; ++j)
// NOLINTEND(bugprone-macro-parentheses)

template <typename T, int kRows, int kVectors>
HWY_INLINE void StoreTile(Vector<T> (&sums)[kRows][kVectors],
                          const Destination& to, Patch patch) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kWidth = kVectors * kLanes<T>;
  if (HWY_UNLIKELY(patch.rows < kRows || to.columns < patch.column + kWidth)) {
    T elements[kRows][kWidth];
    SLUICE_FOR_TILE(i, j)
    hn::StoreU(sums[i][j], d, elements[i] + j * kLanes<T>);
    StoreElements(elements[0], kWidth, to, patch);
    return;
  }
  const int64_t first = patch.offset + patch.column;
  const int64_t stride = to.stride;
  if (to.bias != nullptr) {
    const T* bias = reinterpret_cast<const T*>(to.bias) + patch.column;
    SLUICE_FOR_TILE(i, j) {
      sums[i][j] = hn::Add(sums[i][j], hn::LoadU(d, bias + j * kLanes<T>));
    }
  }
  if (to.addend != nullptr) {
    const T* addend = reinterpret_cast<const T*>(to.addend) + first;
    SLUICE_FOR_TILE(i, j) {
      if (i > 0 && j == 0) Step(addend, stride);
      sums[i][j] = hn::Add(sums[i][j], hn::LoadU(d, addend + j * kLanes<T>));
    }
  }
  // If an operand is NaN, x86's minimum and maximum return the second.
  if (to.relu) {
    SLUICE_FOR_TILE(i, j) sums[i][j] = hn::Max(hn::Zero(d), sums[i][j]);
  }
  if (to.clamps) {
    const auto floor = hn::Set(d, static_cast<T>(to.floor));
    const auto ceiling = hn::Set(d, static_cast<T>(to.ceiling));
    SLUICE_FOR_TILE(i, j) {
      sums[i][j] = hn::Min(ceiling, hn::Max(floor, sums[i][j]));
    }
  }
  T* data = reinterpret_cast<T*>(to.data) + first;
  SLUICE_FOR_TILE(i, j) {
    if (i > 0 && j == 0) Step(data, stride);
    hn::StoreU(sums[i][j], d, data + j * kLanes<T>);
  }
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_BACKENDS_CPU_LOOPS_DESTINATION_INL_H_
