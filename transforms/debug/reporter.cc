#include "sluice/transforms/debug/reporter.h"

#include <algorithm>
#include <string>
#include <vector>

#include "sluice/ir/streams.h"

namespace sluice::transforms {

std::vector<bool> SilentGraphs(const Program& program) {
  const size_t count = program.graphs.size();
  std::vector<bool> silent(count);
  // The main graph comes first, and then each graph before its callees.
  for (size_t i = count; i > 0; --i) {
    const Graph& graph = program.graphs[i % count];
    const bool silences_all =
        silent[i % count] ||
        std::ranges::any_of(graph.edges, [](const OrderingEdge& edge) {
          return edge.after < edge.before;
        });
    for (const Op& op : graph.ops) {
      if (!silences_all && op.context == ExecutionContext::kNormal) continue;
      for (const GraphId callee : op.primitive.callees())
        silent[callee.index()] = true;
    }
  }
  return silent;
}

Reporter::Reporter(Rewriter& rewriter) : rewriter_(rewriter) {
  for (const Op& op : rewriter.graph().ops) {
    if (op.primitive.As<prim::Send>()) break;
    if (op.primitive.As<prim::Receive>()) last_feed_ = &op;
  }
}

void Reporter::Send(const Op& op, const std::string& stream,
                    const Tensor& item) {
  rewriter_.builder().Send(stream, item);
  if (op.context != ExecutionContext::kNormal) return rewriter_.InsertAtEnd();
  rewriter_.InsertAfter(last_feed_ != nullptr && &op < last_feed_ ? *last_feed_
                                                                  : op);
}

}  // namespace sluice::transforms
