// The loops around a kernel's body, which the generated code instantiates: one
// for a range of items on the CPU, and one for a thread of a CUDA grid.
//
// Both take the launch as 64-bit words: its extents, then for each operand its
// address and its shape. Items are numbered row-major.

#ifndef SLUICE_BACKENDS_KERNEL_LOOPS_H_
#define SLUICE_BACKENDS_KERNEL_LOOPS_H_

#include <cstdint>
#include <type_traits>

#include "sluice/backends/kernel/body.h"

namespace sluice::internal {

// One parameter of a body.
template <typename T>
struct BodyParameter {
  using Element = const T;
  static constexpr int kRank = 0;

  SLUICE_DEVICE static T From(const int64_t* words) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return *reinterpret_cast<const T*>(words[0]);
  }
};

template <typename T, int kAxes>
struct BodyParameter<ArrayView<T, kAxes>> {
  using Element = T;
  static constexpr int kRank = kAxes;

  SLUICE_DEVICE static ArrayView<T, kAxes> From(const int64_t* words) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<T*>(words[0]), words + 1};
  }
};

template <int kRank, typename Unsigned>
SLUICE_DEVICE Coordinates<kRank> Unravel(Unsigned item,
                                         const int64_t* extents) {
  Coordinates<kRank> at;
  for (int axis = kRank - 1; axis > 0; --axis) {
    const auto extent = static_cast<Unsigned>(extents[axis]);
    at.along[axis] = static_cast<int64_t>(item % extent);
    item /= extent;
  }
  at.along[0] = static_cast<int64_t>(item);
  return at;
}

// Calls use(operands...).
template <typename... None, typename Use>
  requires(sizeof...(None) == 0)
SLUICE_DEVICE void Unpack(const int64_t* /*words*/, Use use) {
  use();
}
template <typename First, typename... Rest, typename Use>
SLUICE_DEVICE void Unpack(const int64_t* words, Use use) {
  Unpack<Rest...>(words + 1 + BodyParameter<First>::kRank, [=](Rest... rest) {
    use(BodyParameter<First>::From(words), rest...);
  });
}

SLUICE_DEVICE int64_t Smaller(int64_t a, int64_t b) { return a < b ? a : b; }

struct GridThread {
  uint32_t block;
  uint32_t blocks;
  uint32_t thread;
  uint32_t threads;  // In each block.
};

template <auto kBody, typename Function = decltype(kBody)>
struct BodyLoops {
  static_assert(sizeof(Function) == 0,
                "a kernel returns void, and takes Coordinates<N> and then "
                "ArrayViews and numbers, all by value");
};

template <auto kBody, int kAxes, typename... Parameters>
struct BodyLoops<kBody, void (*)(Coordinates<kAxes>, Parameters...)> {
  static_assert(kAxes >= 1 && kAxes <= 4, "a launch has 1 to 4 extents");
  static_assert((!std::is_reference_v<Parameters> && ...),
                "a kernel takes its operands by value");

  static constexpr int kRank = kAxes;
  static constexpr int kWords =
      (kRank + ... + (1 + BodyParameter<Parameters>::kRank));
  // The one parameter of the CUDA entry point.
  struct Words {
    int64_t words[kWords];
  };
  static_assert(sizeof(Words) <= 4096, "the kernel has too many operands");

  template <template <typename...> class List>
  using ParameterList = List<BodyParameter<Parameters>...>;

  // Items [begin, end).
  [[gnu::flatten]] SLUICE_DEVICE static void RunRange(const int64_t* words,
                                                      int64_t begin,
                                                      int64_t end) {
    Unpack<Parameters...>(words + kRank, [=](Parameters... operands) {
      const int64_t row_length = words[kRank - 1];
      // Each turn takes a rectangle: part of a row, or whole rows. Plain
      // counted loops over it let the compiler vectorise, and hoist work out of
      // rows.
      for (int64_t next = begin; next < end;) {
        const Coordinates<kRank> corner = Unravel<kRank, uint64_t>(next, words);
        const int64_t first = corner[kRank - 1];
        const int64_t width = Smaller(row_length - first, end - next);
        int64_t height = 1;
        if constexpr (kRank > 1) {
          if (width == row_length) {
            height = Smaller(words[kRank - 2] - corner[kRank - 2],
                             (end - next) / row_length);
          }
        }
        for (int64_t row = 0; row < height; ++row) {
          for (int64_t column = 0; column < width; ++column) {
            Coordinates<kRank> at = corner;
            if constexpr (kRank > 1) at.along[kRank - 2] += row;
            at.along[kRank - 1] += column;
            kBody(at, operands...);
          }
        }
        next += height * width;
      }
    });
  }

  // Every item whose number, modulo the grid's thread count, is this thread's.
  SLUICE_DEVICE static void RunThread(const int64_t* words, GridThread self) {
    Unpack<Parameters...>(words + kRank, [=](Parameters... operands) {
      uint64_t items = 1;
      for (int axis = 0; axis < kRank; ++axis) items *= words[axis];
      const uint64_t stride = uint64_t{self.blocks} * self.threads;
      // With fewer than 2^63 items, the sum cannot wrap.
      for (uint64_t item = uint64_t{self.block} * self.threads + self.thread;
           item < items; item += stride) {
        // A GPU divides 32-bit numbers much faster.
        kBody(items <= UINT32_MAX
                  ? Unravel<kRank>(static_cast<uint32_t>(item), words)
                  : Unravel<kRank>(item, words),
              operands...);
      }
    });
  }
};

}  // namespace sluice::internal

#endif  // SLUICE_BACKENDS_KERNEL_LOOPS_H_
