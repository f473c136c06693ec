#include "sluice/backends/lowering/graph/graph_writer.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "sluice/backends/lowering/graph/dead_ops.h"

namespace sluice::lowering {

GraphWriter::GraphWriter(const FlatGraph& old, Additions& additions)
    : additions_(additions),
      old_(&old),
      graph_{.types = old.types,
             .inputs = old.inputs,
             .constants = old.constants,
             .outputs = old.outputs},
      replacements_(old.types.size()),
      firsts_(old.ops.size()),
      lasts_(old.ops.size()) {
  graph_.ops.reserve(old.ops.size());
}

ValueId GraphWriter::NewValue(TensorType type) {
  graph_.types.push_back(&additions_.types.emplace_back(std::move(type)));
  return ValueId(std::ssize(graph_.types) - 1);
}

ValueId GraphWriter::AddInput(TensorType type) {
  return graph_.inputs.emplace_back(NewValue(std::move(type)));
}

ValueId GraphWriter::AddConstant(Array array) {
  const ValueId value = NewValue(array.type());
  graph_.constants.emplace_back(
      value, &additions_.arrays.emplace_back(std::move(array)));
  return value;
}

FlatOp& GraphWriter::Append(FlatOp op) {
  for (ValueId& operand : op.operands) operand = Current(operand);
  for (const int32_t old : standing_for_) lasts_[old] = count();
  return graph_.ops.emplace_back(std::move(op));
}

FlatOp& GraphWriter::Keep(int32_t op) {
  StandFor({op});
  FlatOp kept = old_->ops[op];
  kept.after = model_.after;
  const auto firsts = firsts_.begin() + op;
  kept.enclosed =
      count() - *std::min_element(firsts - kept.enclosed, firsts + 1);
  return Append(std::move(kept));
}

void GraphWriter::Copy(int32_t op) {
  for (ValueId& result : Keep(op).results) {
    const ValueId old = std::exchange(result, NewValue(type(result)));
    Replace(old, result);
  }
}

void GraphWriter::StandFor(absl::Span<const int32_t> ops) {
  standing_for_.assign(ops.begin(), ops.end());
  NameAfter(old_->ops[ops[0]]);
  model_.after.clear();
  for (const int32_t op : ops) {
    firsts_[op] = count();
    for (const int32_t before : old_->ops[op].after)
      model_.after.push_back(lasts_[before]);
  }
}

void GraphWriter::NameAfter(const FlatOp& op) {
  model_.name = op.name;
  model_.origin = op.origin;
}

ValueId GraphWriter::Add(Primitive primitive,
                         absl::Span<const ValueId> operands) {
  std::vector<TensorType> types;
  types.reserve(operands.size());
  for (const ValueId operand : operands) types.push_back(type(operand));
  const auto results = primitive.Infer(types, Program());
  CHECK_OK(results.status()) << model_.name;
  return Add(std::move(primitive), operands, *results).results[0];
}

ValueId GraphWriter::AddEffect(Primitive primitive,
                               absl::Span<const ValueId> operands) {
  const ValueId result = Add(std::move(primitive), operands);
  graph_.ops.back().has_effect = true;
  return result;
}

FlatOp& GraphWriter::Add(Primitive primitive,
                         absl::Span<const ValueId> operands,
                         absl::Span<const TensorType> results) {
  FlatOp op = model_;
  op.traits = TraitsOf(primitive);
  op.source = &additions_.ops.emplace_back(Op{std::move(primitive)});
  op.operands.assign(operands.begin(), operands.end());
  for (const TensorType& result : results)
    op.results.push_back(NewValue(result));
  return Append(std::move(op));
}

void GraphWriter::Replace(ValueId value, ValueId with) {
  replacements_[value.index()] = Current(with);
}

ValueId GraphWriter::Current(ValueId value) const {
  const bool is_replaced = value.index() < replacements_.size() &&
                           replacements_[value.index()].valid();
  return is_replaced ? replacements_[value.index()] : value;
}

FlatGraph GraphWriter::Finish() && {
  for (ValueId& output : graph_.outputs) output = Current(output);
  RemoveDeadOps(graph_, std::ranges::any_of(graph_.ops, [](const FlatOp& op) {
                  return !op.after.empty();
                }));
  return std::move(graph_);
}

}  // namespace sluice::lowering
