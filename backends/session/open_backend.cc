#include "sluice/backends/session/open_backend.h"

#include <memory>

#include "sluice/backends/cpu/backend.h"
#include "sluice/backends/cuda/backend.h"
#include "sluice/backends/cuda/toolkit.h"
#include "sluice/backends/device.h"
#include "sluice/backends/runtime.h"
#include "sluice/backends/session/runtime_state.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

absl::StatusOr<std::shared_ptr<Backend>> OpenBackend(
    const SessionOptions& asked) {
  SLUICE_ASSIGN_OR_RETURN(const SessionOptions options,
                          internal::ObeyRuntime(asked));
  switch (options.device.kind()) {
    case Device::Kind::kCpu:
      return cpu::OpenBackend(options);
    case Device::Kind::kCuda:
      break;
  }
  const RuntimeOptions runtime =
      InitializedRuntime().value_or(RuntimeOptions());
  return cuda::OpenCudaBackend(options.device.index(), options.cuda,
                               cuda::InstalledToolkit(),
                               runtime.allow_parallel_threads);
}

}  // namespace sluice
