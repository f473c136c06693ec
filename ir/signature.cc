#include "sluice/ir/signature.h"

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ir/call_map.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

absl::StatusOr<Signature> InferSignature(const Program& program,
                                         const Graph& graph,
                                         const Primitive& primitive,
                                         absl::Span<const ValueId> operands,
                                         bool in_place) {
  std::vector<TensorType> types;
  types.reserve(operands.size());
  for (ValueId operand : operands) types.push_back(graph.type(operand));

  Signature signature;
  SLUICE_ASSIGN_OR_RETURN(signature.results, primitive.Infer(types, program));
  for (const TensorType& type : signature.results) {
    SLUICE_RETURN_IF_ERROR(type.Validate());
  }

  if (in_place) {
    if (types.empty() || signature.results.size() != 1 ||
        !primitive.callees().empty()) {
      return InvalidArgument("it cannot work in place");
    }
    if (signature.results[0] != types[0]) {
      return InvalidArgument("the result, ", signature.results[0],
                             ", cannot be stored in place in ", types[0]);
    }
    signature.updates = {0};
    return signature;
  }

  const std::vector<int32_t> by_ref_slots = primitive.ByRefSlots(program);
  if (by_ref_slots.empty()) return signature;
  const CallMap map(program, primitive);
  auto branch = [&](int slot) {
    return map.BranchOfSlot(slot).value_or(Branch::kThen);
  };
  absl::flat_hash_map<ValueId, int32_t> latest_slot;
  for (int32_t slot : by_ref_slots) {
    auto [earlier, is_new] = latest_slot.try_emplace(operands[slot], slot);
    if (is_new) {
      signature.updates.push_back(slot);
      signature.results.push_back(types[slot]);
    } else if (branch(earlier->second) == branch(slot)) {
      return InvalidArgument(
          "one tensor is given by reference twice, in slots ", earlier->second,
          " and ", slot);
    }
    earlier->second = slot;
  }
  return signature;
}

bool IsInPlace(const Program& program, const Op& op) {
  return !op.updates.empty() && op.primitive.callees().empty() &&
         op.primitive.ByRefSlots(program).empty();
}

}  // namespace sluice
