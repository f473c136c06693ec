#include "sluice/transforms/fold.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string_view>
#include <utility>
#include <vector>

#include "sluice/ir/limits.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/transforms/evaluate.h"
#include "sluice/transforms/rewriter.h"

namespace sluice::transforms {
namespace {

// Past this many evaluated elements in one graph, only results as small as a
// shape are worked out, and the rest is left to the device.
constexpr int64_t kMostFoldedElements = int64_t{1} << 22;

// Broadcasts and iotas take no memory as ops. A product of bytes is much faster
// than one of the i32 that they are cast to.
bool StaysAnOp(const Graph& graph, const Op& op) {
  if (const auto* cast = op.primitive.As<prim::Cast>()) {
    const TensorType& from = graph.type(op.operands[0]);
    return cast->dtype == kI32 && (from.dtype == kI8 || from.dtype == kU8) &&
           from.rank() >= 2;
  }
  return op.primitive.As<prim::Broadcast>() || op.primitive.As<prim::Iota>();
}

// By value: whether an op that may be folded needs it.
std::vector<bool> OperandsOfFolds(const Graph& graph) {
  std::vector<bool> is_constant(graph.values.size());
  for (const Graph::Data& constant : graph.constants)
    is_constant[constant.value.index()] = true;
  std::vector<bool> is_read(graph.values.size());
  for (const Op& op : graph.ops) {
    if (!std::ranges::all_of(op.operands, [&](ValueId operand) -> bool {
          return is_constant[operand.index()];
        }))
      continue;
    for (const ValueId operand : op.operands) is_read[operand.index()] = true;
    for (const ValueId result : op.results) is_constant[result.index()] = true;
  }
  return is_read;
}

}  // namespace

void KnownValues::CatchUp(const Graph& graph) {
  for (; constants_seen_ < graph.constants.size(); ++constants_seen_) {
    const Graph::Data& constant = graph.constants[constants_seen_];
    if (!hidden_.contains(constant.value))
      arrays_[constant.value] = constant.array;
  }
  for (; ops_seen_ < graph.ops.size(); ++ops_seen_) {
    const Op& op = graph.ops[ops_seen_];
    if (op.results.size() == 1 && op.updates.empty() &&
        !arrays_.contains(op.results[0]) && !hidden_.contains(op.results[0]) &&
        std::ranges::all_of(op.operands, [&](ValueId operand) {
          return arrays_.contains(operand) || unevaluated_.contains(operand);
        })) {
      unevaluated_[op.results[0]] = ops_seen_;
    }
  }
}

void KnownValues::EvaluateOp(const Graph& graph, const Op& op) {
  const TensorType& type = graph.type(op.results[0]);
  const bool is_free = type.element_count() <= 2 * kMaxRank ||
                       op.primitive.As<prim::Reshape>() != nullptr;
  if (!is_free && folded_elements_ > kMostFoldedElements) return;
  std::vector<Array> operands;
  for (const ValueId operand : op.operands) {
    const auto found = arrays_.find(operand);
    if (found == arrays_.end()) return;
    operands.push_back(found->second);
  }
  if (std::optional<Array> array = Evaluate(op.primitive, operands, type)) {
    if (!is_free) folded_elements_ += type.element_count();
    arrays_[op.results[0]] = *std::move(array);
  }
}

std::optional<Array> KnownValues::Find(const Graph& graph, ValueId value) {
  CatchUp(graph);
  std::vector<size_t> ops;
  const auto need = [&](ValueId needed) {
    if (const auto entry = unevaluated_.extract(needed))
      ops.push_back(entry.mapped());
  };
  need(value);
  // NOLINTNEXTLINE(modernize-loop-convert): it grows meanwhile.
  for (size_t i = 0; i < ops.size(); ++i)
    std::ranges::for_each(graph.ops[ops[i]].operands, need);
  std::ranges::sort(ops);
  for (const size_t op : ops) EvaluateOp(graph, graph.ops[op]);
  const auto found = arrays_.find(value);
  if (found == arrays_.end()) return std::nullopt;
  return found->second;
}

std::vector<int> KnownValues::InputsBehind(const Graph& graph, ValueId value) {
  std::vector<bool> behind(graph.values.size());
  behind[value.index()] = true;
  const auto is_behind = [&](ValueId id) -> bool { return behind[id.index()]; };
  for (const Op& op : std::views::reverse(graph.ops)) {
    if (std::ranges::none_of(op.results, is_behind)) continue;
    for (ValueId operand : op.operands) behind[operand.index()] = true;
  }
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

namespace {

bool IsAllFinite(const Array& array) {
  const Array wide = array.Cast(kF64).value();
  return std::ranges::all_of(wide.values<double>(),
                             [](double x) { return std::isfinite(x); });
}

// Not the sums and products with which masks are made.
bool CanFault(const Op& op) {
  const std::string_view label = op.primitive.label();
  return op.primitive.As<prim::Elementwise>() != nullptr && label != "Add" &&
         label != "Sub" && label != "Mul";
}

void Fold(Rewriter& rewriter, KnownValues known) {
  const Graph& graph = rewriter.graph();
  const std::vector<bool> is_needed = OperandsOfFolds(graph);
  for (int i = 0; i < graph.ops.size(); ++i) {
    const Op& op = graph.ops[i];
    for (const ValueId result : op.results) {
      // What reads an ordered op's result must go on waiting for that op.
      if (rewriter.IsPinned(OpId(i)) ||
          (!is_needed[result.index()] && StaysAnOp(graph, op)))
        known.Hide(result);
    }
  }
  // An op that makes a NaN or an infinity stays, for a checked run to name.
  std::vector<bool> is_faulty(graph.values.size());
  const auto is_finite = [&](ValueId value) {
    if (!IsFloat(graph.type(value).dtype)) return true;
    const std::optional<Array> array = known.Find(graph, value);
    return !array || IsAllFinite(*array);
  };
  for (const Op& op : graph.ops) {
    if (op.results.size() != 1) continue;
    const ValueId result = op.results[0];
    is_faulty[result.index()] = std::ranges::any_of(
        op.operands, [&](ValueId value) { return is_faulty[value.index()]; });
    if (!rewriter.IsPure(result) || StaysAnOp(graph, op) ||
        is_faulty[result.index()])
      continue;
    std::optional<Array> array = known.Find(graph, result);
    if (!array) continue;
    if (CanFault(op) && !is_finite(result) &&
        std::ranges::all_of(op.operands, is_finite)) {
      is_faulty[result.index()] = true;
    } else {
      rewriter.Replace(result, *std::move(array));
    }
  }
}

}  // namespace

void FoldConstants(Rewriter& rewriter) { Fold(rewriter, {}); }

void FoldAllButWeights(Rewriter& rewriter) {
  KnownValues known;
  for (const auto& [name, value, array] : rewriter.graph().constants) {
    if (!name.empty() && IsFloat(array.dtype())) known.Hide(value);
  }
  Fold(rewriter, std::move(known));
}

}  // namespace sluice::transforms
