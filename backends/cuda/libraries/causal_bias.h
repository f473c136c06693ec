// Tells from the code of an attention's bias that it is the causal mask.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_CAUSAL_BIAS_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_CAUSAL_BIAS_H_

#include "absl/types/span.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cuda {

// True only if the scores are square, and in every batch the bias is 0 up to
// the diagonal and hides all that is beyond it. Of the plan's `buffers`, it may
// read only small constants.
bool IsCausalBias(const lowering::FusedStep& bias,
                  absl::Span<const lowering::Buffer> buffers);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_CAUSAL_BIAS_H_
