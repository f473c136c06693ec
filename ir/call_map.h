// How the operand slots and outputs of a call site line up with
// the inputs and outputs of the graphs that it runs.

#ifndef SLUICE_IR_CALL_MAP_H_
#define SLUICE_IR_CALL_MAP_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/id.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/program.h"

namespace sluice {

// Ops with one callee have only kThen.
enum class Branch : uint8_t { kThen, kElse };

// The branch of a Switch with this number.
constexpr Branch BranchAt(uint8_t index) { return static_cast<Branch>(index); }

// Every query answers kOutOfRange for an index that does not exist. The
// condition of an If or While, or the index of a Switch, has a slot but no
// graph input, and the first output of a While's body has no op output.
class CallMap {
 public:
  // `primitive` must pass its type rule in `program`. One that runs no graph
  // has no callees, and every query is out of range.
  CallMap(const Program& program, const Primitive& primitive);

  const std::vector<GraphId>& callees() const { return callees_; }
  int slot_count() const { return bounds_.back(); }
  int output_count() const { return output_count_; }

  absl::StatusOr<int> SlotOfInput(int input,
                                  Branch branch = Branch::kThen) const;
  absl::StatusOr<int> InputOfSlot(int slot) const;
  absl::StatusOr<Branch> BranchOfSlot(int slot) const;

  absl::StatusOr<int> OutputOfGraphOutput(int graph_output,
                                          Branch branch = Branch::kThen) const;
  absl::StatusOr<int> GraphOutputOfOutput(int output,
                                          Branch branch = Branch::kThen) const;

  // Whether the slot is bound to a by-ref input.
  absl::StatusOr<bool> Modifies(int slot) const;

 private:
  absl::Status CheckBranch(Branch branch) const;

  std::vector<GraphId> callees_;
  // Callee i owns the slots from bounds_[i] up to bounds_[i + 1].
  std::vector<int> bounds_;
  std::vector<int32_t> by_ref_slots_;
  int hidden_outputs_;
  int output_count_ = 0;
};

}  // namespace sluice

#endif  // SLUICE_IR_CALL_MAP_H_
