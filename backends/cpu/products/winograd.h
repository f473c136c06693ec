// 3 x 3 convolutions by Winograd's method, with a quarter of the
// multiplications.
//
// Transformed weights are four times as large, so they are not kept: a block of
// tiles transforms them as it goes, from the ordinary panels. That costs about
// as much as four more tiles, and spares the memory bus.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_WINOGRAD_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_WINOGRAD_H_

#include "sluice/backends/cpu/products/product_kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

// Whether the method applies, and is clearly faster than the direct one.
bool SuitsWinograd(const lowering::ConvStep& step);

// The weights must be packed.
ProductKernelPtr CompileWinograd(const lowering::ConvStep& step,
                                 lowering::Address workspace, int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_WINOGRAD_H_
