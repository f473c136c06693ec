#include "sluice/backends/session/open_backend.h"

#include <algorithm>
#include <memory>
#include <thread>

#include "sluice/backends/collectives/cluster.h"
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
  SLUICE_ASSIGN_OR_RETURN(SessionOptions options, internal::ObeyRuntime(asked));
  // The replicas on one machine share its cores.
  if (const auto* cluster = collectives::Cluster::Joined();
      cluster != nullptr && options.threads == 0) {
    options.threads =
        std::max(static_cast<int>(std::thread::hardware_concurrency()) /
                     cluster->replicas().local_count,
                 1);
  }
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
