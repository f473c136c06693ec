// Runs a routine that has been cut into stretches, for one session.
//
// Each stretch gets its graph when it first runs, and only for the session's
// own addresses: all replicas must capture a collective at the same time.

#ifndef SLUICE_BACKENDS_CUDA_LAUNCHING_STRETCH_LAUNCHERS_H_
#define SLUICE_BACKENDS_CUDA_LAUNCHING_STRETCH_LAUNCHERS_H_

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "sluice/backends/collectives/watchdog.h"
#include "sluice/backends/cuda/launching/launcher.h"
#include "sluice/backends/cuda/libraries/collectives.h"

namespace sluice::cuda {

class StretchLaunchers {
 public:
  // With a `dot_prefix`, the graphs are drawn into PREFIX1.dot and so on.
  StretchLaunchers(const GpuCollectives& collectives, const Routine& routine,
                   std::string dot_prefix)
      : collectives_(collectives),
        routine_(routine),
        dot_prefix_(std::move(dot_prefix)) {}

  absl::Status Run(const Bases& bases, Queue& queue, Mailbox& mailbox,
                   HostLink& host);

 private:
  const GpuCollectives& collectives_;
  const Routine& routine_;
  std::string dot_prefix_;
  std::map<const Stretch*, Launcher> launchers_;
  std::optional<collectives::Watchdog> watchdog_;  // From the first run on.
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LAUNCHING_STRETCH_LAUNCHERS_H_
