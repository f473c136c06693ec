// Where the backend gets NVIDIA's libraries from. Each is asked for only when a
// program needs it, and tests put a simulation in their place.

#ifndef SLUICE_BACKENDS_CUDA_TOOLKIT_H_
#define SLUICE_BACKENDS_CUDA_TOOLKIT_H_

#include <functional>

#include "absl/status/statusor.h"

namespace sluice::cuda {

class Driver;
struct Nvrtc;
struct CublasLt;
struct Cudnn;
struct Nccl;

// What these return must outlive the backend.
struct Toolkit {
  std::function<absl::StatusOr<const Driver*>()> driver;
  std::function<absl::StatusOr<const Nvrtc*>()> nvrtc;
  std::function<absl::StatusOr<const CublasLt*>()> cublas_lt;
  std::function<absl::StatusOr<const Cudnn*>()> cudnn;
  std::function<absl::StatusOr<const Nccl*>()> nccl;
};

Toolkit InstalledToolkit();

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_TOOLKIT_H_
