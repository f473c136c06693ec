#include "sluice/backends/cuda/host_weights.h"

#include <cuda.h>

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

absl::StatusOr<HostWeights> HostWeights::Pin(const Gpu& gpu,
                                             const lowering::Plan& plan,
                                             lowering::Buffer::Kind kind) {
  int64_t bytes = 0;
  for (const lowering::Buffer& buffer : plan.buffers) {
    if (buffer.kind == kind) bytes += AlignedUp(buffer.bytes, kBufferAlignment);
  }
  HostWeights self;
  if (bytes == 0) return self;
  SLUICE_RETURN_IF_ERROR(gpu.Enter([&] {
    void* host = nullptr;
    SLUICE_RETURN_IF_ERROR(Annotate(
        gpu.driver().MemHostAlloc(&host, bytes, CU_MEMHOSTALLOC_DEVICEMAP),
        "pinning ", bytes, " bytes of host memory for weights"));
    self.memory_ = gpu.Own(
        host, [&gpu](void* owned) { return gpu.driver().MemFreeHost(owned); });
    CUdeviceptr device = 0;
    SLUICE_RETURN_IF_ERROR(
        gpu.driver().MemHostGetDevicePointer(&device, host, 0));
    int64_t offset = 0;
    for (int i = 0; i < plan.buffers.size(); ++i) {
      const lowering::Buffer& buffer = plan.buffers[i];
      if (buffer.kind != kind) continue;
      SLUICE_RETURN_IF_ERROR(internal::Deferred::Read(
          buffer.data, absl::MakeSpan(static_cast<std::byte*>(host) + offset,
                                      buffer.bytes)));
      self.places_.emplace_back(
          i, static_cast<std::byte*>(ToPointer(device + offset)));
      offset += AlignedUp(buffer.bytes, kBufferAlignment);
    }
    return absl::OkStatus();
  }));
  return self;
}

void HostWeights::Place(Addresses& addresses) const {
  for (const auto& [buffer, address] : places_) addresses[buffer] = address;
}

}  // namespace sluice::cuda
