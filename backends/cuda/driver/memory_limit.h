// How much of each GPU's memory the sessions of this process may hold together.
// What the driver and the libraries take for themselves does not count.

#ifndef SLUICE_BACKENDS_CUDA_DRIVER_MEMORY_LIMIT_H_
#define SLUICE_BACKENDS_CUDA_DRIVER_MEMORY_LIMIT_H_

#include <cstdint>

#include "absl/status/status.h"
#include "sluice/backends/cuda/driver/probe.h"

namespace sluice::cuda {

// Applies to later allocations on cuda:`index`. The fraction of the GPU's whole
// memory is in (0, 1], and is 1 until this is called. Needs no driver.
void LimitGpuMemory(int index, double fraction);

// Counts `bytes` as held, or else is kResourceExhausted.
absl::Status ClaimGpuMemory(const GpuInfo& gpu, int64_t bytes);
void ReleaseGpuMemory(const GpuInfo& gpu, int64_t bytes);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_DRIVER_MEMORY_LIMIT_H_
