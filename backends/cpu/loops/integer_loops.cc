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

// Takes the sums of one panel's tiles to their destination.
class SumStore {
 public:
  explicit SumStore(const IntegerDestination& to) : to_(to) {
    if (to.dtype == kI32) return;
    const FloatTag d;
    for (int64_t column = 0; column < kPanelWidth; column += kSums) {
      const int64_t start = std::min(column, to.columns);
      const auto load = [&](const float* values) HWY_ATTR {
        return hn::LoadN(d, values + start, to.columns - start);
      };
      const auto scale =
          to.scale_stride == 0 ? hn::Set(d, *to.scale) : load(to.scale);
      // Adding -0 changes nothing.
      const auto offset =
          to.offset != nullptr ? load(to.offset) : hn::Set(d, -0.0F);
      hn::Store(scale, d, scales_ + column);
      hn::Store(offset, d, offsets_ + column);
      is_plain_ &= to.offset == nullptr && hn::AllTrue(d, hn::IsFinite(scale));
    }
  }

  HWY_NOINLINE void operator()(const int32_t* tile, int64_t row,
                               int64_t rows) const {
    row *= to_.stride;
    if (to_.dtype == kI32) {
      StoreWhole(tile, rows, reinterpret_cast<int32_t*>(to_.data) + row);
    } else if (to_.dtype == kF32) {
      StoreScaled(tile, rows, reinterpret_cast<float*>(to_.data) + row);
    } else if (auto* out = reinterpret_cast<uint8_t*>(to_.data) + row;
               is_plain_) {
      StoreQuantized<true>(tile, rows, out);
    } else {
      StoreQuantized<false>(tile, rows, out);
    }
  }

 private:
  using FloatTag = hn::ScalableTag<float>;

  // Stores what `finish` makes of each vector of sums, given its column.
  template <typename Out>
  HWY_INLINE void Store(const int32_t* tile, int64_t rows, Out* out,
                        auto finish) const {
    const hn::Rebind<Out, SumTag> d;
    const int64_t stride = to_.stride;
    const int64_t columns = to_.columns;
    for (; rows > 0; --rows, tile += kPanelWidth, out += stride) {
      const auto low = finish(hn::Load(SumTag(), tile), 0);
      const auto high = finish(hn::Load(SumTag(), tile + kSums), kSums);
      if (columns == kPanelWidth) {
        hn::StoreU(low, d, out);
        hn::StoreU(high, d, out + kSums);
      } else {
        hn::StoreN(low, d, out, columns);
        if (columns > kSums) hn::StoreN(high, d, out + kSums, columns - kSums);
      }
    }
  }

  template <bool kHasOffset>
  HWY_INLINE auto Scaled(hn::Vec<SumTag> sums, int64_t column) const {
    const FloatTag d;
    const auto x =
        hn::Mul(hn::ConvertTo(d, sums), hn::Load(d, scales_ + column));
    return kHasOffset ? hn::Add(x, hn::Load(d, offsets_ + column)) : x;
  }

  void StoreWhole(const int32_t* tile, int64_t rows, int32_t* out) const {
    const auto floor = hn::Set(SumTag(), to_.relu ? 0 : INT32_MIN);
    Store(tile, rows, out, [&](auto sums, int64_t /*column*/) HWY_ATTR {
      return hn::Max(sums, floor);
    });
  }

  void StoreScaled(const int32_t* tile, int64_t rows, float* out) const {
    const bool relu = to_.relu;
    Store(tile, rows, out, [&](auto sums, int64_t column) HWY_ATTR {
      const auto x = Scaled<true>(sums, column);
      return relu ? hn::Max(hn::Zero(FloatTag()), x) : x;
    });
  }

  // Stores i8 too, as its bits.
  template <bool kIsPlain>
  void StoreQuantized(const int32_t* tile, int64_t rows, uint8_t* out) const {
    // Adding this rounds a small float, and leaves it in the lowest bits.
    constexpr float kRounder = 3 << 22;
    const FloatTag d;
    const int32_t lowest = to_.dtype == kI8 ? INT8_MIN : 0;
    const auto bound = [&](int32_t code) HWY_ATTR {
      return hn::Set(d, static_cast<float>(code - to_.zero));
    };
    const auto floor = bound(to_.relu ? std::max(lowest, to_.zero) : lowest);
    const auto ceiling = bound(lowest + UINT8_MAX);
    const auto zero = hn::Set(SumTag(), to_.zero);
    Store(tile, rows, out, [&](auto sums, int64_t column) HWY_ATTR {
      const auto x = Scaled<!kIsPlain>(sums, column);
      const auto rounded =
          hn::Add(hn::Min(hn::Max(x, floor), ceiling), hn::Set(d, kRounder));
      auto codes = hn::Add(hn::BitCast(SumTag(), rounded), zero);
      if (!kIsPlain) {
        codes =
            hn::IfThenZeroElse(hn::RebindMask(SumTag(), hn::IsNaN(x)), codes);
      }
      return hn::TruncateTo(hn::Rebind<uint8_t, SumTag>(),
                            hn::BitCast(hn::RebindToUnsigned<SumTag>(), codes));
    });
  }

  HWY_ALIGN float scales_[kPanelWidth];
  HWY_ALIGN float offsets_[kPanelWidth];
  const IntegerDestination& to_;
  // Without an offset, and with scales that cannot give NaN.
  bool is_plain_ = true;
};

// Each tile fetches its share of the next panel, `fetch_step` for each quad.
template <int kRows>
void MultiplyIntegerTile(const IntegerProduct& p, int64_t row,
                         const int32_t* start, const std::byte* fetch,
                         int64_t fetch_step, const SumStore& store) {
  constexpr int kVectors = 2;
  const SumTag d;
  Vector<int32_t> sums[kRows][kVectors];
  SLUICE_FOR_TILE(i, j) sums[i][j] = hn::Load(d, start + j * kSums);
  const int64_t stride = p.left_stride;
  const uint8_t* left = p.left + row * stride;
  const auto* right =
      reinterpret_cast<const int8_t*>(p.panel) + kPanelWidth * kQuad;
#pragma GCC unroll 2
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
  store(tile, row, kRows);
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
  const SumStore store(p.to);
  // The tiles share the rows evenly, as a short one is slow.
  const int64_t tiles = (p.rows + kTileRows - 1) / kTileRows;
  const int64_t step = (kPanelWidth * kQuad + tiles - 1) / tiles;
  const std::byte* next = p.panel + (p.quads + 1) * kPanelWidth * kQuad;
  for (int64_t left = tiles, row = 0; left > 0;
       --left, next += step * p.quads) {
    const int64_t rows =
        p.rows - row == left * kTileRows ? kTileRows : (p.rows - row) / left;
    kByRows[rows - 1](p, row, start, next, step, store);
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
