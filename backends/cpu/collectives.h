// The two ends of a collective on the CPU, between which MPI moves the bytes.

#ifndef SLUICE_BACKENDS_CPU_COLLECTIVES_H_
#define SLUICE_BACKENDS_CPU_COLLECTIVES_H_

#include <string>

#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

KernelPtr CompileCollective(const lowering::CollectiveStep& step,
                            std::string name);

// Lets the collectives that are under way move on.
KernelPtr CompileAdvance();

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_COLLECTIVES_H_
