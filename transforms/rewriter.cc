#include "sluice/transforms/rewriter.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/log/check.h"

namespace sluice::transforms {

Rewriter::Rewriter(const Graph& graph, const Effects& effects)
    : graph_(graph),
      pinned_(graph.ops.size()),
      replaceable_(graph.values.size()) {
  for (const auto& [before, after] : graph.edges) {
    pinned_[before.index()] = true;
    pinned_[after.index()] = true;
  }
  for (int i = 0; i < graph.ops.size(); ++i) {
    const Op& op = graph.ops[i];
    if (!op.updates.empty() || effects.Has(op)) pinned_[i] = true;
    for (const ValueId result : op.results)
      replaceable_[result.index()] = !pinned_[i];
    for (const int32_t slot : op.updates)
      replaceable_[op.operands[slot].index()] = false;
  }
  for (const Graph::Data& constant : graph.constants)
    constants_[constant.value] = constant.array;
}

void Rewriter::Replace(ValueId value, ValueId with) {
  CHECK(IsReplaceable(value) && IsReplaceable(with) &&
        graph_.type(value) == graph_.type(with));
  replacements_[value] = with;
}

void Rewriter::Replace(ValueId value, Array constant) {
  CHECK(IsReplaceable(value) && graph_.type(value) == constant.type());
  constants_[value] = std::move(constant);
}

ValueId Rewriter::Current(ValueId value) const {
  for (auto next = replacements_.find(value); next != replacements_.end();
       next = replacements_.find(value)) {
    value = next->second;
  }
  return value;
}

const Array* Rewriter::ConstantOf(ValueId value) const {
  const auto found = constants_.find(Current(value));
  return found != constants_.end() ? &found->second : nullptr;
}

bool Rewriter::Stays(OpId op, const std::vector<OpId>& last_readers) const {
  return IsPinned(op) ||
         std::ranges::any_of(graph_.op(op).results, [&](ValueId result) {
           return last_readers[result.index()].valid() &&
                  !constants_.contains(result);
         });
}

std::vector<OpId> Rewriter::LastReaders() const {
  std::vector<OpId> readers(graph_.values.size());
  const auto read = [&](ValueId value, int64_t op) {
    OpId& reader = readers[Current(value).index()];
    reader = std::max(reader, OpId(op));
  };
  const int64_t end = std::ssize(graph_.ops);
  for (const Graph::Output& output : graph_.outputs) read(output.value, end);
  for (int64_t i = end - 1; i >= 0; --i) {
    if (!Stays(OpId(i), readers)) continue;
    for (const ValueId operand : graph_.ops[i].operands) read(operand, i);
  }
  return readers;
}

std::optional<Graph> Rewriter::Finish(std::vector<OpId>& origins) const {
  const std::vector<OpId> readers = LastReaders();
  const auto is_read = [&](ValueId value) {
    return readers[value.index()].valid();
  };
  std::vector<OpId> new_ops(graph_.ops.size());
  origins.clear();
  for (int i = 0; i < graph_.ops.size(); ++i) {
    if (!Stays(OpId(i), readers)) continue;
    new_ops[i] = OpId(std::ssize(origins));
    origins.emplace_back(i);
  }
  if (origins.size() == graph_.ops.size() && replacements_.empty() &&
      constants_.size() == graph_.constants.size() &&
      std::ranges::all_of(graph_.constants, is_read, &Graph::Data::value)) {
    return std::nullopt;
  }

  Graph graph = {.name = graph_.name,
                 .inputs = graph_.inputs,
                 .variables = graph_.variables,
                 .composite = graph_.composite};
  std::vector<ValueId> new_values(graph_.values.size());
  const auto define = [&](ValueId value) {
    graph.values.push_back(graph_.type(value));
    return new_values[value.index()] = ValueId(std::ssize(graph.values) - 1);
  };
  const auto renamed = [&](ValueId value) {
    return new_values[Current(value).index()];
  };
  for (Graph::Input& input : graph.inputs) input.value = define(input.value);
  for (Graph::Data& variable : graph.variables)
    variable.value = define(variable.value);
  for (const auto& [name, value, array] : graph_.constants) {
    if (is_read(value)) graph.constants.push_back({name, define(value), array});
  }
  graph.ops.reserve(origins.size());
  for (int i = 0; i < graph_.ops.size(); ++i) {
    if (new_ops[i].valid()) {
      Op& op = graph.ops.emplace_back(graph_.ops[i]);
      for (ValueId& operand : op.operands) operand = renamed(operand);
      for (ValueId& result : op.results) result = define(result);
    }
    for (const ValueId result : graph_.ops[i].results) {
      if (!is_read(result) || !constants_.contains(result)) continue;
      graph.constants.push_back({"", define(result), constants_.at(result)});
    }
  }
  for (const auto& [before, after] : graph_.edges) {
    graph.edges.push_back({new_ops[before.index()], new_ops[after.index()]});
  }
  for (const auto& [name, value] : graph_.outputs)
    graph.outputs.push_back({name, renamed(value)});
  return graph;
}

Rewritten::Rewritten(const Program& source,
                     absl::FunctionRef<void(Rewriter&)> pass)
    : source_(&source) {
  const Effects effects(source);
  std::vector<std::optional<Graph>> graphs;
  for (const Graph& graph : source.graphs) {
    const GraphId id(std::ssize(graphs));
    Rewriter rewriter(graph, effects);
    pass(rewriter);
    std::vector<OpId> origins;
    if (graphs.emplace_back(rewriter.Finish(origins)))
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
