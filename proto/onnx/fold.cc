#include "sluice/proto/onnx/fold.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "sluice/ir/limits.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/proto/onnx/evaluate.h"

namespace sluice::onnx {
namespace {

// Past this many evaluated elements in one graph, only results as small as a
// shape are worked out, and the rest is left to the device.
constexpr int64_t kMostFoldedElements = int64_t{1} << 22;

// Marks, by value, all that the marked values are computed from. The search
// passes only through the ops that `follow` accepts.
void MarkSources(const Graph& graph, std::vector<bool>& marked, auto follow) {
  for (const Op& op : std::views::reverse(graph.ops)) {
    const bool wanted = std::ranges::any_of(
        op.results, [&](ValueId result) { return marked[result.index()]; });
    if (!wanted || !follow(op)) continue;
    for (ValueId operand : op.operands) marked[operand.index()] = true;
  }
}

}  // namespace

void KnownValues::CatchUp(const Graph& graph) {
  for (; constants_seen_ < graph.constants.size(); ++constants_seen_) {
    const Graph::Data& constant = graph.constants[constants_seen_];
    arrays_[constant.value] = constant.array;
  }
  for (; ops_seen_ < graph.ops.size(); ++ops_seen_) {
    const Op& op = graph.ops[ops_seen_];
    if (op.results.size() != 1 || !op.updates.empty() ||
        arrays_.contains(op.results[0])) {
      continue;
    }
    const TensorType& type = graph.type(op.results[0]);
    const bool is_free = type.element_count() <= 2 * kMaxRank ||
                         op.primitive.As<prim::Reshape>() != nullptr;
    if (!is_free && folded_elements_ > kMostFoldedElements) continue;
    std::vector<Array> operands;
    for (ValueId operand : op.operands) {
      const auto found = arrays_.find(operand);
      if (found == arrays_.end()) break;
      operands.push_back(found->second);
    }
    if (operands.size() < op.operands.size()) continue;
    if (std::optional<Array> array = Evaluate(op.primitive, operands, type)) {
      if (!is_free) folded_elements_ += type.element_count();
      arrays_[op.results[0]] = *std::move(array);
    }
  }
}

std::optional<Array> KnownValues::Find(const Graph& graph, ValueId value) {
  CatchUp(graph);
  const auto found = arrays_.find(value);
  if (found == arrays_.end()) return std::nullopt;
  return found->second;
}

std::vector<int> KnownValues::InputsBehind(const Graph& graph, ValueId value) {
  std::vector<bool> behind(graph.values.size());
  behind[value.index()] = true;
  MarkSources(graph, behind, [](const Op& /*op*/) { return true; });
  std::vector<int> places;
  for (int i = 0; i < graph.inputs.size(); ++i) {
    const ValueId input = graph.inputs[i].value;
    if (behind[input.index()] && !arrays_.contains(input)) places.push_back(i);
  }
  return places;
}

void KnownValues::Assume(ValueId input, Array array) {
  arrays_[input] = std::move(array);
  ops_seen_ = 0;
}

Graph Fold(const Graph& graph) {
  KnownValues known;
  // Broadcasts and iotas take no memory as ops, and can be updated in place.
  auto folds = [&](const Op& op) {
    return op.results.size() == 1 && !op.primitive.As<prim::Broadcast>() &&
           !op.primitive.As<prim::Iota>() && known.Find(graph, op.results[0]);
  };

  std::vector<bool> needed(graph.values.size());
  for (const Graph::Output& output : graph.outputs) {
    needed[output.value.index()] = true;
  }
  for (const Op& op : graph.ops) {
    if (!op.updates.empty()) needed[op.results.back().index()] = true;
  }
  MarkSources(graph, needed, [&](const Op& op) { return !folds(op); });

  Graph folded = {.name = graph.name};
  std::vector<ValueId> renamed(graph.values.size());
  auto is_needed = [&](ValueId value) { return needed[value.index()]; };
  auto define = [&](ValueId value) {
    folded.values.push_back(graph.type(value));
    return renamed[value.index()] = ValueId(std::ssize(folded.values) - 1);
  };
  for (const auto& [name, value, by_ref] : graph.inputs) {
    folded.inputs.push_back({name, define(value), by_ref});
  }
  for (const auto& [name, value, array] : graph.constants) {
    if (is_needed(value))
      folded.constants.push_back({name, define(value), array});
  }
  for (Op op : graph.ops) {
    if (std::ranges::none_of(op.results, is_needed)) continue;
    if (folds(op)) {
      folded.constants.push_back(
          {"", define(op.results[0]),
           known.Find(graph, op.results[0]).value_or(Array())});
      continue;
    }
    for (ValueId& operand : op.operands) operand = renamed[operand.index()];
    for (ValueId& result : op.results) result = define(result);
    folded.ops.push_back(std::move(op));
  }
  for (const auto& [name, value] : graph.outputs) {
    folded.outputs.push_back({name, renamed[value.index()]});
  }
  return folded;
}

}  // namespace sluice::onnx
