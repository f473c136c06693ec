// Maxima and sums over windows of one or two axes, in f32. They are separable:
// a band of lines is first combined downwards, and then across.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_POOL_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_POOL_H_

#include <cstdint>

#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

bool SuitsPoolKernel(const lowering::PoolStep& step);

int64_t PoolWorkspaceBytes(const lowering::PoolStep& step, int threads);

KernelPtr CompilePool(const lowering::PoolStep& step,
                      lowering::Address workspace, int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_POOL_H_
