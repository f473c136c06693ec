// Device memory, and where the buffers of a plan lie in it.

#ifndef SLUICE_BACKENDS_CUDA_DRIVER_MEMORY_H_
#define SLUICE_BACKENDS_CUDA_DRIVER_MEMORY_H_

#include <cuda.h>

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/lowering/plan/view.h"

namespace sluice::cuda {

// Null if it has no bytes.
using DeviceMemory = Owned<void*>;

// Aligned to 256 bytes. Too little memory, on the device or under its limit, is
// an error with the bytes needed and the bytes free.
absl::StatusOr<DeviceMemory> Allocate(const Gpu& gpu, int64_t bytes);

// The error that allocating this much would give, without allocating.
absl::Status CheckRoom(const Gpu& gpu, int64_t bytes);

// That a caller's buffer lies in this GPU's memory. A kernel that strayed would
// end all CUDA work in the process.
absl::Status CheckOnDevice(const Gpu& gpu, const void* data, int64_t bytes);

inline CUdeviceptr ToDevicePointer(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}
inline void* ToPointer(CUdeviceptr pointer) {
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

// By buffer of a plan: its first byte.
using Bases = std::vector<CUdeviceptr>;

inline CUdeviceptr Resolve(const Bases& bases, lowering::Address address) {
  return bases[address.buffer.index()] + address.offset;
}

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_DRIVER_MEMORY_H_
