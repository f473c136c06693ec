#include "sluice/backends/kernel/launch.h"

#include <optional>
#include <string>
#include <vector>

#include "sluice/backends/kernel/binding.h"
#include "sluice/backends/kernel/code.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice {

Operation Launch(const Kernel& kernel, const Shape& extents,
                 const Operands& operands, const LaunchOptions& options,
                 Location where) {
  internal::OpCall call("Launch", operands.flat(), where);
  prim::Launch launch = {.kernel = std::string(kernel.name()),
                         .extents = extents,
                         .max_blocks = options.max_blocks,
                         .block_size = options.block_size};
  const auto parameters = kernel.code().parameters;
  std::vector<Tensor> tensors;
  std::vector<TensorType> types;
  for (int slot = 0; slot < operands.flat().size(); ++slot) {
    std::optional<DType> dtype;
    if (slot < parameters.size()) {
      dtype = parameters[slot].dtype;
      if (parameters[slot].writes) launch.writes.push_back(slot);
    }
    tensors.push_back(internal::AsTensor(operands.flat()[slot], dtype));
    call.Check(internal::CheckUnnamed(tensors.back()));
    types.push_back(tensors.back().type());
  }
  call.Check(internal::CheckSignature(kernel, launch, types));
  return internal::EmitOperation(launch, tensors);
}

}  // namespace sluice
