// Matrix products and convolutions.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_PRODUCTS_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_PRODUCTS_H_

#include <optional>
#include <variant>

#include "absl/status/statusor.h"
#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan.h"
#include "sluice/backends/lowering/target.h"

namespace sluice::cpu {

using Product = std::variant<lowering::MatMulStep, lowering::ConvStep>;

inline const lowering::LibraryStep& OperandsOf(const Product& product) {
  return std::visit(
      [](const auto& step) -> const lowering::LibraryStep& { return step; },
      product);
}

// An operand of a matrix product, with extent 1 where the batch repeats it.
inline lowering::View WithoutBroadcast(lowering::View view) {
  for (int axis = 0; axis < view.rank() - 2; ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = 1;
  }
  return view;
}

// Nothing if there is no fast way to compute it as it stands.
std::optional<lowering::Needs> QueryProduct(const Product& product,
                                            int threads);

// Both take what QueryProduct accepted for as many threads.
absl::StatusOr<KernelPtr> CompileProduct(const Product& product,
                                         lowering::Address workspace,
                                         Compilation& compilation);
absl::StatusOr<KernelPtr> CompilePack(const lowering::PackStep& step,
                                      Compilation& compilation);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_PRODUCTS_H_
