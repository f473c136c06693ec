// What the primitives that run subgraphs have in common.

#ifndef SLUICE_IR_CALL_SITES_H_
#define SLUICE_IR_CALL_SITES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "sluice/ir/id.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/program.h"

namespace sluice::internal {

// An If or a Switch.
bool IsBranching(const Primitive& primitive);
// A Repeat or a While.
bool IsLoop(const Primitive& primitive);

// 1 if the first operand is a condition or an index, and else 0.
int FirstArgumentSlot(const Primitive& primitive);

// The same primitive, running these graphs in place of its callees.
Primitive WithCallees(const Primitive& primitive,
                      const std::vector<GraphId>& callees);
// The same, with `ids` giving the new id of each graph.
Primitive Renumbered(const Primitive& primitive, absl::Span<const GraphId> ids);

// How the names of steps tell branches apart: "then", "else" or "case2".
std::string BranchName(bool is_switch, int branch);

// The composite that the op calls, or null.
const Composite* CompositeOf(const Program& program, const Op& op);

enum class Reach : uint8_t {
  kOutsideComposites,  // The graphs whose ops a pass sees.
  kRun,                // With the bodies of composites.
  kReferenced,         // With gradients and kernels too.
};

// By graph: whether the main graph leads to it.
std::vector<bool> ReachedGraphs(const Program& program, Reach reach);

}  // namespace sluice::internal

#endif  // SLUICE_IR_CALL_SITES_H_
