// A library may refuse, when it is called, an algorithm that its heuristic has
// offered. So each is called once before it is chosen, into a capture that is
// thrown away, with made-up addresses for the operands.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_TRIAL_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_TRIAL_H_

#include <cuda.h>

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"

namespace sluice::cuda {

struct TrialOperand {
  CUdeviceptr LibraryPointers::* pointer = nullptr;
  lowering::View view;  // Spans at least what the library touches.
};

std::vector<TrialOperand> TrialOperands(const lowering::LibraryStep& step);

// False if the library turns the algorithm down. One that cannot be tried
// passes, so that the choice depends neither on other threads nor on free
// memory.
absl::StatusOr<bool> PassesTrial(const Gpu& gpu, Algorithm& algorithm,
                                 absl::Span<const TrialOperand> operands);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_TRIAL_H_
