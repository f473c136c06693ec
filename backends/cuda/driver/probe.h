// Which GPUs the machine has, and whether Sluice can use them.
//
// Probing starts the driver, which fixes the meaning of CUDA_VISIBLE_DEVICES
// for the process. It creates no context and takes no device memory.

#ifndef SLUICE_BACKENDS_CUDA_DRIVER_PROBE_H_
#define SLUICE_BACKENDS_CUDA_DRIVER_PROBE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/kernels/kernel.h"

namespace sluice::cuda {

class Driver;

struct GpuInfo {
  int index = 0;  // As in Device::Cuda.
  std::string name;
  int architecture = 0;  // The compute capability: 90 for 9.0.
  int multiprocessors = 0;
  int threads_per_multiprocessor = 0;
  int64_t memory_bytes = 0;
  bool has_watchdog = false;  // It limits how long a kernel may run.

  Chip chip() const { return {multiprocessors, threads_per_multiprocessor}; }
  // kUnavailable for a GPU that CUDA 13 no longer supports.
  absl::Status CheckSupported() const;
};

// In the driver's order, and never empty: with no GPU, no driver or no NVRTC,
// the error is kUnavailable and says which.
absl::StatusOr<std::vector<GpuInfo>> ProbeGpus();

// The same for a given driver, which is all that it looks at.
absl::StatusOr<std::vector<GpuInfo>> ListGpus(const Driver& driver);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_DRIVER_PROBE_H_
