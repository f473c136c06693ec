// Gradients through Call, If and Switch.
//
// Nothing runs twice. The forward op is widened to output the values that the
// backward half takes: among branches, those of the one that ran.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/gradients/pullbacks.h"
#include "sluice/ops/internal/gradients/saving.h"

namespace sluice::internal {
namespace {

// A graph that a site runs once, and its part of the op.
struct Side {
  Derivative derivative;
  int first = 0;  // The slot of its first input.
  Tensors seeds;  // For derivative.provided, and then for derivative.summed.
  // The gradients of tensors that only other branches take by reference.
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
absl::StatusOr<std::vector<ValueIds>> WidenBranches(
    const Primitive& primitive, const std::vector<Side>& sides, int64_t count,
    Draft& draft, OpId id) {
  std::vector<TensorType> types;
  types.reserve(count);
  std::vector<Ints> places(sides.size(), Consecutive(0, count));
  for (int64_t i = 0; i < count; ++i)
    types.push_back(OutputType(sides[0].derivative.forward, i));
  absl::flat_hash_map<std::string, Ints> places_by_type;
  for (int s = 0; s < sides.size(); ++s) {
    const GraphId half = sides[s].derivative.forward;
    absl::flat_hash_map<std::string, size_t> taken;
    for (int64_t i = count; i < Callee(half).outputs.size(); ++i) {
      const TensorType type = OutputType(half, i);
      const std::string key = absl::StrCat(type);
      Ints& alike = places_by_type[key];
      if (taken[key] == alike.size()) {
        alike.push_back(std::ssize(types));
        types.push_back(type);
      }
      places[s].push_back(alike[taken[key]++]);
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
  std::vector<GraphId> wider(sides.size());
  for (int s = 0; s < sides.size(); ++s) wider[s] = widened(s);
  SLUICE_RETURN_IF_ERROR(OpCall::Current().status());
  const ValueIds all = Widen(draft, id, WithCallees(primitive, wider));
  std::vector<ValueIds> outputs(sides.size());
  for (int s = 0; s < sides.size(); ++s) {
    for (int64_t place : places[s]) outputs[s].push_back(all[place]);
  }
  return outputs;
}

absl::StatusOr<Tensors> BranchPullback(const Forward& forward, Draft& draft,
                                       OpId id) {
  const Primitive& primitive = forward.op.primitive;
  const ValueIds& operands = forward.op.operands;
  const int64_t count =
      std::ssize(forward.op.results) - std::ssize(forward.op.updates);
  std::vector<Side> sides;
  for (int first = 1; const GraphId branch : primitive.callees()) {
    SLUICE_ASSIGN_OR_RETURN(sides.emplace_back(),
                            SideOf(forward, branch, first));
    first += static_cast<int>(Callee(branch).inputs.size());
  }
  SLUICE_ASSIGN_OR_RETURN(const auto outputs,
                          WidenBranches(primitive, sides, count, draft, id));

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
  std::vector<GraphId> back(sides.size());
  for (int s = 0; s < sides.size(); ++s) back[s] = backward(s);
  const Tensors found =
      OutputsOf(WithCallees(primitive, back), all, slots.size());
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
  return IsBranching(primitive) ? BranchPullback(forward, draft, id)
                                : LoopPullback(forward, draft, id);
}

}  // namespace sluice::internal
