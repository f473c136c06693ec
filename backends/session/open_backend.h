// The one place that knows every kind of device.

#ifndef SLUICE_BACKENDS_SESSION_OPEN_BACKEND_H_
#define SLUICE_BACKENDS_SESSION_OPEN_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session_options.h"

namespace sluice {

// The backend of asked.device, within the limits of runtime.h, or the reason
// why that device is unusable.
absl::StatusOr<std::shared_ptr<Backend>> OpenBackend(
    const SessionOptions& asked);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_OPEN_BACKEND_H_
