// How a product is divided among blocks and threads.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_PRODUCT_TILING_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_PRODUCT_TILING_H_

#include <cstdint>

#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/shapes/contraction.h"

namespace sluice::cuda {

// One block's work: see MultiplyTile in product_prelude.cc.
struct Tile {
  int rows;
  int columns;
  int thread_rows;
  int thread_columns;
  int depth;  // Of one trip.
  int groups;

  int threads() const {
    return rows / thread_rows * (columns / thread_columns) * groups;
  }
  int stages() const;
};

inline constexpr int kMostSplits = 32;

struct Tiling {
  Tile tile;
  int64_t down;    // Tiles along the rows.
  int64_t across;  // Tiles along the columns.
  int64_t splits;  // Of the depth.
  int64_t trips;   // In each split.
};

// The one with the least estimated time.
Tiling ChooseTiling(const Contraction& product, const Chip& chip);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_PRODUCT_TILING_H_
