// Adds to a routine the kernels that a graph needs in place of the host: those
// that set the handles of its conditional nodes, and those that ask the host.
//
// A handle is set anew before each test, so nothing is left over from an
// earlier pass or launch. CUDA leaves racing calls to set one undefined,
// without saying that they must be on the same handle, so edges put them all in
// a line.

#ifndef SLUICE_BACKENDS_CUDA_COMMANDS_STEERING_H_
#define SLUICE_BACKENDS_CUDA_COMMANDS_STEERING_H_

#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/launching/mailbox.h"

namespace sluice::cuda {

// The result holds no Transfer, and its loops no feeds. Each kernel is placed
// beside the one that computes its condition, so that chaining joins the two.
Routine Steered(Routine routine, const MailboxLayout& mailbox,
                Functions& functions);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_COMMANDS_STEERING_H_
