// Steps that talk to the host, and the blocks that hold them.
//
// Callbacks and MPI belong on the thread that called the session. So a block is
// cut at each step with an effect: the stretches between may run side by side
// within themselves, and all have finished when that thread reaches the cut.

#ifndef SLUICE_BACKENDS_CPU_TRANSFERS_H_
#define SLUICE_BACKENDS_CPU_TRANSFERS_H_

#include <vector>

#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

KernelPtr CompileTransfer(const lowering::TransferStep& step);

// As BlockRunner, for any block.
KernelPtr RunnerOf(const lowering::Block& block, std::vector<KernelPtr> kernels,
                   Compilation& compilation);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_TRANSFERS_H_
