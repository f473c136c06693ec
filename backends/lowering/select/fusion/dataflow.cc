#include "sluice/backends/lowering/select/fusion/dataflow.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {
namespace {

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Whether it uses each element of its larger operand just once.
bool IsVectorProduct(const FlatGraph& graph, const FlatOp& op) {
  if (op.As<prim::MatMul>() == nullptr) return false;
  const TensorType& left = graph.type(op.operands[0]);
  const int64_t depth = left.shape.back();
  const int64_t larger = std::max(left.element_count(),
                                  graph.type(op.operands[1]).element_count());
  return depth > 1 &&
         graph.type(op.results[0]).element_count() == larger / depth;
}

OpClass Classify(const FlatGraph& graph, const FlatOp& op,
                 const Target& target) {
  if (target.FusesVectorProducts() && IsVectorProduct(graph, op)) {
    return OpClass::kReduce;
  }
  const auto* reshape = op.As<prim::Reshape>();
  const bool keeps_axes =
      reshape != nullptr && WithoutOnes(graph.type(op.operands[0]).shape) ==
                                WithoutOnes(reshape->shape);
  return keeps_axes ? OpClass::kAxisMove : op.traits.kind;
}

bool SharesMemory(OpClass kind) {
  return kind == OpClass::kAxisMove || kind == OpClass::kView;
}

void FindDeadlines(const FlatGraph& graph, std::vector<OpFacts>& facts) {
  // By value: when it is overwritten, if that is also its last use.
  std::vector<Time> deadlines(graph.types.size(), kNever);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    for (ValueId operand : op.operands) deadlines[operand.index()] = kNever;
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      if (Overwrites(op, slot))
        deadlines[op.operands[slot].index()] = TimeOf(i);
    }
  }
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    Time& deadline = facts[i].deadline;
    for (ValueId operand : op.operands) {
      const Time limit = deadlines[operand.index()];
      if (limit > TimeOf(i)) deadline = std::min(deadline, limit);
    }
    if (SharesMemory(facts[i].kind)) {
      Time& inherited = deadlines[op.results[0].index()];
      inherited = std::min(inherited, deadline);
    }
  }
}

// A fused step needs all that it reads at once: a sum of fifty products would
// keep fifty temporaries, where step by step it keeps two. So an op may gather
// two large temporaries, and its operands are computed first if there would be
// more.
void FindCuts(const FlatGraph& graph, const std::vector<int32_t>& producers,
              std::vector<OpFacts>& facts) {
  constexpr int kMostHeld = 2;
  constexpr int64_t kNegligibleBytes = 256;
  using Held = absl::InlinedVector<ValueId, kMostHeld + 2>;
  // By value: the temporaries that computing it in a consumer's step would
  // read.
  std::vector<Held> held(graph.types.size());

  auto gather = [&](const FlatOp& op) {
    const int64_t large =
        std::max(graph.type(op.results[0]).byte_size(), kNegligibleBytes);
    Held all;
    for (ValueId operand : op.operands) {
      for (ValueId temporary : held[operand.index()]) {
        if (graph.type(temporary).byte_size() >= large &&
            std::ranges::count(all, temporary) == 0) {
          all.push_back(temporary);
        }
      }
    }
    return all;
  };

  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    if (facts[i].kind == OpClass::kOther) {
      for (ValueId result : op.results) held[result.index()] = {result};
      continue;
    }
    Held all = gather(op);
    if (all.size() > kMostHeld) {
      for (ValueId operand : op.operands) {
        if (held[operand.index()].size() < 2) continue;
        facts[producers[operand.index()]].frees_memory = true;
        held[operand.index()] = {operand};
      }
      all = gather(op);
    }
    // Quantised values are stored, so what they come from does not wait.
    const DType dtype = graph.type(op.results[0]).dtype;
    held[op.results[0].index()] =
        dtype == kU8 || dtype == kI8 ? Held{op.results[0]} : all;
  }
}

void FindSumsOfWeights(const FlatGraph& graph, std::vector<OpFacts>& facts) {
  // By value: the elements of the largest constant that it is made from, or 0
  // if it needs more than constants.
  std::vector<int64_t> largest(graph.types.size());
  for (const auto& [value, array] : graph.constants)
    largest[value.index()] = array->element_count();
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    if (op.traits.kind == OpClass::kOther || op.operands.empty()) continue;
    const auto [least, most] = std::ranges::minmax(
        op.operands |
        std::views::transform([&](ValueId id) { return largest[id.index()]; }));
    if (least == 0) continue;
    largest[op.results[0].index()] = most;
    facts[i].sums_weights = op.traits.kind == OpClass::kReduce &&
                            most >= graph.type(op.operands[0]).element_count();
  }
}

}  // namespace

bool Overwrites(const FlatOp& op, int slot) {
  if (slot == 0 && op.traits.first == FirstOperand::kChanged) {
    return true;
  }
  return std::ranges::binary_search(op.source->updates, slot);
}

std::vector<OpFacts> AnalyseDataflow(const FlatGraph& graph,
                                     const Target& target) {
  std::vector<OpFacts> facts(graph.ops.size());
  const std::vector<int32_t> producers = Makers(graph);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    const OpClass kind = facts[i].kind = Classify(graph, op, target);
    facts[i].follows_reduction = kind == OpClass::kReduce;
    const auto is_image = [&](ValueId operand) {
      const int32_t producer = producers[operand.index()];
      return producer != kNoMaker && facts[producer].follows_image;
    };
    facts[i].follows_image =
        op.traits.layout == Layout::kChannelsLast ||
        ((kind == OpClass::kMap || kind == OpClass::kReduce) &&
         std::ranges::any_of(op.operands, is_image));
    if (kind > OpClass::kAxisMove || kind == OpClass::kReduce) continue;
    const int64_t count = graph.type(op.results[0]).element_count();
    for (const ValueId operand : op.operands) {
      const int32_t producer = producers[operand.index()];
      if (producer == kNoMaker) continue;
      const OpFacts& source = facts[producer];
      if (const int64_t given = graph.type(operand).element_count();
          given == count) {
        facts[i].follows_reduction |= source.follows_reduction;
        facts[i].spreads_rows |= source.spreads_rows;
      } else {
        facts[i].spreads_rows |= source.follows_reduction && given > 1;
      }
    }
  }
  FindDeadlines(graph, facts);
  FindSumsOfWeights(graph, facts);
  FindCuts(graph, producers, facts);
  return facts;
}

}  // namespace sluice::lowering
