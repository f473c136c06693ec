// The CPU as a device.

#ifndef SLUICE_BACKENDS_CPU_BACKEND_H_
#define SLUICE_BACKENDS_CPU_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session_options.h"

namespace sluice::cpu {

absl::StatusOr<std::shared_ptr<Backend>> OpenBackend(
    const SessionOptions& options);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_BACKEND_H_
