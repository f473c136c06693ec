// The kernels that a program needs on an H100, found without one.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_KERNELS_PROGRAM_KERNELS_H_
#define SLUICE_TESTS_BACKENDS_CUDA_KERNELS_PROGRAM_KERNELS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/ir/program.h"

namespace sluice::cuda {

// One for each launch, in the plan's order. The libraries are taken to accept
// every product and convolution of floats.
absl::StatusOr<std::vector<Kernel>> KernelsOf(const Program& program,
                                              const Chip& chip = {});

}  // namespace sluice::cuda

#endif  // SLUICE_TESTS_BACKENDS_CUDA_KERNELS_PROGRAM_KERNELS_H_
