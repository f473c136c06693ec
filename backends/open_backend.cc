#include "sluice/backends/open_backend.h"

#include <memory>

#include "sluice/backends/cpu/backend.h"
#include "sluice/backends/cuda/backend.h"
#include "sluice/backends/cuda/probe.h"
#include "sluice/backends/device.h"

namespace sluice {

Device Device::Default() {
  if (const auto gpus = cuda::ProbeGpus(); gpus.ok()) {
    for (const cuda::GpuInfo& gpu : *gpus) {
      if (gpu.CheckSupported().ok()) return Cuda(gpu.index);
    }
  }
  return Cpu();
}

absl::StatusOr<std::shared_ptr<Backend>> OpenBackend(
    const SessionOptions& options) {
  switch (options.device.kind()) {
    case Device::Kind::kCpu:
      return cpu::OpenBackend(options);
    case Device::Kind::kCuda:
      break;
  }
  return cuda::OpenCudaBackend(options.device.index(), options.cuda);
}

}  // namespace sluice
