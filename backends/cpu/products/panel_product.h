// The matrix product of floats with any strides, and any convolution as the
// product of its windows with its weights.
//
// A few panels of the weights stay in the second-level cache while the input's
// rows pass through the first, so the result is written along its rows. Weights
// that are not packed ahead are copied as they are needed. Operands of 16 bits
// are widened in the same way, a block at a time.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_PANEL_PRODUCT_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_PANEL_PRODUCT_H_

#include "sluice/backends/cpu/products/product_kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

// Whether packing all of the weights ahead pays.
bool PanelProductPacks(const lowering::MatMulStep& step);
bool PanelProductPacks(const lowering::ConvStep& step);

ProductKernelPtr CompilePanelProduct(const lowering::MatMulStep& step,
                                     lowering::Address workspace, int threads);
ProductKernelPtr CompilePanelProduct(const lowering::ConvStep& step,
                                     lowering::Address workspace, int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_PANEL_PRODUCT_H_
