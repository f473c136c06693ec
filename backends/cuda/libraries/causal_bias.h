// Tells from the code of an attention's bias that it is the causal mask.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_CAUSAL_BIAS_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_CAUSAL_BIAS_H_

#include "sluice/backends/lowering/plan/fused_step.h"

namespace sluice::cuda {

// True only if the scores are square, and in every batch the bias is 0 up to
// the diagonal and hides all that is beyond it. It reads no tensor to find out,
// so a mask that is loaded never passes.
bool IsCausalBias(const lowering::FusedStep& bias);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_CAUSAL_BIAS_H_
