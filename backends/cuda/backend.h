// The CUDA backend: a plan becomes generated kernels and library calls, and
// each of its blocks becomes one CUDA Graph.

#ifndef SLUICE_BACKENDS_CUDA_BACKEND_H_
#define SLUICE_BACKENDS_CUDA_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/toolkit.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/session/executable.h"

namespace sluice::cuda {

// The backend of cuda:`index`. If the driver, the GPU or NVRTC is missing, the
// error is kUnavailable and says which. Without `allow_threads`, a run starts
// no thread.
absl::StatusOr<std::shared_ptr<Backend>> OpenCudaBackend(
    int index, const CudaOptions& options,
    const Toolkit& toolkit = InstalledToolkit(), bool allow_threads = true);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_BACKEND_H_
