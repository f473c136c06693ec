// How a fused step is cut into tiles that fit the first-level cache.
//
// A tile spans two of the step's axes, its rows and its columns, and loops run
// along the columns. Either may be a kept axis or a reduced one. The tiling
// depends on the step alone, so results are the same at any thread count.

#ifndef SLUICE_BACKENDS_CPU_FUSED_TILING_H_
#define SLUICE_BACKENDS_CPU_FUSED_TILING_H_

#include <cstdint>

#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/rounding.h"

namespace sluice::cpu {

struct Tiling {
  static constexpr int kNoAxis = -1;

  // The tile's size along any axis of the step.
  int64_t SizeAlong(int axis) const {
    return axis == column_axis ? columns : axis == row_axis ? rows : 1;
  }

  int row_axis = kNoAxis;
  int column_axis = kNoAxis;
  int64_t rows = 1;
  int64_t columns = 1;

  // How many tiles cover the kept axes, and how many the reduced ones.
  int64_t kept_tiles = 1;
  int64_t reduced_tiles = 1;

  // With few long rows, the reduced tiles are summed in this many chunks. Each
  // leaves `chunk_bytes` for each kept tile in the workspace.
  int64_t chunks = 1;
  int64_t chunk_bytes = 0;

  int64_t workspace_bytes() const { return kept_tiles * chunks * chunk_bytes; }
};

Tiling ChooseTiling(const lowering::FusedStep& step);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_FUSED_TILING_H_
