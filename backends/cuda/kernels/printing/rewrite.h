// Fused steps derived from others, to suit a kernel's shape.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_REWRITE_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_REWRITE_H_

#include <cstdint>

#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/view.h"

namespace sluice::cuda {

// The same work without a reduction, with the store's most contiguous axis
// last. A plain copy moves unsigned integers, which need no conversion.
lowering::FusedStep NormalizedMap(lowering::FusedStep step);

// The two halves of a step whose only reduction is `reduce`. The first stores
// that, row-major. The second combines `splits` such arrays, which lie one
// after another, and does the rest.
lowering::FusedStep UpToReduction(lowering::FusedStep step, int32_t reduce,
                                  lowering::Address partials);
lowering::FusedStep FromPartials(lowering::FusedStep step, int32_t reduce,
                                 lowering::Address partials, int64_t splits);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_REWRITE_H_
