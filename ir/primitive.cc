#include "sluice/ir/primitive.h"

#include <utility>
#include <vector>

#include "sluice/ir/errors.h"

namespace sluice {

absl::Status Primitive::WrongOperandCount(int expected, TypeSpan operands) {
  return InvalidArgument("needs ", expected, " operands, but has ",
                         operands.size());
}

absl::StatusOr<std::vector<TensorType>> Primitive::OneResult(
    absl::StatusOr<TensorType> type) {
  if (!type.ok()) return type.status();
  std::vector<TensorType> types;
  types.push_back(*std::move(type));
  return types;
}

}  // namespace sluice
