// Sorts rows, or finds the first few of each, with Highway's quicksort.

#ifndef SLUICE_BACKENDS_CPU_SORT_H_
#define SLUICE_BACKENDS_CPU_SORT_H_

#include <cstdint>

#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

int64_t SortWorkspaceBytes(const lowering::SortStep& step, int threads);

KernelPtr CompileSort(const lowering::SortStep& step,
                      lowering::Address workspace, int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_SORT_H_
