// A library may refuse, when it is called, an algorithm that its heuristic has
// offered. So each is called once before it is chosen, into a capture that is
// thrown away, with made-up addresses for the operands.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_TRIAL_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_TRIAL_H_

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cuda {

// False if the library turns the algorithm down. One that cannot be tried
// passes, so that the choice depends neither on other threads nor on free
// memory.
absl::StatusOr<bool> PassesTrial(const Gpu& gpu, Algorithm& algorithm,
                                 const lowering::LibraryStep& step);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_TRIAL_H_
