#include "sluice/backends/lowering/narrow/widening.h"

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {

ValueId Widening::Rearrange(GraphWriter& writer, ValueId x) const {
  for (const FlatOp* each : later) x = writer.Add(each->source->primitive, {x});
  return x;
}

ValueId Widening::Write(GraphWriter& writer,
                        absl::Span<const ValueId> operands) const {
  return Rearrange(writer, writer.Add(op->source->primitive, operands));
}

Widenings::Widenings(const FlatGraph& graph)
    : graph_(graph), makers_(Makers(graph)), is_awaited_(graph.ops.size()) {
  for (const FlatOp& op : graph.ops) {
    for (const int32_t before : op.after) is_awaited_[before] = true;
  }
}

const FlatOp* Widenings::MovableMaker(ValueId value) const {
  const int32_t maker = makers_[value.index()];
  const bool moves = maker != kNoMaker && !is_awaited_[maker] &&
                     graph_.ops[maker].after.empty();
  return moves ? &graph_.ops[maker] : nullptr;
}

ValueId Widenings::SkipViews(ValueId value,
                             std::vector<const FlatOp*>& passed) const {
  // A long chain would be written out again for each of its readers.
  constexpr int kMostViews = 16;
  for (const FlatOp* op = MovableMaker(value);
       op != nullptr && passed.size() < kMostViews &&
       (op->traits.kind == OpClass::kView ||
        op->traits.kind == OpClass::kAxisMove);
       op = MovableMaker(value)) {
    passed.push_back(op);
    value = op->operands[0];
  }
  return value;
}

std::optional<Widening> Widenings::Behind(ValueId value) const {
  if (graph_.type(value).element_count() == 0) return std::nullopt;
  std::vector<const FlatOp*> passed;
  const FlatOp* op = MovableMaker(SkipViews(value, passed));
  if (op == nullptr) return std::nullopt;
  Widening found = {op, {passed.rbegin(), passed.rend()}};
  if (op->As<prim::Dequantize>() != nullptr) return found;
  const auto* cast = op->As<prim::Cast>();
  if (cast == nullptr) return std::nullopt;
  const DType from = graph_.type(op->operands[0]).dtype;
  if (cast->dtype == kI32 && (from == kI8 || from == kU8)) return found;
  if (cast->dtype != kF32 || (from != kF16 && from != kBF16))
    return std::nullopt;

  // The cast of a computed tensor is better off in the step that computes it.
  passed.push_back(op);
  const ValueId source = SkipViews(op->operands[0], passed);
  if (makers_[source.index()] == kNoMaker) return found;
  op = MovableMaker(source);
  if (op == nullptr || op->As<prim::Dequantize>() == nullptr)
    return std::nullopt;
  return Widening{op, {passed.rbegin(), passed.rend()}};
}

bool Widenings::WidensComputedHalves(const FlatOp& op) const {
  const auto* cast = op.As<prim::Cast>();
  if (cast == nullptr || cast->dtype != kF32) return false;
  const DType from = graph_.type(op.operands[0]).dtype;
  return (from == kF16 || from == kBF16) &&
         makers_[op.operands[0].index()] != kNoMaker &&
         MovableMaker(op.results[0]) != nullptr;
}

}  // namespace sluice::lowering
