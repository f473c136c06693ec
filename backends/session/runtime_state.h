// The record behind runtime.h, as sessions consult it and tests replace it.

#ifndef SLUICE_BACKENDS_SESSION_RUNTIME_STATE_H_
#define SLUICE_BACKENDS_SESSION_RUNTIME_STATE_H_

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/backends/runtime.h"
#include "sluice/backends/session_options.h"

namespace sluice::internal {

struct RuntimeState {
  std::optional<RuntimeOptions> record;
  std::function<absl::StatusOr<std::vector<cuda::GpuInfo>>()> probe;
  std::function<void(std::string_view)> warn;
};

// Installs `state`, and returns the one that it replaces.
RuntimeState ExchangeRuntimeState(RuntimeState state);

// The options as the record limits them. A GPU that it rules out is refused.
absl::StatusOr<SessionOptions> ObeyRuntime(SessionOptions options);

}  // namespace sluice::internal

#endif  // SLUICE_BACKENDS_SESSION_RUNTIME_STATE_H_
