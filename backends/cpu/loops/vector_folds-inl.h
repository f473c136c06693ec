// The vector loops that do more than map elements: folds, searches, running
// sums and transposes. Highway includes this file once for each target.

#if defined(SLUICE_BACKENDS_CPU_LOOPS_VECTOR_FOLDS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_BACKENDS_CPU_LOOPS_VECTOR_FOLDS_INL_H_
#undef SLUICE_BACKENDS_CPU_LOOPS_VECTOR_FOLDS_INL_H_
#else
#define SLUICE_BACKENDS_CPU_LOOPS_VECTOR_FOLDS_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/loop.h"
#include "sluice/backends/cpu/loops/scalar_loops.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename Op, typename D>
HWY_INLINE hn::TFromD<D> FoldLanes(D /*d*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(x);
  } else {
    const hn::Half<D> half;
    return FoldLanes<Op>(
        half, Op::Apply(half, hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}

template <typename Op, typename T>
void Fold(const Call& call, const Frame& frame) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const auto identity = hn::Set(d, *frame.Row<T>(call.in[1], 0));
  const int64_t columns = frame[call.columns];
  for (int64_t row = 0; row < frame[call.rows]; ++row) {
    const T* x = frame.Row<T>(call.in[0], row);
    auto total = identity;
    int64_t i = 0;
    // A tree over each block hides the latency, and rounds less.
    for (; i + 4 * kLanes <= columns; i += 4 * kLanes) {
      const auto low =
          Op::Apply(d, hn::LoadU(d, x + i), hn::LoadU(d, x + i + kLanes));
      const auto high = Op::Apply(d, hn::LoadU(d, x + i + 2 * kLanes),
                                  hn::LoadU(d, x + i + 3 * kLanes));
      total = Op::Apply(d, total, Op::Apply(d, low, high));
    }
    for (; i + kLanes <= columns; i += kLanes) {
      total = Op::Apply(d, total, hn::LoadU(d, x + i));
    }
    if (i < columns) {
      total = Op::Apply(d, total, hn::LoadNOr(identity, d, x + i, columns - i));
    }
    *frame.Row<T>(call.out, row) = FoldLanes<Op>(d, total);
  }
}

// The columns from `first` on, as many as `totals` hold, or `count` in one.
template <typename Op, typename T, typename... V>
HWY_INLINE void FoldStrip(const Call& call, const Frame& frame, int64_t first,
                          int64_t count, V... totals) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const bool whole = sizeof...(V) > 1 || count == kLanes;
  const char* row = frame.Row<char>(call.in[0], 0) + first * sizeof(T);
  const int64_t stride = call.in[0].row_stride;
  for (int64_t i = 0, rows = frame[call.rows]; i < rows; ++i) {
    const T* x = reinterpret_cast<const T*>(row + i * stride);
    ((totals = Op::Apply(d, totals,
                         whole ? hn::LoadU(d, x) : hn::LoadN(d, x, count)),
      x += kLanes),
     ...);
  }
  T* out = frame.Row<T>(call.out, 0) + first;
  ((whole ? hn::StoreU(totals, d, out) : hn::StoreN(totals, d, out, count),
    out += kLanes),
   ...);
}

template <typename Op, typename T>
void FoldColumns(const Call& call, const Frame& frame) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const auto e = hn::Set(d, *frame.Row<T>(call.in[1], 0));
  const int64_t columns = frame[call.columns];
  int64_t i = 0;
  for (; i + 4 * kLanes <= columns; i += 4 * kLanes) {
    FoldStrip<Op, T>(call, frame, i, kLanes, e, e, e, e);
  }
  for (; i < columns; i += kLanes) {
    FoldStrip<Op, T>(call, frame, i, std::min(kLanes, columns - i), e);
  }
}

inline int64_t FirstBeyond(const float* x, int64_t count, float mark,
                           bool above) {
  const hn::ScalableTag<float> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const auto sign = hn::Set(d, above ? 0.0f : -0.0f);
  const auto limit = hn::Xor(hn::Set(d, mark), sign);
  const auto within = [&](int64_t i) HWY_ATTR {
    return hn::Le(hn::Xor(hn::LoadU(d, x + i), sign), limit);
  };
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    const auto low = within(i);
    const auto high = within(i + kLanes);
    if (hn::AllTrue(d, hn::And(low, high))) continue;
    return hn::AllTrue(d, low)
               ? i + kLanes + hn::FindKnownFirstTrue(d, hn::Not(high))
               : i + hn::FindKnownFirstTrue(d, hn::Not(low));
  }
  while (i < count && (above ? x[i] <= mark : x[i] >= mark)) ++i;
  return i;
}

inline void RunningSums(const float* x, int64_t count, double* totals,
                        float* sums) {
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  constexpr int64_t kLanes = hn::MaxLanes(wide);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto total = hn::Add(hn::LoadU(wide, totals + i),
                               hn::PromoteTo(wide, hn::LoadU(narrow, x + i)));
    hn::StoreU(total, wide, totals + i);
    hn::StoreU(hn::DemoteTo(narrow, total), narrow, sums + i);
  }
  for (; i < count; ++i) sums[i] = static_cast<float>(totals[i] += x[i]);
}

inline void CopyAlternateWords(const Call& call, const Frame& frame) {
  const hn::ScalableTag<uint32_t> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const int64_t columns = frame[call.columns];
  for (int64_t row = 0; row < frame[call.rows]; ++row) {
    const auto* in = frame.Row<uint32_t>(call.in[0], row);
    auto* out = frame.Row<uint32_t>(call.out, row);
    for (int64_t i = 0; i < columns; i += kLanes) {
      // Nothing may lie behind the last element.
      const int64_t words = 2 * (columns - i) - 1;
      if (words >= 2 * kLanes) {
        hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, in + 2 * i + kLanes),
                                  hn::LoadU(d, in + 2 * i)),
                   d, out + i);
        continue;
      }
      const auto high = words > kLanes
                            ? hn::LoadN(d, in + 2 * i + kLanes, words - kLanes)
                            : hn::Zero(d);
      hn::StoreN(hn::ConcatEven(d, high, hn::LoadN(d, in + 2 * i, words)), d,
                 out + i, columns - i);
    }
  }
}

inline void GatherWords(const Call& call, const Frame& frame) {
  const hn::ScalableTag<uint32_t> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const auto& [source, offsets, unused] = call.in;
  const int64_t rows = frame[call.rows];
  const int64_t columns = frame[call.columns];
  const auto* places = frame.Row<int64_t>(offsets, 0);
  if (rows < 4 || columns < kLanes || source.column_stride != 0 ||
      offsets.row_stride != 0 || offsets.column_stride != 8 ||
      call.out.column_stride != 4) {
    return scalar::GatherLoop(4)(call, frame);
  }
  const hn::ScalableTag<int64_t> wide;
  const int64_t in_step = source.row_stride / 4;
  const int64_t out_step = call.out.row_stride / 4;
  for (int64_t i = 0; i < columns; i += kLanes) {
    const int64_t first = std::min(i, columns - kLanes);
    const auto left = hn::LoadU(wide, places + first);
    const auto right = hn::LoadU(wide, places + first + kLanes / 2);
    const int64_t low = hn::ReduceMin(wide, hn::Min(left, right));
    const int64_t high = hn::ReduceMax(wide, hn::Max(left, right));
    if (high - low >= kLanes) return scalar::GatherLoop(4)(call, frame);
    HWY_ALIGN int32_t lanes[kLanes];
    for (int64_t j = 0; j < kLanes; ++j)
      lanes[j] = static_cast<int32_t>(places[first + j] - low);
    const auto picks = hn::SetTableIndices(d, lanes);
    const uint32_t* from = frame.Row<uint32_t>(source, 0) + low;
    uint32_t* to = frame.Row<uint32_t>(call.out, 0) + first;
    for (int64_t row = 0; row < rows; ++row) {
      const auto near = hn::LoadN(d, from + row * in_step, high - low + 1);
      hn::StoreU(hn::TableLookupLanes(near, picks), d, to + row * out_step);
    }
  }
}

// A block is one or two squares of four, side by side. This is a column of
// each.
template <typename D>
HWY_INLINE hn::Vec<D> LoadColumns(D d, const uint32_t* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, hn::LoadU(half, from + 4 * stride),
                       hn::LoadU(half, from));
  }
}

// `in` is adjacent along rows, `out` along columns, and there is room for a
// block. The last blocks overlap the ones before.
template <typename D>
HWY_INLINE void TransposeWords(D d, const uint32_t* in, int64_t in_stride,
                               uint32_t* out, int64_t out_stride, int64_t rows,
                               int64_t columns) {
  constexpr int64_t kWidth = hn::MaxLanes(D());
  for (int64_t i = 0; i < rows; i += 4) {
    for (int64_t j = 0; j < columns; j += kWidth) {
      const int64_t row = std::min(i, rows - 4);
      const int64_t column = std::min(j, columns - kWidth);
      const uint32_t* from = in + (column * in_stride + row);
      uint32_t* to = out + (row * out_stride + column);
      const auto x0 = LoadColumns(d, from, in_stride);
      const auto x1 = LoadColumns(d, from + in_stride, in_stride);
      const auto x2 = LoadColumns(d, from + 2 * in_stride, in_stride);
      const auto x3 = LoadColumns(d, from + 3 * in_stride, in_stride);
      const auto y0 = hn::InterleaveLower(d, x0, x2);
      const auto y1 = hn::InterleaveLower(d, x1, x3);
      const auto y2 = hn::InterleaveUpper(d, x0, x2);
      const auto y3 = hn::InterleaveUpper(d, x1, x3);
      hn::StoreU(hn::InterleaveLower(d, y0, y1), d, to);
      hn::StoreU(hn::InterleaveUpper(d, y0, y1), d, to + out_stride);
      hn::StoreU(hn::InterleaveLower(d, y2, y3), d, to + 2 * out_stride);
      hn::StoreU(hn::InterleaveUpper(d, y2, y3), d, to + 3 * out_stride);
    }
  }
}

// A copy, turned so that its columns are adjacent in the result if any are.
struct TurnedCopy {
  TurnedCopy(const Call& call, const Frame& frame, int64_t element_bytes)
      : in(call.in[0]),
        out(call.out),
        rows(frame[call.rows]),
        columns(frame[call.columns]) {
    if (out.column_stride == element_bytes) return;
    std::swap(in.row_stride, in.column_stride);
    std::swap(out.row_stride, out.column_stride);
    std::swap(rows, columns);
  }

  Place in;
  Place out;
  int64_t rows;
  int64_t columns;
};

inline void Transpose(const Call& call, const Frame& frame) {
  const auto [in, out, rows, columns] = TurnedCopy(call, frame, 4);
  // Adjacent pairs, such as complex numbers, move as one.
  if (columns == 2 && in.column_stride == 4 && out.column_stride == 4) {
    const char* from = frame.Row<char>(in, 0);
    char* to = frame.Row<char>(out, 0);
    for (int64_t i = 0; i < rows; ++i)
      std::memcpy(to + i * out.row_stride, from + i * in.row_stride, 8);
    return;
  }
  if (call.in[0].column_stride == 8 && call.out.column_stride == 4) {
    CopyAlternateWords(call, frame);
    return;
  }
  if (in.row_stride != 4 || out.column_stride != 4 || rows < 4 || columns < 4) {
    scalar::CopyLoop(4)(call, frame);
    return;
  }
  const auto in_blocks = [&](auto d) HWY_ATTR {
    TransposeWords(d, frame.Row<uint32_t>(in, 0), in.column_stride / 4,
                   frame.Row<uint32_t>(out, 0), out.row_stride / 4, rows,
                   columns);
  };
  // NOLINTNEXTLINE(bugprone-branch-clone): the two are alike only for SSE2.
  columns < 8 ? in_blocks(hn::Full128<uint32_t>())
              : in_blocks(hn::CappedTag<uint32_t, 8>());
}

// Of 16-bit elements, in squares of eight. The last overlap the ones before.
inline void TransposeHalves(const Call& call, const Frame& frame) {
  constexpr int64_t kSide = 8;
  const auto [in, out, rows, columns] = TurnedCopy(call, frame, 2);
  if (in.row_stride != 2 || out.column_stride != 2 || rows < kSide ||
      columns < kSide) {
    scalar::CopyLoop(2)(call, frame);
    return;
  }
  const hn::Full128<uint16_t> d;
  const uint16_t* from = frame.Row<uint16_t>(in, 0);
  auto* to = frame.Row<uint16_t>(out, 0);
  const int64_t in_stride = in.column_stride / 2;
  const int64_t out_stride = out.row_stride / 2;
  for (int64_t i = 0; i < rows; i += kSide) {
    for (int64_t j = 0; j < columns; j += kSide) {
      const int64_t row = std::min(i, rows - kSide);
      const int64_t column = std::min(j, columns - kSide);
      std::array<hn::Vec<decltype(d)>, kSide> x;
#pragma GCC unroll 8
      for (int64_t k = 0; k < kSide; ++k)
        x[k] = hn::LoadU(d, from + (column + k) * in_stride + row);
      // Three perfect shuffles swap the bits of row and column.
#pragma GCC unroll 3
      for (int round = 0; round < 3; ++round) {
        const auto before = x;
#pragma GCC unroll 4
        for (int64_t k = 0; k < kSide / 2; ++k) {
          x[2 * k] = hn::InterleaveLower(d, before[k], before[k + 4]);
          x[2 * k + 1] = hn::InterleaveUpper(d, before[k], before[k + 4]);
        }
      }
#pragma GCC unroll 8
      for (int64_t k = 0; k < kSide; ++k)
        hn::StoreU(x[k], d, to + (row + k) * out_stride + column);
    }
  }
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_BACKENDS_CPU_LOOPS_VECTOR_FOLDS_INL_H_
