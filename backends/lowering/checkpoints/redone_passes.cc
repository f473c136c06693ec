#include "sluice/backends/lowering/checkpoints/redone_passes.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

// The ops, values and constants of `first`, and after them those of `second`.
FlatGraph Joined(FlatGraph first, const FlatGraph& second) {
  const auto ops = static_cast<int32_t>(first.ops.size());
  const auto shifted = [shift = first.types.size()](ValueId value) {
    return ValueId(value.index() + shift);
  };
  first.types.insert(first.types.end(), second.types.begin(),
                     second.types.end());
  for (const auto& [value, array] : second.constants)
    first.constants.emplace_back(shifted(value), array);
  for (FlatOp op : second.ops) {
    for (ValueId& operand : op.operands) operand = shifted(operand);
    for (ValueId& result : op.results) result = shifted(result);
    for (int32_t& before : op.after) before += ops;
    first.ops.push_back(std::move(op));
  }
  return first;
}

class RedoWriter final : public PairWriter {
 public:
  RedoWriter(const FlatGraph& graph, const LoopPair& pair, Additions& additions)
      : graph_(graph),
        pair_(pair),
        again_(graph.ops[pair.forward], pair.state),
        additions_(additions) {}

  void WriteForward(GraphWriter& writer) override {
    for (const ValueId state : again_.carried())
      states_.push_back(NewStack(writer, pair_.count, graph_.type(state)));
    const OldLoop forward = ForwardLoop(graph_, pair_);
    const auto pass = [&](GraphWriter& body, Groups& carried,
                          const Groups& fixed) {
      const ValueId row = Count(body, ScalarFunction::kAdd, carried);
      Values& states = carried[kStates];
      for (int i = 0; i < states.size(); ++i)
        states[i] = PutRow(body, states[i], row, carried[kOwn][i]);
      forward.BindInputs(body, carried[kOwn], fixed[0]);
      for (int32_t i = 0; i < forward.body().ops.size(); ++i) body.Keep(i);
      carried[kOwn] = forward.Outputs(body);
    };
    const Groups ends =
        AddRepeat(writer, additions_, pair_.count,
                  {.model = &forward.op(),
                   .carried = {forward.carried(), {writer.Integer(0)}, states_},
                   .fixed = {forward.fixed()},
                   .kept = forward.body()},
                  pass);
    forward.Deliver(writer, ends[kOwn]);
    states_ = ends[kStates];
  }

  void WriteBackward(GraphWriter& writer, const FlatOp& op) override {
    const OldLoop backward = BackwardLoop(graph_, pair_, op);
    const FlatGraph both = Joined(again_.body(), backward.body());
    const auto shift = static_cast<int32_t>(again_.body().types.size());
    const auto pass = [&](GraphWriter& body, Groups& carried,
                          const Groups& fixed) {
      const ValueId row = Count(body, ScalarFunction::kSub, carried);
      Values state = again_.carried();
      for (int i = 0; i < state.size(); ++i)
        state[i] = TakeRow(body, fixed[2][i], row, graph_.type(state[i]).shape);
      again_.BindInputs(body, state, fixed[1]);
      backward.BindInputs(body, carried[kOwn], fixed[0], shift);
      KeepWithoutStacks(body, both, backward, shift);
      carried[kOwn] = backward.Outputs(body, shift);
    };
    const Groups ends = AddRepeat(
        writer, additions_, pair_.count,
        {.model = &op,
         .carried = {backward.carried(), {writer.Integer(pair_.count - 1)}},
         .fixed = {backward.fixed(), again_.fixed(), states_},
         .kept = both},
        pass);
    backward.Deliver(writer, ends[kOwn]);
  }

 private:
  // The groups of carried values.
  enum : uint8_t { kOwn, kCounter, kStates };

  // Moves the counter on, and returns what it was.
  static ValueId Count(GraphWriter& body, ScalarFunction step,
                       Groups& carried) {
    ValueId& counter = carried[kCounter][0];
    return std::exchange(counter,
                         AddMap(body, step, {counter, body.Integer(1)}));
  }

  // What the backward pass took from a stack, it gets as the forward one had
  // it.
  void KeepWithoutStacks(GraphWriter& body, const FlatGraph& both,
                         const OldLoop& backward, int32_t shift) const {
    absl::flat_hash_map<ValueId, int32_t> stack_of;
    const std::vector<int32_t> stacks = StacksIn(pair_, backward.op());
    for (int slot = 0; slot < stacks.size(); ++slot) {
      const ValueId input(backward.body().inputs[slot].index() + shift);
      if (stacks[slot] >= 0) stack_of[input] = stacks[slot];
    }
    absl::flat_hash_map<ValueId, int32_t> row_of;
    for (int32_t i = 0; i < both.ops.size(); ++i) {
      body.Keep(i);
      const FlatOp& op = both.ops[i];
      if (op.operands.empty()) continue;
      if (const auto stack = stack_of.find(op.operands[0]);
          stack != stack_of.end()) {
        row_of[op.results[0]] = stack->second;
        body.Replace(op.results[0], pair_.rows[stack->second]);
      } else if (const auto row = row_of.find(op.operands[0]);
                 row != row_of.end() && op.As<prim::Reshape>() != nullptr) {
        const ValueId saved = pair_.saved[row->second];
        if (both.type(saved) == both.type(op.results[0]))
          body.Replace(op.results[0], saved);
      }
    }
  }

  const FlatGraph& graph_;
  const LoopPair& pair_;
  OldLoop again_;  // As much of the forward loop as runs again.
  Additions& additions_;
  Values states_;  // The new stacks.
};

}  // namespace

bool SavesFromInnerLoop(const FlatGraph& graph, const LoopPair& pair) {
  const FlatGraph& body = graph.ops[pair.forward].bodies[0].graph;
  const std::vector<int32_t> makers = Makers(body);
  return std::ranges::any_of(pair.saved, [&](ValueId saved) {
    const int32_t maker = makers[saved.index()];
    return maker != kNoMaker && body.ops[maker].As<prim::Repeat>() != nullptr;
  });
}

std::unique_ptr<PairWriter> RedonePasses(const FlatGraph& graph,
                                         const LoopPair& pair,
                                         Additions& additions) {
  return std::make_unique<RedoWriter>(graph, pair, additions);
}

}  // namespace sluice::lowering
