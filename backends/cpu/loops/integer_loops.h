// The inner loops of exact products of 8-bit integers, with VNNI where this
// machine has it.
//
// Their panels are as wide as those of f32. One starts with the i32 sum of each
// column. Then come its rows in fours, each column's four elements adjacent.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_INTEGER_LOOPS_H_
#define SLUICE_BACKENDS_CPU_LOOPS_INTEGER_LOOPS_H_

#include <cstddef>
#include <cstdint>

#include "sluice/ir/dtype.h"

namespace sluice::cpu::simd {

inline constexpr int64_t kQuad = 4;

// As lowering::Epilogue. The pointers start at the panel's first column.
struct IntegerDestination {
  std::byte* data = nullptr;
  DType dtype = kI32;  // Or f32, u8 or i8, all of which have a scale.
  int64_t stride = 0;
  int64_t columns = 0;

  const int32_t* bias = nullptr;
  const float* scale = nullptr;
  int64_t scale_stride = 0;
  const float* offset = nullptr;
  bool relu = false;
  int32_t zero = 0;
};

// [rows, 4 * quads] by one panel. The next panel follows it in memory.
struct IntegerProduct {
  int64_t rows = 0;
  int64_t quads = 0;
  const uint8_t* left = nullptr;
  int64_t left_stride = 0;
  // Whether `left` is 128 above the numbers that it stands for.
  bool is_shifted = false;
  const std::byte* panel = nullptr;
  IntegerDestination to;
};

struct IntegerLoops {
  void (*multiply)(const IntegerProduct& product) = nullptr;
  // From `4 * quads` adjacent rows, each as wide as a panel. It adds to `sums`.
  void (*pack)(const int8_t* rows, int64_t quads, int8_t* to,
               int32_t* sums) = nullptr;
  // Adds 128 to each of `count` i8, which makes them u8.
  void (*shift)(const std::byte* from, int64_t count, std::byte* to) = nullptr;
};

IntegerLoops BestIntegerLoops();

}  // namespace sluice::cpu::simd

#endif  // SLUICE_BACKENDS_CPU_LOOPS_INTEGER_LOOPS_H_
