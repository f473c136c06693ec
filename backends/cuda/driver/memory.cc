#include "sluice/backends/cuda/driver/memory.h"

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory_limit.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

absl::StatusOr<int64_t> FreeBytes(const Gpu& gpu) {
  size_t free = 0;
  size_t total = 0;
  SLUICE_RETURN_IF_ERROR(gpu.driver().MemGetInfo(&free, &total));
  return static_cast<int64_t>(free);
}

absl::Status OutOfMemory(const Gpu& gpu, int64_t needed, int64_t free) {
  return ResourceExhausted("out of memory on cuda:", gpu.info().index, ": ",
                           needed, " bytes are needed, but ", free, " of ",
                           gpu.info().memory_bytes, " are free");
}

}  // namespace

absl::StatusOr<DeviceMemory> Allocate(const Gpu& gpu, int64_t bytes) {
  if (bytes == 0) return DeviceMemory();
  SLUICE_RETURN_IF_ERROR(ClaimGpuMemory(gpu.info(), bytes));
  CUdeviceptr address = 0;
  if (absl::Status status = gpu.driver().MemAlloc(&address, bytes);
      !status.ok()) {
    ReleaseGpuMemory(gpu.info(), bytes);
    if (!absl::IsResourceExhausted(status)) return status;
    SLUICE_ASSIGN_OR_RETURN(const int64_t free, FreeBytes(gpu));
    return OutOfMemory(gpu, bytes, free);
  }
  return gpu.Own(ToPointer(address), [&gpu, bytes](void* owned) {
    ReleaseGpuMemory(gpu.info(), bytes);
    return gpu.driver().MemFree(ToDevicePointer(owned));
  });
}

absl::Status CheckRoom(const Gpu& gpu, int64_t bytes) {
  SLUICE_RETURN_IF_ERROR(ClaimGpuMemory(gpu.info(), bytes));
  ReleaseGpuMemory(gpu.info(), bytes);
  SLUICE_ASSIGN_OR_RETURN(const int64_t free, FreeBytes(gpu));
  return bytes <= free ? absl::OkStatus() : OutOfMemory(gpu, bytes, free);
}

absl::Status CheckOnDevice(const Gpu& gpu, const void* data, int64_t bytes) {
  // Memory that the driver does not know leaves these zero.
  unsigned int type = 0;
  int device = 0;
  CUdeviceptr start = 0;
  size_t size = 0;
  std::array attributes = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, attributes.size()> values = {&type, &device, &start, &size};
  const CUdeviceptr address = ToDevicePointer(data);
  SLUICE_RETURN_IF_ERROR(gpu.driver().PointerGetAttributes(
      attributes.size(), attributes.data(), values.data(), address));
  if (type != CU_MEMORYTYPE_DEVICE || device != gpu.info().index) {
    return InvalidArgument("its address is not in the memory of cuda:",
                           gpu.info().index);
  }
  if (address + bytes > start + size) {
    return InvalidArgument("it needs ", bytes,
                           " bytes, but its allocation ends after ",
                           start + size - address);
  }
  return absl::OkStatus();
}

}  // namespace sluice::cuda
