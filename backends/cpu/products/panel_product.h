// Sluice's own matrix product, for f32 and f64 with any strides.
//
// The weights are read in panels a few columns wide, each used for many rows.
// Stable weights are packed into panels once, and others on the stack as they
// are needed. It starts in nanoseconds and needs no workspace.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_PANEL_PRODUCT_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_PANEL_PRODUCT_H_

#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan.h"
#include "sluice/backends/lowering/target.h"

namespace sluice::cpu {

lowering::Needs PanelProductNeeds(const lowering::MatMulStep& step);
KernelPtr CompilePanelPack(const lowering::MatMulStep& consumer,
                           lowering::Address destination, int threads);

// The results do not depend on `threads`.
KernelPtr CompilePanelProduct(const lowering::MatMulStep& step, int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_PANEL_PRODUCT_H_
