// The product with weights in blocks, which are read as they lie.
//
// A row or two meet the codes in registers. For more, a band of the weights at
// a time is written out in f32, and multiplied as any other.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_BLOCK_PRODUCT_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_BLOCK_PRODUCT_H_

#include "sluice/backends/cpu/products/product_kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

bool SuitsBlockProduct(const lowering::BlockMatMulStep& step);

ProductKernelPtr CompileBlockProduct(const lowering::BlockMatMulStep& step,
                                     lowering::Address workspace, int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_BLOCK_PRODUCT_H_
