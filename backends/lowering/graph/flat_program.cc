#include "sluice/backends/lowering/graph/flat_program.h"

#include <algorithm>
#include <cstdint>
#include <vector>

namespace sluice::lowering {

bool FlatOp::OnlyPassesOn(int slot) const {
  if (bodies.empty() || slot < bodies[0].first_slot) return false;
  const std::vector<int32_t>& updates = source->updates;
  const int64_t carried =
      traits.is_loop ? std::ssize(results) - std::ssize(updates) : 0;
  return slot >= bodies[0].first_slot + carried &&
         !std::ranges::binary_search(updates, slot);
}

bool Communicates(const FlatOp& op) {
  return op.As<prim::Collective>() != nullptr ||
         std::ranges::any_of(op.bodies, [](const FlatBody& body) {
           return Communicates(body.graph);
         });
}

bool Communicates(const FlatGraph& graph) {
  return std::ranges::any_of(graph.ops,
                             [](const FlatOp& op) { return Communicates(op); });
}

}  // namespace sluice::lowering
