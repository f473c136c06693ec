// Convolutions in which each channel is on its own, a line of pixels at a time.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_DEPTHWISE_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_DEPTHWISE_H_

#include "sluice/backends/cpu/products/product_kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

// For a step that IsDepthwise, with packed weights.
ProductKernelPtr CompileDepthwise(const lowering::ConvStep& step, int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_DEPTHWISE_H_
