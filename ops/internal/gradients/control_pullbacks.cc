// Gradients through Call and If.
//
// Nothing runs twice. The forward op is widened to output the values that the
// backward half takes: for an If, those of the branch that ran.

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/gradients/pullbacks.h"
#include "sluice/ops/internal/gradients/saving.h"

namespace sluice::internal {
namespace {

// A graph that a Call or If runs once, and its part of the op.
struct Side {
  Derivative derivative;
  int first = 0;  // The slot of its first input.
  Tensors seeds;  // For derivative.provided, and then for derivative.summed.
  // The gradients of tensors that only the other branch takes by reference.
  std::vector<std::pair<ValueId, Tensor>> passed;
};

absl::StatusOr<Side> SideOf(const Forward& forward, GraphId id, int first) {
  const Op& op = forward.op;
  const int64_t outputs = std::ssize(Callee(id).outputs);
  Side side = {.first = first};
  Ints provided, wanted;
  auto provide = [&](int64_t index, const Tensor& seed) {
    if (!seed.ok()) return;
    provided.push_back(index);
    side.seeds.push_back(seed);
  };
  for (int i = 0; i < outputs; ++i) provide(i, forward.gradients[i]);
  absl::flat_hash_map<ValueId, int> by_ref;
  for (int i = 0; i < Callee(id).inputs.size(); ++i) {
    if (forward.wanted[first + i]) wanted.push_back(i);
    if (Callee(id).inputs[i].by_ref) by_ref[op.operands[first + i]] = i;
  }
  for (int k = 0; k < op.updates.size(); ++k) {
    const ValueId operand = op.operands[op.updates[k]];
    const Tensor& seed = forward.gradients[outputs + k];
    if (by_ref.contains(operand)) {
      provide(outputs + by_ref[operand], seed);
    } else if (seed.ok()) {
      side.passed.emplace_back(operand, seed);
    }
  }
  Ints summed;
  for (const int64_t i : wanted) {
    if (!forward.sums[first + i].ok()) continue;
    summed.push_back(i);
    side.seeds.push_back(forward.sums[first + i]);
  }
  SLUICE_ASSIGN_OR_RETURN(
      side.derivative,
      DerivativeOf(id, provided, wanted, /*or_more=*/true, summed));
  return side;
}

// What the backward half takes, given the forward half's outputs.
Tensors ArgumentsOf(const Forward& forward, const Side& side,
                    const ValueIds& outputs) {
  Tensors arguments = side.seeds;
  for (const auto& [is_input, index] : side.derivative.saved) {
    arguments.push_back(is_input ? forward.operand(side.first + index)
                                 : forward.recall(outputs[index]));
  }
  return arguments;
}

absl::StatusOr<Tensors> CallPullback(const prim::Call& call,
                                     const Forward& forward, Draft& draft,
                                     OpId id) {
  SLUICE_ASSIGN_OR_RETURN(const Side side, SideOf(forward, call.callee, 0));
  const ValueIds outputs =
      Widen(draft, id, prim::Call{side.derivative.forward});
  return RunBackward(side.derivative, ArgumentsOf(forward, side, outputs));
}

// Returns, for each side, the values of its forward half's outputs. The sides'
// further outputs share those of the op wherever their types allow.
absl::StatusOr<std::array<ValueIds, 2>> WidenIf(
    const std::array<Side, 2>& sides, int64_t count, Draft& draft, OpId id) {
  std::vector<TensorType> types;
  std::array<Ints, 2> places;
  absl::flat_hash_map<std::string, Ints> unshared;
  for (int s = 0; s < 2; ++s) {
    const GraphId half = sides[s].derivative.forward;
    for (int64_t i = 0; i < Callee(half).outputs.size(); ++i) {
      const TensorType type = OutputType(half, i);
      Ints& alike = unshared[absl::StrCat(type)];
      if (s == 1 && i < count) {
        places[s].push_back(i);
      } else if (s == 1 && !alike.empty()) {
        places[s].push_back(alike.back());
        alike.pop_back();
      } else {
        if (s == 0 && i >= count) alike.push_back(i);
        places[s].push_back(std::ssize(types));
        types.push_back(type);
      }
    }
  }
  auto widened = [&](int s) {
    const Derivative& derivative = sides[s].derivative;
    if (places[s] == Consecutive(0, std::ssize(types))) {
      return derivative.forward;
    }
    return Define(Callee(derivative.forward).name + "/branch",
                  ParametersOf(Callee(derivative.forward)),
                  [&](const Tensors& in) {
                    const Tensors own = RunForward(derivative, in);
                    Tensors all(types.size());
                    for (int i = 0; i < own.size(); ++i) {
                      all[places[s][i]] = own[i];
                    }
                    for (int i = 0; i < all.size(); ++i) {
                      all[i] = OrZeros(all[i], types[i]);
                    }
                    return all;
                  });
  };
  const prim::If wider = {widened(0), widened(1)};
  SLUICE_RETURN_IF_ERROR(OpCall::Current().status());
  const ValueIds all = Widen(draft, id, wider);
  std::array<ValueIds, 2> outputs;
  for (int s = 0; s < 2; ++s) {
    for (int64_t place : places[s]) outputs[s].push_back(all[place]);
  }
  return outputs;
}

absl::StatusOr<Tensors> IfPullback(const prim::If& branch,
                                   const Forward& forward, Draft& draft,
                                   OpId id) {
  const ValueIds& operands = forward.op.operands;
  const int64_t count = std::ssize(Callee(branch.then_graph).outputs);
  const int split = 1 + Callee(branch.then_graph).inputs.size();
  std::array<Side, 2> sides;
  SLUICE_ASSIGN_OR_RETURN(sides[0], SideOf(forward, branch.then_graph, 1));
  SLUICE_ASSIGN_OR_RETURN(sides[1], SideOf(forward, branch.else_graph, split));
  SLUICE_ASSIGN_OR_RETURN(const auto outputs, WidenIf(sides, count, draft, id));

  // One gradient for each tensor, at the first slot that has it.
  Ints slots;
  absl::flat_hash_map<ValueId, int> first_slots;
  for (int slot = 0; slot < operands.size(); ++slot) {
    if (forward.wanted[slot] &&
        first_slots.emplace(operands[slot], slot).second) {
      slots.push_back(slot);
    }
  }
  Tensors all = {forward.operand(0)};
  auto backward = [&](int s) {
    const Side& side = sides[s];
    Tensors arguments = ArgumentsOf(forward, side, outputs[s]);
    const int64_t taken = std::ssize(arguments);
    for (const auto& [operand, seed] : side.passed) arguments.push_back(seed);
    all = Chained({all, arguments});
    return Define(
        Callee(side.derivative.backward).name + "/branch",
        ParametersLike(arguments), [&](const Tensors& in) {
          absl::flat_hash_map<ValueId, Tensor> sums;
          for (int i = 0; i < side.passed.size(); ++i) {
            sums[side.passed[i].first] = in[taken + i];
          }
          int slot = side.first;
          for (const Tensor& share :
               RunBackward(side.derivative, Part(in, 0, taken))) {
            Tensor& sum = sums[operands[slot++]];
            sum = Plus(sum, share);
          }
          Tensors gradients;
          for (int64_t i : slots) {
            gradients.push_back(OrZeros(sums[operands[i]], forward.types[i]));
          }
          return gradients;
        });
  };
  const prim::If back = {backward(0), backward(1)};
  const Tensors found = OutputsOf(back, all, slots.size());
  Tensors gradients(operands.size());
  for (int i = 0; i < slots.size(); ++i) gradients[slots[i]] = found[i];
  return gradients;
}

}  // namespace

absl::StatusOr<Tensors> ControlPullback(const Forward& forward, Draft& draft,
                                        OpId id) {
  const Primitive& primitive = forward.op.primitive;
  if (const auto* call = primitive.As<prim::Call>()) {
    return CallPullback(*call, forward, draft, id);
  }
  if (const auto* branch = primitive.As<prim::If>()) {
    return IfPullback(*branch, forward, draft, id);
  }
  if (const auto* loop = primitive.As<prim::Repeat>()) {
    return RepeatPullback(*loop, forward, draft, id);
  }
  return InvalidArgument("it has no derivative, since its number of passes is ",
                         "not known; use Repeat, or give it one with ",
                         "WithGradient");
}

}  // namespace sluice::internal
