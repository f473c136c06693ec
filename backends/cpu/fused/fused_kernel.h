// Runs a fused step, tile by tile, with its registers on the stack.

#ifndef SLUICE_BACKENDS_CPU_FUSED_FUSED_KERNEL_H_
#define SLUICE_BACKENDS_CPU_FUSED_FUSED_KERNEL_H_

#include <cstdint>

#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/view.h"

namespace sluice::cpu {

int64_t FusedWorkspaceBytes(const lowering::FusedStep& step);

// The results do not depend on `threads`.
KernelPtr CompileFused(const lowering::FusedStep& step,
                       lowering::Address workspace, int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_FUSED_FUSED_KERNEL_H_
