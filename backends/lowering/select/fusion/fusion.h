// Decides which ops are computed together.
//
// A group is a set of ops that becomes one FusedStep. Walking backwards, an op
// joins a group if all of its consumers are in that group and see it through
// the same axes; otherwise its result goes to memory, and it starts a group of
// its own. So nothing is computed twice, and since other ops read only the
// group's last result, fusing can close no cycle and break no ordering edge.
//
// A group whose result is an output of the graph may store further outputs. So
// an optimiser updates a weight and its moments in one pass.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_FUSION_FUSION_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_FUSION_FUSION_H_

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/backends/lowering/select/fusion/dataflow.h"
#include "sluice/backends/lowering/select/fusion/epilogue.h"
#include "sluice/backends/lowering/select/steps/expression.h"

namespace sluice::lowering {

// For each axis of a value, the group's axis that it runs along. kNoAxis where
// the extent is 1.
using AxisMap = absl::InlinedVector<int8_t, 16>;
inline constexpr int8_t kNoAxis = -1;

struct Group {
  struct Member {
    int32_t op;
    AxisMap axes;  // Of its result.
  };

  ValueId result;
  // The result's shape, then any axes that it is reduced along.
  Shape extents;
  AxisSet reduced = 0;
  // Consumers first. With none, the group is a copy.
  std::vector<Member> members;
  // The members whose results are stored too. They have the shape of `result`.
  std::vector<int32_t> further_results;
  Time time = 0;
  int loads = 1;  // About how many tensors it reads.
  // It is the bias of an attention, and `extents` are those of the scores. Its
  // members are computed again for each head, which saves holding a mask.
  bool is_bias = false;
};

struct Fusion {
  enum class Role : uint8_t {
    kAlone,    // Concat, Pad and DynamicUpdate have groups for what they copy.
    kInside,   // Computed by another op's group or product.
    kRoot,     // The result of groups[index].
    kProduct,  // The last op of products[index].
  };

  struct Choice {
    Role role = Role::kAlone;
    int32_t index = 0;
    // It could be a view, but its operand is overwritten while it is needed.
    bool snapshot = false;
  };

  // What a value's consumers would like.
  struct Hint {
    Layout layout = Layout::kAny;
    // It goes into weights or is read all through a loop, so it is worth
    // computing ahead of the run.
    bool weights = false;
  };

  std::vector<OpFacts> facts;   // By op.
  std::vector<Choice> choices;  // By op.
  std::vector<Hint> hints;      // By value.
  std::vector<Group> groups;
  std::vector<Product> products;
};

Fusion Fuse(const FlatGraph& graph, const Target& target);

// The identity map for a group's result.
AxisMap OwnAxes(const Shape& shape);

// How a member of `group` sees the operand in `slot`. An axis that it indexes
// at run time alone is kNoAxis.
AxisMap OperandAxes(const FlatGraph& graph, const Group& group,
                    const Group::Member& member, int slot);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_FUSION_FUSION_H_
