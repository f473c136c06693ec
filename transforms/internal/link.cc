#include "sluice/transforms/internal/link.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::internal {
namespace {

void RenumberCallees(Graph& graph, absl::Span<const GraphId> ids) {
  for (Op& op : graph.ops) op.primitive = Renumbered(op.primitive, ids);
  if (graph.gradient)
    graph.gradient->graph = ids[graph.gradient->graph.index()];
  if (graph.composite && graph.composite->kernel.valid())
    graph.composite->kernel = ids[graph.composite->kernel.index()];
}

// Keeps the graphs at these positions, in this order.
void ArrangeGraphs(Program& program, const std::vector<size_t>& order) {
  std::vector<Graph> old = std::exchange(program.graphs, {});
  std::vector<GraphId> ids(old.size());
  for (int i = 0; i < order.size(); ++i) ids[order[i]] = GraphId(i);
  for (const size_t position : order)
    RenumberCallees(program.graphs.emplace_back(std::move(old[position])), ids);
}

class VariableLifter {
 public:
  explicit VariableLifter(Program& program)
      : program_(program), lifted_(program.graphs.size()) {}

  // The first `old_count` variables of the main graph are not the pass's.
  absl::Status Run(size_t old_count) && {
    for (size_t i = 1; i < program_.graphs.size(); ++i) {
      Graph& graph = program_.graphs[i];
      PassDown(graph, 0);
      lifted_[i] = std::exchange(graph.variables, {});
      for (const Graph::Data& variable : lifted_[i])
        graph.inputs.push_back({variable.name, variable.value});
      if (lifted_[i].empty() || !(graph.composite || graph.gradient)) continue;
      return InvalidArgument(
          "variable ", Quoted(lifted_[i][0].name), " cannot enter graph ",
          Quoted(graph.name),
          ", which is a composite or has a gradient of its own");
    }
    PassDown(program_.graphs.front(), old_count);
    return absl::OkStatus();
  }

 private:
  // Gives each call site the variables that its callees now take.
  void PassDown(Graph& graph, size_t old_count) const {
    absl::flat_hash_map<std::string, ValueId> values;
    for (size_t i = old_count; i < graph.variables.size(); ++i)
      values[graph.variables[i].name] = graph.variables[i].value;
    const auto value_of = [&](const Graph::Data& variable) {
      const auto [found, is_new] =
          values.try_emplace(variable.name, std::ssize(graph.values));
      if (is_new) {
        graph.values.push_back(variable.array.type());
        graph.variables.push_back(
            {variable.name, found->second, variable.array});
      }
      return found->second;
    };
    for (Op& op : graph.ops) {
      int64_t end = FirstArgumentSlot(op.primitive);
      for (const GraphId callee : op.primitive.callees()) {
        const std::vector<Graph::Data>& added = lifted_[callee.index()];
        end += std::ssize(program_.graph(callee).inputs) - std::ssize(added);
        for (int32_t& slot : op.updates) {
          if (slot >= end) slot += static_cast<int32_t>(added.size());
        }
        for (const Graph::Data& variable : added)
          op.operands.insert(op.operands.begin() + end++, value_of(variable));
      }
    }
  }

  Program& program_;
  std::vector<std::vector<Graph::Data>> lifted_;  // By graph.
};

}  // namespace

std::vector<GraphId> IdsOfBuiltGraphs(const Program& source,
                                      const Program& built) {
  std::vector<GraphId> ids(built.graphs.size());
  for (int i = 1; i < ids.size(); ++i)
    ids[i] = GraphId(std::ssize(source.graphs) + i - 1);
  return ids;
}

absl::StatusOr<Program> Link(const Program& source, std::vector<Graph> graphs,
                             const Program& built) {
  Program program = {std::move(graphs)};
  const std::vector<GraphId> ids = IdsOfBuiltGraphs(source, built);
  // The new subgraphs call none of the old, so they come before those.
  std::vector<size_t> order = {0};
  for (size_t i = 1; i < ids.size(); ++i) {
    RenumberCallees(program.graphs.emplace_back(built.graphs[i]), ids);
    order.push_back(ids[i].index());
  }
  for (size_t i = 1; i < source.graphs.size(); ++i) order.push_back(i);
  ArrangeGraphs(program, order);

  const std::vector<bool> is_used = ReachedGraphs(program, Reach::kReferenced);
  order.clear();
  for (size_t i = 0; i < is_used.size(); ++i) {
    if (is_used[i]) order.push_back(i);
  }
  ArrangeGraphs(program, order);
  SLUICE_RETURN_IF_ERROR(
      VariableLifter(program).Run(source.main().variables.size()));
  return program;
}

}  // namespace sluice::internal
