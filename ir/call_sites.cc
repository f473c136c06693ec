#include "sluice/ir/call_sites.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/ir/control_flow.h"

namespace sluice::internal {

bool IsBranching(const Primitive& primitive) {
  return primitive.As<prim::If>() || primitive.As<prim::Switch>();
}

bool IsLoop(const Primitive& primitive) {
  return primitive.As<prim::Repeat>() || primitive.As<prim::While>();
}

int FirstArgumentSlot(const Primitive& primitive) {
  return IsBranching(primitive) || primitive.As<prim::While>() ? 1 : 0;
}

Primitive WithCallees(const Primitive& primitive,
                      const std::vector<GraphId>& callees) {
  if (primitive.As<prim::Call>()) return prim::Call{callees[0]};
  if (primitive.As<prim::If>()) return prim::If{callees[0], callees[1]};
  if (primitive.As<prim::Switch>()) return prim::Switch{callees};
  if (const auto* loop = primitive.As<prim::Repeat>())
    return prim::Repeat{callees[0], loop->count};
  if (const auto* loop = primitive.As<prim::While>())
    return prim::While{callees[0], loop->max_trips};
  return primitive;
}

Primitive Renumbered(const Primitive& primitive,
                     absl::Span<const GraphId> ids) {
  std::vector<GraphId> callees = primitive.callees();
  if (callees.empty()) return primitive;
  for (GraphId& callee : callees) callee = ids[callee.index()];
  return WithCallees(primitive, callees);
}

std::string BranchName(bool is_switch, int branch) {
  if (is_switch) return absl::StrCat("case", branch);
  return branch == 0 ? "then" : "else";
}

const Composite* CompositeOf(const Program& program, const Op& op) {
  const auto* call = op.primitive.As<prim::Call>();
  if (call == nullptr) return nullptr;
  const std::optional<Composite>& composite =
      program.graph(call->callee).composite;
  return composite ? &*composite : nullptr;
}

std::vector<bool> ReachedGraphs(const Program& program, Reach reach) {
  const size_t count = program.graphs.size();
  std::vector<bool> reached(count);
  reached[kMainGraph.index()] = true;
  // The main graph comes first, and then each graph before its callees.
  for (size_t i = count; i > 0; --i) {
    if (!reached[i % count]) continue;
    const Graph& graph = program.graphs[i % count];
    for (const GraphId callee : graph.Callees()) {
      reached[callee.index()] = reach != Reach::kOutsideComposites ||
                                !program.graph(callee).composite;
    }
    if (reach != Reach::kReferenced) continue;
    if (graph.gradient) reached[graph.gradient->graph.index()] = true;
    if (graph.composite && graph.composite->kernel.valid())
      reached[graph.composite->kernel.index()] = true;
  }
  return reached;
}

}  // namespace sluice::internal
