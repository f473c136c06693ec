// What a step means, element by element, in the reference's arithmetic.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_KERNELS_EVALUATE_STEP_H_
#define SLUICE_TESTS_BACKENDS_CUDA_KERNELS_EVALUATE_STEP_H_

#include <vector>

#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/ir/array.h"

namespace sluice::cuda {

// The buffers after a fused step, a scan, a scatter, or attention or its
// gradient.
std::vector<Array> EvaluateStep(const lowering::Work& work,
                                const std::vector<Array>& buffers);

}  // namespace sluice::cuda

#endif  // SLUICE_TESTS_BACKENDS_CUDA_KERNELS_EVALUATE_STEP_H_
