// How the threads of a reduction divide its rows among them.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_REDUCTION_LAYOUT_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_REDUCTION_LAYOUT_H_

#include <cstdint>

#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/access.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/team.h"

namespace sluice::cuda {

// A team takes one row, or with packs along a kept axis, `width` rows. In each
// trip, each member holds `slots` packs. If one trip covers the row, values
// stay in registers from pass to pass; otherwise each pass computes its own.
struct ReductionLayout {
  bool across_columns = false;
  int lane_axis = 0;
  int width = 1;
  Team team;
  int slots = 1;
  int64_t teams = 1;
  int64_t positions = 1;  // Packs in the work of one team.

  int64_t trips() const {
    return CeilDiv(positions, int64_t{team.size} * slots);
  }
};

// `alone`: no row will be split among teams, so teams may need to be large.
ReductionLayout ChooseReductionLayout(const Accesses& accesses, bool alone,
                                      const Chip& chip, const Sizes& sizes);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_REDUCTION_LAYOUT_H_
