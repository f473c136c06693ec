#include "sluice/transforms/narrow/weight_uses.h"

#include <cstdint>
#include <ranges>
#include <vector>

#include "sluice/ops/primitives/primitives.h"

namespace sluice::transforms {
namespace {

using Uses = std::vector<WeightUse>;

WeightUse UseBy(const Graph& graph, const Op& op, int slot, const Uses& uses) {
  const Primitive& primitive = op.primitive;
  const bool is_matrix = graph.type(op.operands[slot]).rank() == 2;
  if (primitive.As<prim::MatMul>() != nullptr) {
    return {.is_multiplied = true,
            .is_rearranged = !is_matrix,
            .sums_first_axis = slot == 1};
  }
  if (primitive.As<prim::Conv>() != nullptr)
    return {.is_multiplied = slot == 1};
  if (const auto* gather = primitive.As<prim::Gather>()) {
    return {.is_looked_up = slot == 0 && is_matrix && gather->axis == 0};
  }
  if (op.results.size() != 1) return {};
  WeightUse use = uses[op.results[0].index()];
  if (primitive.As<prim::Cast>() != nullptr) return use;
  if (const auto* transpose = primitive.As<prim::Transpose>();
      transpose != nullptr && is_matrix && !use.is_looked_up) {
    use.sums_first_axis ^= transpose->permutation[0] == 1;
    return use;
  }
  use.is_rearranged = true;
  const bool is_view = primitive.As<prim::Transpose>() != nullptr ||
                       primitive.As<prim::Reshape>() != nullptr ||
                       primitive.As<prim::Slice>() != nullptr;
  return is_view ? use : WeightUse();
}

}  // namespace

WeightUse Joined(const WeightUse& first, const WeightUse& second) {
  if (!first.is_weight()) return second;
  if (!second.is_weight()) return first;
  return {first.is_multiplied || second.is_multiplied,
          first.is_looked_up || second.is_looked_up,
          first.is_rearranged || second.is_rearranged,
          (first.is_multiplied ? first : second).sums_first_axis};
}

std::vector<Uses> FindWeightUses(const Program& program) {
  std::vector<Uses> all(program.graphs.size());
  // Each graph comes after those that it calls, and the main graph last.
  for (size_t i = 1; i <= all.size(); ++i) {
    const Graph& graph = program.graphs[i % all.size()];
    Uses& uses = all[i % all.size()];
    uses.resize(graph.values.size());
    const auto add = [&](const WeightUse& earlier, ValueId value) {
      uses[value.index()] = Joined(earlier, uses[value.index()]);
    };
    for (const Op& op : std::views::reverse(graph.ops)) {
      const std::vector<GraphId> callees = op.primitive.callees();
      // The inputs of the callees are the last operands.
      auto operand = op.operands.rbegin();
      for (const GraphId callee : std::views::reverse(callees)) {
        for (const Graph::Input& input :
             std::views::reverse(program.graph(callee).inputs)) {
          add(all[callee.index()][input.value.index()], *operand++);
        }
      }
      for (int slot = 0; callees.empty() && slot < op.operands.size(); ++slot)
        add(UseBy(graph, op, slot, uses), op.operands[slot]);
    }
  }
  return all;
}

}  // namespace sluice::transforms
