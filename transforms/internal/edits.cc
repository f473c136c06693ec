#include "sluice/transforms/internal/edits.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/ir/analysis.h"

namespace sluice::internal {

ValueIndex::ValueIndex(const Graph& graph)
    : users(graph.values.size()),
      updaters(graph.values.size()),
      lasts(graph.values.size()) {
  for (const Graph::Input& input : graph.inputs) {
    names[input.value] = input.name;
    lasts[input.value.index()] = input.by_ref;
  }
  for (const Graph::Data& variable : graph.variables) {
    names[variable.value] = variable.name;
    lasts[variable.value.index()] = true;
  }
  for (const Graph::Data& constant : graph.constants)
    names[constant.value] = constant.name;
  for (int i = 0; i < graph.ops.size(); ++i) {
    const Op& op = graph.ops[i];
    for (const ValueId operand : op.operands) {
      std::vector<OpId>& list = users[operand.index()];
      if (list.empty() || list.back() != OpId(i)) list.emplace_back(i);
    }
    for (int k = 0; k < op.updates.size(); ++k) {
      const int32_t old = op.operands[op.updates[k]].index();
      updaters[old] = OpId(i);
      lasts[op.updated(k).index()] = lasts[old];
    }
  }
}

Edits::Edits(Workshop& workshop, const Graph& graph, std::vector<bool> pinned)
    : workshop(workshop), graph(graph), pinned(std::move(pinned)) {
  for (const Graph::Data& constant : graph.constants)
    constants[constant.value] = constant.array;
}

Edits::Edits(Workshop& workshop, const Graph& graph)
    : Edits(workshop, graph, std::vector<bool>(graph.ops.size())) {
  producers = Producers(graph);
  pure.resize(graph.values.size());
  for (const auto& [before, after] : graph.edges) {
    pinned[before.index()] = true;
    pinned[after.index()] = true;
  }
  for (int i = 0; i < graph.ops.size(); ++i) {
    const Op& op = graph.ops[i];
    if (!op.updates.empty() || workshop.effects.Has(op)) pinned[i] = true;
    for (const ValueId result : op.results) pure[result.index()] = !pinned[i];
    for (const int32_t slot : op.updates)
      pure[op.operands[slot].index()] = false;
  }
}

const ValueIndex& Edits::index() const {
  return index_ ? *index_ : index_.emplace(graph);
}

ValueId Edits::Current(ValueId value) const {
  for (auto next = replacements.find(value); next != replacements.end();
       next = replacements.find(value)) {
    value = next->second;
  }
  return value;
}

bool Edits::Stays(OpId op, const std::vector<OpId>& last_readers) const {
  return pinned[op.index()] ||
         std::ranges::any_of(graph.op(op).results, [&](ValueId result) {
           return last_readers[result.index()].valid() &&
                  !constants.contains(result);
         });
}

std::vector<OpId> Edits::LastReaders() const {
  std::vector<OpId> readers(graph.values.size());
  const auto read = [&](ValueId value, int64_t op) {
    OpId& reader = readers[Current(value).index()];
    reader = std::max(reader, OpId(op));
  };
  const int64_t end = std::ssize(graph.ops);
  for (const Graph::Output& output : graph.outputs) read(output.value, end);
  for (int64_t i = end - 1; i >= 0; --i) {
    if (!Stays(OpId(i), readers)) continue;
    for (const ValueId operand : graph.ops[i].operands) read(operand, i);
  }
  return readers;
}

std::optional<Graph> Edits::Pruned(std::vector<OpId>& origins) const {
  const std::vector<OpId> readers = LastReaders();
  const auto is_read = [&](ValueId value) {
    return readers[value.index()].valid();
  };
  std::vector<OpId> new_ops(graph.ops.size());
  origins.clear();
  for (int i = 0; i < graph.ops.size(); ++i) {
    if (!Stays(OpId(i), readers)) continue;
    new_ops[i] = OpId(std::ssize(origins));
    origins.emplace_back(i);
  }
  if (origins.size() == graph.ops.size() && replacements.empty() &&
      !has_new_arrays &&
      std::ranges::all_of(graph.constants, is_read, &Graph::Data::value)) {
    return std::nullopt;
  }

  Graph pruned = {.name = graph.name,
                  .inputs = graph.inputs,
                  .variables = graph.variables,
                  .composite = graph.composite,
                  .gradient = graph.gradient};
  std::vector<ValueId> new_values(graph.values.size());
  const auto define = [&](ValueId value) {
    pruned.values.push_back(graph.type(value));
    return new_values[value.index()] = ValueId(std::ssize(pruned.values) - 1);
  };
  const auto renamed = [&](ValueId value) {
    return new_values[Current(value).index()];
  };
  for (Graph::Input& input : pruned.inputs) input.value = define(input.value);
  for (Graph::Data& variable : pruned.variables)
    variable.value = define(variable.value);
  for (const auto& [name, value, array] : graph.constants) {
    if (is_read(value))
      pruned.constants.push_back({name, define(value), constants.at(value)});
  }
  pruned.ops.reserve(origins.size());
  for (int i = 0; i < graph.ops.size(); ++i) {
    if (new_ops[i].valid()) {
      Op& op = pruned.ops.emplace_back(graph.ops[i]);
      for (ValueId& operand : op.operands) operand = renamed(operand);
      for (ValueId& result : op.results) result = define(result);
    }
    for (const ValueId result : graph.ops[i].results) {
      if (!is_read(result) || !constants.contains(result)) continue;
      pruned.constants.push_back({"", define(result), constants.at(result)});
    }
  }
  for (const auto& [before, after] : graph.edges) {
    pruned.edges.push_back({new_ops[before.index()], new_ops[after.index()]});
  }
  for (const auto& [name, value] : graph.outputs)
    pruned.outputs.push_back({name, renamed(value)});
  return pruned;
}

}  // namespace sluice::internal
