// Each element becomes one unsigned number, with its rank in the high half and
// its position in the low. No two are equal, so any sort is stable.
//
// To find the first few, candidates gather in a small buffer. Whenever that is
// full it keeps only the best, and the worst of those is the mark to beat.

#include "sluice/backends/cpu/sort.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <type_traits>

#include "hwy/contrib/sort/vqsort.h"
#include "sluice/backends/cpu/host_memory.h"
#include "sluice/backends/cpu/loops/vector_loops.h"
#include "sluice/backends/cpu/workers.h"

namespace sluice::cpu {
namespace {

// An unsigned number of 32 or 64 bits that is in the same order as the element.
template <typename T>
auto RankOf(T element) {
  using Rank = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Rank kTopBit = Rank{1} << (8 * sizeof(Rank) - 1);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Rank>(element) + (std::is_signed_v<T> ? kTopBit : 0);
  } else {
    const auto x = +element + 0;  // Adding turns -0 into 0.
    const auto bits = std::bit_cast<Rank>(x);
    const Rank flipped = -(bits / kTopBit) | kTopBit;
    return std::isnan(x) ? ~Rank{0} : bits ^ flipped;
  }
}

struct NarrowEntries {
  using Entry = uint64_t;
  static Entry Make(uint64_t rank, uint64_t position) {
    return rank << 32 | position;
  }
  static uint64_t Rank(Entry entry) { return entry >> 32; }
  static int64_t Position(Entry entry) { return static_cast<uint32_t>(entry); }
};

struct WideEntries {
  using Entry = hwy::uint128_t;
  static Entry Make(uint64_t rank, uint64_t position) {
    return {.lo = position, .hi = rank};
  }
  static uint64_t Rank(Entry entry) { return entry.hi; }
  static int64_t Position(Entry entry) {
    return static_cast<int64_t>(entry.lo);
  }
};

class SortKernel final : public Kernel {
 public:
  SortKernel(const lowering::SortStep& step, lowering::Address workspace,
             int threads)
      : step_(step),
        workspace_(workspace),
        is_wide_(ByteSize(step.dtype) == 8 ||
                 step.length > std::numeric_limits<uint32_t>::max()),
        capacity_(std::min(step.length,
                           step.count + std::max(step.count, kLeastSpare))),
        part_bytes_(Aligned(capacity_ * (is_wide_ ? 16 : 8))) {
    const double row_ns = kSkipNs * static_cast<double>(step.length) +
                          kSortNs * static_cast<double>(capacity_);
    cost_ = Cost::Divisible(row_ns * static_cast<double>(step.rows),
                            std::min<int64_t>(threads, step.rows));
  }

  int64_t workspace_bytes() const { return cost_.threads * part_bytes_; }

  void Run(Context& context) const override {
    const int parts = cost_.threads;
    ParallelFor(parts, parts, [&](int64_t first, int64_t end) {
      std::byte* buffer = context.At(workspace_) + first * part_bytes_;
      VisitDType(step_.dtype, [&]<typename Stored>(std::type_identity<Stored>) {
        using T =
            std::conditional_t<std::is_same_v<Stored, bool>, uint8_t, Stored>;
        const auto sort_row = is_wide_ ? &SortKernel::SortRow<T, WideEntries>
                                       : &SortKernel::SortRow<T, NarrowEntries>;
        for (int64_t row = step_.rows * first / parts;
             row < step_.rows * end / parts; ++row) {
          (this->*sort_row)(context, row, buffer);
        }
      });
    });
  }

 private:
  static constexpr int64_t kLeastSpare = 15;
  // Guesses, for one element.
  static constexpr double kSkipNs = 0.2;
  static constexpr double kSortNs = 10;

  template <typename T, typename Entries>
  void SortRow(const Context& context, int64_t row, std::byte* buffer) const {
    const int64_t length = step_.length;
    const int64_t count = step_.count;
    const bool descending = step_.descending;
    const T* x =
        reinterpret_cast<const T*>(context.At(step_.input)) + row * length;
    auto* entries = reinterpret_cast<Entries::Entry*>(buffer);
    const auto rank_at = [&](int64_t i) {
      return descending ? ~RankOf(x[i]) : RankOf(x[i]);
    };

    int64_t size = 0;
    for (; size < capacity_; ++size)
      entries[size] = Entries::Make(rank_at(size), size);
    for (int64_t i = size; i < length;) {
      hwy::VQSelect(entries, size, count - 1, hwy::SortAscending());
      const auto mark = entries[count - 1];
      for (size = count; i < length && size < capacity_; ++i) {
        if constexpr (std::is_same_v<T, float>) {
          i += find_beyond_(x + i, length - i, x[Entries::Position(mark)],
                            descending);
          if (i == length) break;
        }
        const uint64_t rank = rank_at(i);
        entries[size] = Entries::Make(rank, i);
        size += rank < Entries::Rank(mark);
      }
    }
    hwy::VQSort(entries, size, hwy::SortAscending());
    std::transform(
        entries, entries + count,
        reinterpret_cast<int64_t*>(context.At(step_.output)) + row * count,
        Entries::Position);
  }

  lowering::SortStep step_;
  lowering::Address workspace_;
  bool is_wide_;
  int64_t capacity_;  // Of the buffer, in entries.
  int64_t part_bytes_;
  simd::FindBeyond find_beyond_ = simd::BestFindBeyond();
};

}  // namespace

int64_t SortWorkspaceBytes(const lowering::SortStep& step, int threads) {
  return SortKernel(step, {}, threads).workspace_bytes();
}

KernelPtr CompileSort(const lowering::SortStep& step,
                      lowering::Address workspace, int threads) {
  return std::make_unique<SortKernel>(step, workspace, threads);
}

}  // namespace sluice::cpu
