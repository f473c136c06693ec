#include "sluice/backends/lowering/graph/simplify.h"

#include "sluice/backends/lowering/graph/op_traits.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/streams.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/primitives/catalog.h"
#include "sluice/transforms/fold.h"
#include "sluice/transforms/merge.h"

namespace sluice::lowering {
namespace {

// Whether its result goes to memory, or is much smaller than what it reads.
bool IsCostly(const Op& op) {
  const OpClass kind = TraitsOf(op.primitive).kind;
  return kind == OpClass::kOther || kind == OpClass::kReduce;
}

}  // namespace

absl::StatusOr<transforms::Rewritten> Simplify(const Program& program) {
  SLUICE_RETURN_IF_ERROR(Verify(program));
  for (const Graph& graph : program.graphs) {
    for (const Op& op : graph.ops)
      SLUICE_RETURN_IF_ERROR(prim::CheckKnown(op.primitive));
  }
  transforms::Rewritten simple(program, [](transforms::Rewriter& rewriter) {
    transforms::FoldConstants(rewriter);
    transforms::MergeEqualOps(rewriter, IsCostly);
  });
  if (!simple.changed()) return simple;
  // An ordering cycle is to be told in the ops that the user built.
  const Effects effects(program);
  for (const Graph& graph : program.graphs) {
    if (graph.edges.empty()) continue;
    SLUICE_RETURN_IF_ERROR(TopologicalOrder(graph, {}, effects).status());
  }
  return simple;
}

}  // namespace sluice::lowering
