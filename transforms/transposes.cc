#include "sluice/transforms/transposes.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ir/analysis.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::transforms {

void CancelTransposes(Rewriter& rewriter) {
  const Graph& graph = rewriter.graph();
  const std::vector<OpId> producers = Producers(graph);
  absl::flat_hash_map<ValueId, const Op*> transposes;  // By result.
  for (const Op& op : graph.ops) {
    const auto* second = op.primitive.As<prim::Transpose>();
    if (second == nullptr || !rewriter.IsReplaceable(op.results[0])) continue;
    transposes[op.results[0]] = &op;
    const auto first = transposes.find(op.operands[0]);
    if (first == transposes.end()) continue;
    std::vector<int64_t> both = second->permutation;
    for (int64_t& axis : both)
      axis = first->second->primitive.As<prim::Transpose>()->permutation[axis];
    const ValueId source = rewriter.Current(first->second->operands[0]);
    if (std::ranges::is_sorted(both) && rewriter.IsReplaceable(source) &&
        graph.op(producers[source.index()]).context == op.context)
      rewriter.Replace(op.results[0], source);
  }
}

}  // namespace sluice::transforms
