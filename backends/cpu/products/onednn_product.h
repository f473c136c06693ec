// An f32 product or convolution in oneDNN's terms.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_ONEDNN_PRODUCT_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_ONEDNN_PRODUCT_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/cpu/products/products.h"

namespace sluice::cpu::onednn {

// Refuses what oneDNN would run on a reference loop, or with buffers that it
// allocates during the run.
std::optional<lowering::Needs> Query(const Product& product, int threads);

// Kernels to run in turn. A residual must already be in the output.
absl::StatusOr<std::vector<KernelPtr>> CompileProduct(
    const Product& product, lowering::Address workspace,
    Compilation& compilation);

absl::StatusOr<KernelPtr> CompilePack(const lowering::PackStep& step,
                                      Compilation& compilation);

}  // namespace sluice::cpu::onednn

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_ONEDNN_PRODUCT_H_
