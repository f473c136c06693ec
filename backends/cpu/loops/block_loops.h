// The inner loops of products with weights in blocks, as prim::Dequantize has
// them. They read the codes in words of 32 bits, and compute in f32.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_BLOCK_LOOPS_H_
#define SLUICE_BACKENDS_CPU_LOOPS_BLOCK_LOOPS_H_

#include <cstddef>
#include <cstdint>

#include "sluice/backends/cpu/loops/product_loops.h"

namespace sluice::cpu::simd {

// What the blocks of some rows of codes have. Whole vectors can be read from
// any element on.
struct BlockFactors {
  const float* scales = nullptr;
  const float* zeros = nullptr;  // Null for the default.
  int64_t stride = 0;
};

// One row of input by the rows of codes for `to.columns` columns, two vectors
// at most. Each lane takes a word, and the factors have a row for each column.
struct BlockRowProduct {
  const float* input = nullptr;  // As `arrange` writes it.
  const std::byte* codes = nullptr;
  int64_t words = 0;  // Of each row.
  // By word, and up to a whole vector: its block.
  const int32_t* blocks = nullptr;
  BlockFactors factors;
  Destination to;
};

// Codes and factors that have been transposed, so that each lane takes a
// column.
struct BlockPanels {
  const uint32_t* codes = nullptr;  // With the stride of the factors.
  int64_t words = 0;
  const int32_t* blocks = nullptr;
  BlockFactors factors;
  int64_t panels = 0;
};

struct BlockLoops {
  int64_t lanes = 0;
  // For each vector of words, it writes one vector for each code of a word, and
  // one more.
  void (*arrange)(const float* row, int64_t words, float* to) = nullptr;
  void (*multiply_row)(const BlockRowProduct& product) = nullptr;
  // Writes the panels as f32, one after another.
  void (*widen)(const BlockPanels& panels, float* to) = nullptr;
  // It writes whole vectors.
  void (*widen_zeros)(const uint8_t* from, int64_t count, float* to) = nullptr;
};

// For 4 or 8 bits.
BlockLoops BlockLoopsFor(int64_t bits);

}  // namespace sluice::cpu::simd

#endif  // SLUICE_BACKENDS_CPU_LOOPS_BLOCK_LOOPS_H_
