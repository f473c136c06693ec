// Runs a user's kernel. Its body is already inlined in a loop over a range of
// items, so only the ranges are handed out here.

#ifndef SLUICE_BACKENDS_CPU_LAUNCH_H_
#define SLUICE_BACKENDS_CPU_LAUNCH_H_

#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

KernelPtr CompileLaunch(const lowering::LaunchStep& step,
                        Compilation& compilation);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_LAUNCH_H_
