// Exact products and convolutions of u8 or i8 by i8. Their weights are always
// packed, as loops/integer_loops.h describes.

#ifndef SLUICE_BACKENDS_CPU_PRODUCTS_INTEGER_PRODUCT_H_
#define SLUICE_BACKENDS_CPU_PRODUCTS_INTEGER_PRODUCT_H_

#include <cstdint>
#include <string>

#include "sluice/backends/cpu/products/panels.h"
#include "sluice/backends/cpu/products/product_kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

class IntegerPanels {
 public:
  explicit IntegerPanels(const lowering::MatMulStep& step) : plain_(step) {}
  explicit IntegerPanels(const lowering::ConvStep& step) : plain_(step) {}

  const Panels& plain() const { return plain_; }
  int64_t quads() const;
  int64_t panel_bytes() const;
  int64_t packed_bytes() const {
    return plain_.matrices() * plain_.count() * panel_bytes();
  }
  std::string layout() const { return "quads in " + plain_.layout(); }

  KernelPtr CompilePack(lowering::Address destination, int threads) const;

 private:
  Panels plain_;
};

bool SuitsIntegerProduct(const lowering::LibraryStep& step);

ProductKernelPtr CompileIntegerProduct(const lowering::MatMulStep& step,
                                       lowering::Address workspace,
                                       int threads);
ProductKernelPtr CompileIntegerProduct(const lowering::ConvStep& step,
                                       lowering::Address workspace,
                                       int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_PRODUCTS_INTEGER_PRODUCT_H_
