#include "sluice/backends/cpu/loops/integer_loops.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#define SLUICE_USES_VNNI
#include "sluice/backends/cpu/loops/targets.h"  // IWYU pragma: keep

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/integer_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/destination-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

using SumTag = hn::ScalableTag<int32_t>;
using WeightTag = hn::Repartition<int8_t, SumTag>;
using InputTag = hn::Repartition<uint8_t, SumTag>;

constexpr int64_t kSums = kLanes<int32_t>;
constexpr int64_t kPanelWidth = 2 * kSums;
// Without VNNI, the bytes are taken apart in further registers.
constexpr int kTileRows = HWY_TARGET <= HWY_AVX3 ? 8 : 4;

// Of one vector of columns, in each of a tile's rows.
template <typename Out>
HWY_INLINE void Rescale(const int32_t* sums, int64_t rows, int64_t column,
                        const IntegerDestination& to, Out* out) {
  const hn::ScalableTag<float> d;
  const size_t count = std::min(to.columns - column, kSums);
  const auto scale = to.scale_stride == 0
                         ? hn::Set(d, *to.scale)
                         : hn::LoadN(d, to.scale + column, count);
  // Adding -0 changes nothing.
  const auto offset = to.offset != nullptr
                          ? hn::LoadN(d, to.offset + column, count)
                          : hn::Set(d, -0.0F);
  const auto zero = hn::Set(d, to.zero);
  const bool relu = to.relu;
  const int64_t stride = to.stride;
  const hn::Rebind<Out, SumTag> stored;
  for (; rows > 0; --rows, sums += kPanelWidth, out += stride) {
    auto x = hn::ConvertTo(d, hn::Load(SumTag(), sums));
    x = hn::Add(hn::Mul(x, scale), offset);
    if (relu) x = hn::Max(hn::Zero(d), x);
    hn::Vec<decltype(stored)> result;
    if constexpr (sizeof(Out) == 1) {
      x = hn::Add(hn::Round(x), zero);
      x = hn::Min(hn::IfThenZeroElse(hn::IsNaN(x), x), hn::Set(d, 255));
      result = hn::DemoteTo(
          stored, hn::ConvertInRangeTo(SumTag(), hn::Max(x, hn::Set(d, -128))));
    } else {
      result = x;
    }
    if (count == kSums) {
      hn::StoreU(result, stored, out);
    } else {
      hn::StoreN(result, stored, out, count);
    }
  }
}

HWY_NOINLINE void StoreSums(const int32_t* tile, int64_t row, int64_t rows,
                            const IntegerDestination& to) {
  for (int64_t column = 0; column < to.columns; column += kSums) {
    const int32_t* sums = tile + column;
    std::byte* out = to.data + (row * to.stride + column) * ByteSize(to.dtype);
    if (to.dtype == kF32) {
      Rescale(sums, rows, column, to, reinterpret_cast<float*>(out));
    } else if (to.dtype == kU8) {
      Rescale(sums, rows, column, to, reinterpret_cast<uint8_t*>(out));
    } else if (to.dtype == kI8) {
      Rescale(sums, rows, column, to, reinterpret_cast<int8_t*>(out));
    } else {
      for (int64_t i = 0; i < rows; ++i) {
        auto x = hn::Load(SumTag(), sums + i * kPanelWidth);
        if (to.relu) x = hn::Max(hn::Zero(SumTag()), x);
        hn::StoreN(x, SumTag(), reinterpret_cast<int32_t*>(out) + i * to.stride,
                   to.columns - column);
      }
    }
  }
}

// Each tile fetches its share of the next panel, `fetch_step` for each quad.
template <int kRows>
void MultiplyIntegerTile(const IntegerProduct& p, int64_t row,
                         const int32_t* start, const std::byte* fetch,
                         int64_t fetch_step) {
  constexpr int kVectors = 2;
  const SumTag d;
  Vector<int32_t> sums[kRows][kVectors];
  SLUICE_FOR_TILE(i, j) sums[i][j] = hn::Load(d, start + j * kSums);
  const int64_t stride = p.left_stride;
  const uint8_t* left = p.left + row * stride;
  const auto* right =
      reinterpret_cast<const int8_t*>(p.panel) + kPanelWidth * kQuad;
  for (const uint8_t* end = left + p.quads * kQuad; left != end;
       left += kQuad, right += kPanelWidth * kQuad, fetch += fetch_step) {
    __builtin_prefetch(fetch, /*rw=*/0, /*locality=*/2);
    const hn::Vec<WeightTag> weights[kVectors] = {
        hn::LoadU(WeightTag(), right),
        hn::LoadU(WeightTag(), right + kSums * kQuad)};
    SLUICE_FOR_TILE(i, j) {
      int32_t quad = 0;
      std::memcpy(&quad, left + i * stride, kQuad);
      sums[i][j] = hn::SumOfMulQuadAccumulate(
          d, hn::BitCast(InputTag(), hn::Set(d, quad)), weights[j], sums[i][j]);
      // Left to move this past later loads, GCC runs out of registers.
      asm volatile("" : "+v"(sums[i][j].raw));
    }
  }
  HWY_ALIGN int32_t tile[kRows * kPanelWidth];
  SLUICE_FOR_TILE(i, j)
  hn::Store(sums[i][j], d, tile + i * kPanelWidth + j * kSums);
  StoreSums(tile, row, kRows, p.to);
}

template <int... kIndex>
constexpr auto IntegerTiles(std::integer_sequence<int, kIndex...> /*rows*/) {
  return std::array{&MultiplyIntegerTile<kIndex + 1>...};
}

void MultiplyIntegers(const IntegerProduct& p) {
  static constexpr auto kByRows =
      IntegerTiles(std::make_integer_sequence<int, kTileRows>());
  const SumTag d;
  HWY_ALIGN int32_t start[kPanelWidth];
  for (int64_t column = 0; column < kPanelWidth; column += kSums) {
    auto sum = p.to.bias != nullptr && column < p.to.columns
                   ? hn::LoadN(d, p.to.bias + column, p.to.columns - column)
                   : hn::Zero(d);
    if (p.is_shifted) {
      const auto* columns = reinterpret_cast<const int32_t*>(p.panel) + column;
      sum = hn::Sub(sum, hn::ShiftLeft<7>(hn::LoadU(d, columns)));
    }
    hn::Store(sum, d, start + column);
  }
  // The tiles share the rows evenly, as a short one is slow.
  const int64_t tiles = (p.rows + kTileRows - 1) / kTileRows;
  const int64_t step = (kPanelWidth * kQuad + tiles - 1) / tiles;
  const std::byte* next = p.panel + (p.quads + 1) * kPanelWidth * kQuad;
  for (int64_t left = tiles, row = 0; left > 0;
       --left, next += step * p.quads) {
    const int64_t rows =
        p.rows - row == left * kTileRows ? kTileRows : (p.rows - row) / left;
    kByRows[rows - 1](p, row, start, next, step);
    row += rows;
  }
}

void PackIntegers(const int8_t* rows, int64_t quads, int8_t* to,
                  int32_t* sums) {
  const hn::CappedTag<int8_t, kPanelWidth> row;
  const auto ones = hn::Set(InputTag(), 1);
  for (; quads > 0; --quads, rows += kPanelWidth * kQuad) {
    hn::StoreInterleaved4(hn::LoadU(row, rows),
                          hn::LoadU(row, rows + kPanelWidth),
                          hn::LoadU(row, rows + 2 * kPanelWidth),
                          hn::LoadU(row, rows + 3 * kPanelWidth), row, to);
    for (int64_t j = 0; j < kPanelWidth; j += kSums, to += kSums * kQuad) {
      const auto sum =
          hn::SumOfMulQuadAccumulate(SumTag(), ones, hn::LoadU(WeightTag(), to),
                                     hn::LoadU(SumTag(), sums + j));
      hn::StoreU(sum, SumTag(), sums + j);
    }
  }
}

void ShiftIntegers(const std::byte* from, int64_t count, std::byte* to) {
  const InputTag d;
  const auto* in = reinterpret_cast<const uint8_t*>(from);
  auto* out = reinterpret_cast<uint8_t*>(to);
  for (int64_t i = 0; i < count; i += kSums * kQuad) {
    hn::StoreN(hn::Xor(hn::LoadN(d, in + i, count - i), hn::Set(d, 128)), d,
               out + i, count - i);
  }
}

IntegerLoops FindIntegerLoops() {
  return {&MultiplyIntegers, &PackIntegers, &ShiftIntegers};
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::cpu::simd {

HWY_EXPORT(FindIntegerLoops);

IntegerLoops BestIntegerLoops() {
  return HWY_DYNAMIC_DISPATCH(FindIntegerLoops)();
}

}  // namespace sluice::cpu::simd
#endif  // HWY_ONCE
