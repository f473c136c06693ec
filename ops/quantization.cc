#include "sluice/ops/quantization.h"

#include <vector>

#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice {

Tensor Dequantize(const Operand& codes, const Operand& scales,
                  const DequantizeOptions& options) {
  std::vector<Operand> given = {codes, scales};
  if (options.zeros) given.emplace_back(*options.zeros);
  return internal::Compose("Dequantize", given, [&]() -> internal::Result {
    return internal::Emit(prim::Dequantize{options.bits, options.dtype},
                          internal::AsTensors(given));
  });
}

}  // namespace sluice
