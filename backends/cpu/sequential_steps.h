// Scans and scatters: steps in which elements along one axis depend on earlier
// ones. They are shared among threads along the other axes.

#ifndef SLUICE_BACKENDS_CPU_SEQUENTIAL_STEPS_H_
#define SLUICE_BACKENDS_CPU_SEQUENTIAL_STEPS_H_

#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

KernelPtr CompileScan(const lowering::ScanStep& step, int threads);
KernelPtr CompileScatter(const lowering::ScatterStep& step, int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_SEQUENTIAL_STEPS_H_
