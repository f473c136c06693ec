#include "sluice/backends/cpu/loops/block_loops.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "sluice/backends/cpu/loops/targets.h"  // IWYU pragma: keep

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/block_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/destination-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

using FactorTag = hn::ScalableTag<float>;
using WordTag = hn::RebindToUnsigned<FactorTag>;
using CodeTag = hn::RebindToSigned<FactorTag>;

constexpr int64_t kWords = kLanes<float>;

void WidenZeros(const uint8_t* from, int64_t count, float* to) {
  const hn::Rebind<uint8_t, FactorTag> bytes;
  for (int64_t i = 0; i < count; i += kWords) {
    const auto zeros =
        hn::PromoteTo(CodeTag(), hn::LoadN(bytes, from + i, count - i));
    hn::StoreU(hn::ConvertTo(FactorTag(), zeros), FactorTag(), to + i);
  }
}

template <int kBits>
struct Codes {
  static constexpr int kInWord = 32 / kBits;
  static constexpr uint32_t kMask = (1 << kBits) - 1;
  static constexpr float kZero = 1 << (kBits - 1);

  // A code that is masked where it lies needs no shift. It is then too large by
  // a power of two, by which the input is divided. The last is shifted down.
  static constexpr int Excess(int place) {
    return place == kInWord - 1 ? 0 : place * kBits;
  }

  static HWY_INLINE Vector<float> InPlace(hn::Vec<WordTag> words, int place) {
    return AsFloats(
        place == kInWord - 1
            ? hn::ShiftRight<32 - kBits>(words)
            : hn::And(words, hn::Set(WordTag(), kMask << Excess(place))));
  }

  static HWY_INLINE Vector<float> AsFloats(hn::Vec<WordTag> codes) {
    return hn::ConvertTo(FactorTag(), hn::BitCast(CodeTag(), codes));
  }

  // The further vector has the sum of each word's inputs, negated, which its
  // zero is multiplied by.
  static void Arrange(const float* row, int64_t words, float* to) {
    for (int64_t first = 0; first < words;
         first += kWords, to += (kInWord + 1) * kWords) {
      const int64_t count = std::min(words - first, kWords);
      if (count < kWords) std::fill_n(to, (kInWord + 1) * kWords, 0);
      for (int64_t lane = 0; lane < count; ++lane, row += kInWord) {
        float sum = 0;
        SLUICE_UNROLLED for (int place = 0; place < kInWord; ++place) {
          to[place * kWords + lane] =
              row[place] * (1 / static_cast<float>(1 << Excess(place)));
          sum += row[place];
        }
        to[kInWord * kWords + lane] = -sum;
      }
    }
  }

  // Several columns at once keep the adders busy.
  static constexpr int kColumns = 4;

  template <bool kHasZeros, bool kIsWhole>
  static HWY_INLINE void AddWords(const BlockRowProduct& p,
                                  const int64_t (&columns)[kColumns],
                                  int64_t first, const float* input,
                                  Vector<float> (&totals)[kColumns]) {
    constexpr int64_t kWordsAhead = 1024;
    const FactorTag d;
    const int32_t block = p.blocks[first];
    const auto places =
        hn::IndicesFromVec(d, hn::Sub(hn::LoadU(CodeTag(), p.blocks + first),
                                      hn::Set(CodeTag(), block)));
    const auto by_lane = [&](const float* factors, int j) HWY_ATTR {
      return hn::TableLookupLanes(
          hn::LoadU(d, factors + columns[j] * p.factors.stride + block),
          places);
    };
    const auto negated = hn::LoadU(d, input + kInWord * kWords);
    hn::Vec<WordTag> words[kColumns];
    Vector<float> sums[kColumns];
    SLUICE_UNROLLED for (int j = 0; j < kColumns; ++j) {
      const uint32_t* codes = reinterpret_cast<const uint32_t*>(p.codes) +
                              columns[j] * p.words + first;
      __builtin_prefetch(codes + kWordsAhead, /*rw=*/0, /*locality=*/2);
      words[j] = kIsWhole ? hn::LoadU(WordTag(), codes)
                          : hn::LoadN(WordTag(), codes, p.words - first);
      sums[j] = hn::Mul(
          negated, kHasZeros ? by_lane(p.factors.zeros, j) : hn::Set(d, kZero));
    }
    SLUICE_UNROLLED for (int place = 0; place < kInWord; ++place) {
      const auto x = hn::LoadU(d, input + place * kWords);
      SLUICE_UNROLLED for (int j = 0; j < kColumns; ++j) {
        sums[j] = hn::MulAdd(InPlace(words[j], place), x, sums[j]);
      }
    }
    SLUICE_UNROLLED for (int j = 0; j < kColumns; ++j) {
      totals[j] = hn::MulAdd(sums[j], by_lane(p.factors.scales, j), totals[j]);
    }
  }

  template <bool kHasZeros>
  static void MultiplyColumns(const BlockRowProduct& p) {
    const FactorTag d;
    float sums[2 * kWords] = {};
    for (int64_t column = 0; column < p.to.columns; column += kColumns) {
      int64_t columns[kColumns];
      Vector<float> totals[kColumns];
      SLUICE_UNROLLED for (int j = 0; j < kColumns; ++j) {
        columns[j] = std::min(column + j, p.to.columns - 1);
        totals[j] = hn::Zero(d);
      }
      const float* input = p.input;
      int64_t first = 0;
      for (; first + kWords <= p.words;
           first += kWords, input += (kInWord + 1) * kWords) {
        AddWords<kHasZeros, true>(p, columns, first, input, totals);
      }
      if (first < p.words)
        AddWords<kHasZeros, false>(p, columns, first, input, totals);
      SLUICE_UNROLLED for (int j = 0; j < kColumns; ++j) {
        sums[columns[j]] = hn::ReduceSum(d, totals[j]);
      }
    }
    Vector<float> tile[1][2] = {
        {hn::LoadU(d, sums), hn::LoadU(d, sums + kWords)}};
    StoreTile<float>(tile, p.to, {1, 0, 0});
  }

  static void MultiplyRow(const BlockRowProduct& p) {
    (p.factors.zeros != nullptr ? MultiplyColumns<true>
                                : MultiplyColumns<false>)(p);
  }

  static void Widen(const BlockPanels& p, float* to) {
    const FactorTag d;
    const int64_t stride = p.factors.stride;
    for (int64_t vector = 0; vector < 2 * p.panels; ++vector) {
      const int64_t column = vector * kWords;
      float* out =
          to + (vector / 2 * p.words * kInWord * 2 + vector % 2) * kWords;
      for (int64_t word = 0; word < p.words; ++word) {
        const int64_t at = p.blocks[word] * stride + column;
        const auto scale = hn::LoadU(d, p.factors.scales + at);
        const auto zero = p.factors.zeros != nullptr
                              ? hn::LoadU(d, p.factors.zeros + at)
                              : hn::Set(d, kZero);
        auto codes = hn::LoadU(WordTag(), p.codes + word * stride + column);
        SLUICE_UNROLLED for (int place = 0; place < kInWord; ++place) {
          const auto code = AsFloats(hn::And(codes, hn::Set(WordTag(), kMask)));
          hn::StoreU(hn::Mul(hn::Sub(code, zero), scale), d, out);
          codes = hn::ShiftRight<kBits>(codes);
          out += 2 * kWords;
        }
      }
    }
  }

  static constexpr BlockLoops Loops() {
    return {kWords, &Arrange, &MultiplyRow, &Widen, &WidenZeros};
  }
};

BlockLoops FindBlockLoops(int64_t bits) {
  return bits == 4 ? Codes<4>::Loops() : Codes<8>::Loops();
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::cpu::simd {

HWY_EXPORT(FindBlockLoops);

BlockLoops BlockLoopsFor(int64_t bits) {
  return HWY_DYNAMIC_DISPATCH(FindBlockLoops)(bits);
}

}  // namespace sluice::cpu::simd
#endif  // HWY_ONCE
