#include "sluice/ops/internal/gradients/dependence.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/op_call.h"

namespace sluice::internal {
namespace {

using Flags = std::vector<bool>;

bool AnyFlagged(const ValueIds& values, const Flags& flags) {
  return std::ranges::any_of(values,
                             [&](ValueId v) { return flags[v.index()]; });
}

bool RunsGraphsOnce(const Op& op) {
  return !IsLoop(op.primitive) && !op.primitive.callees().empty();
}

// The ends of a callee are numbered as in Derivative::provided. Many sites may
// ask the same of one, so it keeps the answers.

// By end: whether it is downstream of the flagged inputs.
const Flags& EndsAfter(GraphId id, const Flags& inputs) {
  Draft& draft = OpCall::Current().builder()->finished(id);
  if (!draft.ends_after.contains(inputs)) {
    const Graph& graph = Callee(id);
    ValueIds sources;
    for (int i = 0; i < inputs.size(); ++i) {
      if (inputs[i]) sources.push_back(graph.inputs[i].value);
    }
    const Flags reached = Downstream(draft, sources);
    Flags& ends = draft.ends_after[inputs];
    while (ends.size() < graph.outputs.size() + inputs.size())
      ends.push_back(reached[ProvidedValue(id, std::ssize(ends)).index()]);
  }
  return draft.ends_after[inputs];
}

// By input: whether it is upstream of the flagged ends.
const Flags& InputsBefore(GraphId id, const Flags& ends) {
  Draft& draft = OpCall::Current().builder()->finished(id);
  if (!draft.inputs_before.contains(ends)) {
    ValueIds sinks;
    for (int i = 0; i < ends.size(); ++i) {
      if (ends[i]) sinks.push_back(ProvidedValue(id, i));
    }
    const Flags reached = Upstream(Callee(id), sinks);
    Flags& inputs = draft.inputs_before[ends];
    for (const Graph::Input& input : Callee(id).inputs)
      inputs.push_back(reached[input.value.index()]);
  }
  return draft.inputs_before[ends];
}

// Calls `visit(callee, first slot, results)`. For each end of the callee,
// `results` has the op's result that it becomes, if any.
void ForEachCallee(const Op& op, auto visit) {
  absl::flat_hash_map<ValueId, ValueId> next_versions;
  for (int i = 0; i < op.updates.size(); ++i)
    next_versions[op.operands[op.updates[i]]] = op.updated(i);
  int slot = FirstArgumentSlot(op.primitive);
  for (const GraphId id : op.primitive.callees()) {
    const int first = slot;
    ValueIds results(op.results.begin(),
                     op.results.end() - std::ssize(op.updates));
    for (const Graph::Input& input : Callee(id).inputs) {
      results.push_back(input.by_ref ? next_versions[op.operands[slot]]
                                     : ValueId());
      ++slot;
    }
    visit(id, first, results);
  }
}

// The results of a site that depend on a flagged value.
ValueIds ResultsAfter(const Op& op, const Flags& reached) {
  ValueIds found;
  ForEachCallee(op, [&](GraphId id, int first, const ValueIds& results) {
    Flags inputs(Callee(id).inputs.size());
    for (int i = 0; i < inputs.size(); ++i)
      inputs[i] = reached[op.operands[first + i].index()];
    const Flags& ends = EndsAfter(id, inputs);
    for (int i = 0; i < ends.size(); ++i) {
      if (ends[i] && results[i].valid()) found.push_back(results[i]);
    }
  });
  // Another branch may leave the tensor as it is.
  for (int i = 0; i < op.updates.size(); ++i) {
    if (reached[op.operands[op.updates[i]].index()])
      found.push_back(op.updated(i));
  }
  return found;
}

// The operands of a site that a flagged result depends on.
ValueIds OperandsBefore(const Op& op, const Flags& reached) {
  ValueIds found(op.operands.begin(),
                 op.operands.begin() + FirstArgumentSlot(op.primitive));
  ForEachCallee(op, [&](GraphId id, int first, const ValueIds& results) {
    Flags ends(results.size());
    for (int i = 0; i < ends.size(); ++i)
      ends[i] = results[i].valid() && reached[results[i].index()];
    const Flags& inputs = InputsBefore(id, ends);
    for (int i = 0; i < inputs.size(); ++i) {
      if (inputs[i]) found.push_back(op.operands[first + i]);
    }
  });
  for (int i = 0; i < op.updates.size(); ++i) {
    if (reached[op.updated(i).index()])
      found.push_back(op.operands[op.updates[i]]);
  }
  return found;
}

}  // namespace

Flags Downstream(Draft& draft, const ValueIds& sources) {
  const Graph& graph = OpCall::Current().builder()->GraphOf(draft);
  Flags is_source(graph.values.size());
  Flags reached(graph.values.size());
  auto mark = [&](const ValueIds& values, bool depends) {
    for (ValueId value : values) {
      const TensorType& type = graph.type(value);
      reached[value.index()] = (depends || is_source[value.index()]) &&
                               IsFloat(type.dtype) && type.element_count() > 0;
    }
  };
  for (ValueId value : sources) is_source[value.index()] = true;
  mark(sources, true);
  for (int64_t i = 0; i < graph.ops.size(); ++i) {
    const Op& op = graph.ops[i];
    if (AnyFlagged(op.operands, reached))
      mark(RunsGraphsOnce(op) ? ResultsAfter(op, reached) : op.results, true);
    if (const auto found = draft.rules.find(OpId(i));
        found != draft.rules.end()) {
      const Rule& rule = found->second;
      mark(rule.results, rule.pullback && AnyFlagged(rule.operands, reached));
    }
  }
  return reached;
}

Flags Upstream(const Graph& graph, const ValueIds& sinks) {
  Flags reached(graph.values.size());
  for (ValueId value : sinks) reached[value.index()] = true;
  for (const Op& op : std::views::reverse(graph.ops)) {
    if (!AnyFlagged(op.results, reached)) continue;
    // A given gradient may go to an input that the ops ignore.
    const bool looks_inside = RunsGraphsOnce(op) && !graph.gradient;
    for (ValueId operand :
         looks_inside ? OperandsBefore(op, reached) : op.operands)
      reached[operand.index()] = true;
  }
  return reached;
}

}  // namespace sluice::internal
