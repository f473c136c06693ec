#include "sluice/backends/lowering/attention/graph_index.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/ir/deferred.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

// Keeps the time of a search constant.
constexpr int kLongestViewChain = 8;

bool OnlyMovesElements(const FlatOp& op) {
  return op.traits.kind == OpClass::kAxisMove ||
         op.traits.kind == OpClass::kView;
}

}  // namespace

GraphIndex::GraphIndex(const FlatGraph& graph)
    : graph_(graph),
      makers_(Makers(graph)),
      readers_(graph.types.size()),
      awaited_(AwaitedOps(graph)),
      positional_(graph.types.size()),
      constants_(graph.constants.begin(), graph.constants.end()) {
  const auto is_positional = [&](ValueId operand) {
    return IsPositional(operand) || type(operand).element_count() == 1;
  };
  for (const FlatOp& op : graph.ops) {
    for (const ValueId operand : op.operands) {
      auto& readers = readers_[operand.index()];
      if (readers.empty() || readers.back() != &op) readers.push_back(&op);
    }
    if (op.traits.is_trivial || op.As<prim::Elementwise>() ||
        OnlyMovesElements(op)) {
      positional_[op.results[0].index()] =
          std::ranges::all_of(op.operands, is_positional);
    }
  }
  for (const ValueId output : graph.outputs)
    readers_[output.index()].push_back(nullptr);
}

const FlatOp* GraphIndex::Maker(ValueId value) const {
  const int32_t maker = makers_[value.index()];
  return maker != kNoMaker ? &graph_.ops[maker] : nullptr;
}

const FlatOp* GraphIndex::Maker(ValueId value, ScalarFunction function) const {
  const FlatOp* op = Maker(value);
  return op != nullptr && Applies(*op, function) ? op : nullptr;
}

const FlatOp* GraphIndex::FreeMaker(ValueId value) const {
  const FlatOp* op = Maker(value);
  return op != nullptr && op->after.empty() && !IsAwaited(*op) ? op : nullptr;
}

std::optional<double> GraphIndex::Literal(ValueId value) const {
  for (int i = 0; i < kLongestViewChain; ++i) {
    const FlatOp* op = FreeMaker(value);
    if (op == nullptr || !OnlyMovesElements(*op)) break;
    value = op->operands[0];
  }
  const auto found = constants_.find(value);
  if (found == constants_.end() || !IsFloat(type(value).dtype) ||
      type(value).element_count() != 1) {
    return std::nullopt;
  }
  const absl::StatusOr<Array> wide = found->second->Cast(kF64);
  if (!wide.ok()) return std::nullopt;
  return wide->values<double>()[0];
}

std::optional<Scaling> GraphIndex::AsScaling(const FlatOp& op) const {
  const bool divides = Applies(op, ScalarFunction::kDiv);
  if (!divides && !Applies(op, ScalarFunction::kMul)) return std::nullopt;
  for (int slot = 0; slot < (divides ? 1 : 2); ++slot) {
    const std::optional<double> constant = Literal(op.operands[1 - slot]);
    if (!constant || shape(op.operands[slot]) != shape(op.results[0])) continue;
    const double factor = divides ? 1 / *constant : *constant;
    if (std::isnormal(static_cast<float>(factor)))
      return Scaling{op.operands[slot], factor};
  }
  return std::nullopt;
}

bool GraphIndex::AreSame(ValueId a, ValueId b) const {
  for (int i = 0; i < kLongestViewChain && a != b; ++i) {
    if (type(a) != type(b)) return false;
    if (constants_.contains(a) && constants_.contains(b)) {
      return internal::Deferred::Identity(*constants_.at(a)) ==
             internal::Deferred::Identity(*constants_.at(b));
    }
    const FlatOp* first = Maker(a);
    const FlatOp* second = Maker(b);
    if (first == nullptr || second == nullptr || !OnlyMovesElements(*first) ||
        first->source->primitive != second->source->primitive) {
      return false;
    }
    a = first->operands[0];
    b = second->operands[0];
  }
  return a == b;
}

bool Applies(const FlatOp& op, ScalarFunction function) {
  const auto* elementwise = op.As<prim::Elementwise>();
  return elementwise != nullptr && elementwise->function == function;
}

}  // namespace sluice::lowering
