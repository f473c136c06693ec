// A routine run command by command on one stream. The host drives branches and
// loops, and waits for the device whenever it needs a condition or an item.

#ifndef SLUICE_BACKENDS_CUDA_LAUNCHING_STREAM_H_
#define SLUICE_BACKENDS_CUDA_LAUNCHING_STREAM_H_

#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/driver/queue.h"
#include "sluice/backends/cuda/launching/mailbox.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/backends/trace.h"

namespace sluice::cuda {

// Runs a command that is a Stretch. It may have a routine of it run on the
// stream.
using WalkRoutine = absl::FunctionRef<absl::Status(const Routine&)>;
using RunStretch = std::function<absl::Status(const Command&, WalkRoutine)>;

// With a trace, it waits for each command: the times are then the command's
// own, and a fault is reported with its name.
absl::Status RunOnStream(const Routine& routine, const Bases& bases,
                         Queue& queue, Mailbox& mailbox, HostLink& host,
                         Trace* trace, const RunStretch& run_stretch = nullptr);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LAUNCHING_STREAM_H_
