// A routine run command by command on one stream. The host drives branches and
// loops, and waits for the device whenever it needs a condition or an item.

#ifndef SLUICE_BACKENDS_CUDA_LAUNCHING_STREAM_H_
#define SLUICE_BACKENDS_CUDA_LAUNCHING_STREAM_H_

#include "absl/status/status.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/driver/queue.h"
#include "sluice/backends/cuda/launching/mailbox.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/backends/trace.h"

namespace sluice::cuda {

// With a trace, it waits for each command: the times are then the command's
// own, and a fault is reported with its name.
absl::Status RunOnStream(const Routine& routine, const Bases& bases,
                         Queue& queue, Mailbox& mailbox, HostLink& host,
                         Trace* trace);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LAUNCHING_STREAM_H_
