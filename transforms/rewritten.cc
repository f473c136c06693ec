#include "sluice/transforms/rewritten.h"

#include <optional>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "sluice/transforms/internal/edits.h"
#include "sluice/transforms/rewriter.h"

namespace sluice::transforms {

Rewritten::Rewritten(const Program& source,
                     absl::FunctionRef<void(Rewriter&)> pass)
    : source_(&source) {
  internal::Workshop workshop(source);
  std::vector<std::optional<Graph>> graphs;
  for (const Graph& graph : source.graphs) {
    const GraphId id(std::ssize(graphs));
    internal::Edits edits(workshop, graph);
    Rewriter rewriter(edits);
    pass(rewriter);
    CHECK(workshop.status.ok() && edits.splices.empty()) << workshop.status;
    std::vector<OpId> origins;
    if (graphs.emplace_back(edits.Pruned(origins)))
      origins_[id] = std::move(origins);
  }
  if (origins_.empty()) return;
  std::vector<Graph>& all = changed_.emplace().graphs;
  all.resize(source.graphs.size());
  for (int i = 0; i < all.size(); ++i) {
    std::optional<Graph>& graph = graphs[i];
    if (graph) {
      all[i] = *std::move(graph);
    } else {
      all[i] = source.graphs[i];
    }
  }
}

OpId Rewritten::Origin(GraphId graph, OpId op) const {
  const auto found = origins_.find(graph);
  return found != origins_.end() ? found->second[op.index()] : op;
}

}  // namespace sluice::transforms
