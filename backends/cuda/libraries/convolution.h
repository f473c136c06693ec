// Convolutions on cuDNN, through its graph interface.
//
// Unlike the older one, that says whether a shape is supported before anything
// runs, takes uneven padding and an operand's true alignment, and tells which
// engines round or reorder their sums. All operands are channels-last.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_CONVOLUTION_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_CONVOLUTION_H_

#include <memory>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cuda {

struct Cudnn;

absl::StatusOr<std::unique_ptr<Library<lowering::ConvStep>>> StartConvolutions(
    const Gpu& gpu, const Cudnn& api, bool allow_tf32);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_CONVOLUTION_H_
