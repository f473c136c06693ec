// Matrix products and convolutions: chooses the kernel for each. Results do not
// depend on the number of threads.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_PRODUCTS_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_PRODUCTS_H_

#include <optional>
#include <variant>

#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"

namespace sluice::cpu {

using Product = std::variant<lowering::MatMulStep, lowering::ConvStep>;

// Nothing if there is no fast way to compute it as it stands.
std::optional<lowering::Needs> QueryProduct(const Product& product,
                                            int threads);

// Both take what QueryProduct accepted for as many threads.
KernelPtr CompileProduct(const Product& product, lowering::Address workspace,
                         int threads);
KernelPtr CompilePack(const lowering::PackStep& step, int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_PRODUCTS_H_
