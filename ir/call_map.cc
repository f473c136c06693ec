#include "sluice/ir/call_map.h"

#include <algorithm>
#include <string_view>

#include "sluice/ir/call_sites.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

absl::Status CheckIndex(std::string_view kind, int index, int begin, int end) {
  if (index >= begin && index < end) return absl::OkStatus();
  return OutOfRange(kind, " ", index, " is out of range [", begin, ", ", end,
                    ")");
}

}  // namespace

CallMap::CallMap(const Program& program, const Primitive& primitive)
    : callees_(primitive.callees()),
      by_ref_slots_(primitive.ByRefSlots(program)),
      hidden_outputs_(primitive.As<prim::While>() != nullptr ? 1 : 0) {
  bounds_.push_back(internal::FirstArgumentSlot(primitive));
  for (GraphId callee : callees_) {
    const Graph& graph = program.graph(callee);
    bounds_.push_back(bounds_.back() + static_cast<int>(graph.inputs.size()));
    output_count_ = static_cast<int>(graph.outputs.size()) - hidden_outputs_;
  }
}

absl::Status CallMap::CheckBranch(Branch branch) const {
  return CheckIndex("branch", static_cast<int>(branch), 0,
                    static_cast<int>(callees_.size()));
}

absl::StatusOr<int> CallMap::SlotOfInput(int input, Branch branch) const {
  SLUICE_RETURN_IF_ERROR(CheckBranch(branch));
  const int first = bounds_[static_cast<int>(branch)];
  const int end = bounds_[static_cast<int>(branch) + 1];
  SLUICE_RETURN_IF_ERROR(CheckIndex("graph input", input, 0, end - first));
  return first + input;
}

absl::StatusOr<int> CallMap::InputOfSlot(int slot) const {
  SLUICE_ASSIGN_OR_RETURN(const Branch branch, BranchOfSlot(slot));
  return slot - bounds_[static_cast<int>(branch)];
}

absl::StatusOr<Branch> CallMap::BranchOfSlot(int slot) const {
  if (slot == 0 && bounds_.front() == 1) {
    return OutOfRange("slot 0 is the condition, which is no graph's input");
  }
  SLUICE_RETURN_IF_ERROR(CheckIndex("slot", slot, 0, slot_count()));
  return BranchAt(std::ranges::upper_bound(bounds_, slot) - bounds_.begin() -
                  1);
}

absl::StatusOr<int> CallMap::OutputOfGraphOutput(int graph_output,
                                                 Branch branch) const {
  SLUICE_RETURN_IF_ERROR(CheckBranch(branch));
  SLUICE_RETURN_IF_ERROR(CheckIndex("graph output", graph_output,
                                    hidden_outputs_,
                                    hidden_outputs_ + output_count_));
  return graph_output - hidden_outputs_;
}

absl::StatusOr<int> CallMap::GraphOutputOfOutput(int output,
                                                 Branch branch) const {
  SLUICE_RETURN_IF_ERROR(CheckBranch(branch));
  SLUICE_RETURN_IF_ERROR(CheckIndex("output", output, 0, output_count_));
  return output + hidden_outputs_;
}

absl::StatusOr<bool> CallMap::Modifies(int slot) const {
  SLUICE_RETURN_IF_ERROR(CheckIndex("slot", slot, 0, slot_count()));
  return std::ranges::binary_search(by_ref_slots_, slot);
}

}  // namespace sluice
