#include "sluice/backends/open_backend.h"

#include <memory>

#include "sluice/backends/cpu/backend.h"
#include "sluice/backends/device.h"
#include "sluice/ir/errors.h"

namespace sluice {

Device Device::Default() { return Cpu(); }

absl::StatusOr<std::shared_ptr<Backend>> OpenBackend(
    const SessionOptions& options) {
  switch (options.device.kind()) {
    case Device::Kind::kCpu:
      return cpu::OpenBackend(options);
    case Device::Kind::kCuda:
      break;
  }
  return FailedPrecondition("this build has no backend for ", options.device);
}

}  // namespace sluice
