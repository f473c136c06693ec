// The gradient through Repeat.
//
// The forward loop stacks the values that each pass saves, and a second loop
// runs the body's backward half over them, from the last pass to the first.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/gradients/pullbacks.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/precision.h"

namespace sluice::internal {
namespace {

class LoopRule {
 public:
  LoopRule(const prim::Repeat& loop, const Forward& forward)
      : loop_(loop),
        forward_(forward),
        carried_(std::ssize(Callee(loop.body).outputs)),
        name_(Callee(loop.body).name) {
    for (int i = 0; i < carried_; ++i) {
      states_.push_back({i, i, true, forward.gradients[i]});
    }
    for (int32_t slot : forward.op.updates) {
      states_.push_back({slot, carried_ + slot, slot >= carried_,
                         forward.gradients[states_.size()]});
    }
  }

  absl::StatusOr<Tensors> Run(Draft& draft, OpId id) && {
    Tensors gradients(forward_.types.size());
    if (loop_.count == 0) {
      for (const State& state : states_) {
        gradients[state.slot] = Plus(gradients[state.slot], state.seed);
      }
      return WithSums(gradients);
    }
    SLUICE_RETURN_IF_ERROR(Differentiate());
    const GraphId recording = Record();
    SLUICE_RETURN_IF_ERROR(OpCall::Current().status());
    const Tensors found = Unwind(Widen(draft, id, prim::Call{recording}));
    auto next = found.begin();
    for (const State& state : states_) {
      if (state.feeds_back) gradients[state.slot] = *next;
      ++next;
    }
    gradients = WithSums(gradients);
    for (int64_t slot : fixed_) {
      const Tensor& sum = *next++;
      gradients[slot] = forward_.sums[slot].ok()
                            ? sum
                            : Narrowed(sum, forward_.types[slot].dtype);
    }
    return gradients;
  }

 private:
  Tensors WithSums(Tensors gradients) const {
    for (int slot = 0; slot < gradients.size(); ++slot) {
      const Tensor& sum = forward_.sums[slot];
      if (sum.ok()) gradients[slot] = Plus(sum, Widened(gradients[slot]));
    }
    return gradients;
  }

  // One of the op's results.
  struct State {
    int64_t slot;    // The input that it starts from.
    int64_t source;  // As in Derivative::provided.
    // False for the update of an input that is carried too: only that of the
    // last pass counts.
    bool feeds_back;
    Tensor seed;
  };

  // Keeps the states that, over any number of passes, both depend on a wanted
  // operand and affect a result that has a gradient.
  absl::Status Differentiate() {
    const Graph& body = Callee(loop_.body);
    Draft& facts = OpCall::Current().builder()->finished(loop_.body);
    auto start = [&](int64_t slot) { return body.inputs[slot].value; };
    auto end = [&](const State& s) {
      return ProvidedValue(loop_.body, s.source);
    };
    ValueIds sources, sinks;
    for (int slot = 0; slot < body.inputs.size(); ++slot) {
      if (forward_.wanted[slot]) sources.push_back(start(slot));
    }
    for (const State& state : states_) {
      if (state.seed.ok()) sinks.push_back(end(state));
    }
    std::vector<bool> active, useful;
    for (size_t known = -1; known != sources.size() + sinks.size();) {
      known = sources.size() + sinks.size();
      active = Downstream(facts, sources);
      useful = Upstream(body, sinks);
      for (const State& state : states_) {
        if (!state.feeds_back) continue;
        const ValueId from = start(state.slot);
        const ValueId to = end(state);
        if (active[to.index()] && !active[from.index()])
          sources.push_back(from);
        if (useful[from.index()] && !useful[to.index()]) sinks.push_back(to);
      }
    }

    std::vector<bool> is_state(body.inputs.size());
    for (const State& state : states_) is_state[state.slot] = true;
    auto matters = [&](int64_t slot) {
      return active[start(slot).index()] && useful[start(slot).index()];
    };
    std::erase_if(states_, [&](const State& state) {
      return !(state.feeds_back && matters(state.slot)) &&
             !(state.seed.ok() && active[end(state).index()]);
    });
    Ints provided, wanted;
    provided.reserve(states_.size());
    for (const State& state : states_) provided.push_back(state.source);
    for (int slot = 0; slot < body.inputs.size(); ++slot) {
      if (!matters(slot)) continue;
      wanted.push_back(slot);
      if (!is_state[slot]) fixed_.push_back(slot);
    }
    SLUICE_ASSIGN_OR_RETURN(
        derivative_,
        DerivativeOf(loop_.body, provided, wanted, /*or_more=*/false, fixed_));
    return absl::OkStatus();
  }

  // Whether a saved value differs from pass to pass. A saved input is one that
  // the body does not update.
  bool Varies(const Derivative::Saved& saved) const {
    const Graph& body = Callee(loop_.body);
    return !saved.is_input ||
           (saved.index < carried_ &&
            body.outputs[saved.index].value != body.inputs[saved.index].value);
  }

  // A graph that does what the op does, and also outputs a stack for each saved
  // value that varies.
  GraphId Record() const {
    std::vector<Derivative::Saved> stacked;
    Parameters added;
    for (const Derivative::Saved& saved : derivative_.saved) {
      if (!Varies(saved)) continue;
      TensorType type = saved.is_input
                            ? forward_.types[saved.index]
                            : OutputType(derivative_.forward, saved.index);
      type.shape = {loop_.count, type.element_count()};
      OpCall::Current().Check(type.Validate());
      stacked.push_back(saved);
      added.push_back({type});
    }
    added.push_back({{kI64, {}}});  // The number of the pass.
    const int64_t rest = carried_ + std::ssize(added);
    const Parameters own = ParametersOf(Callee(loop_.body));
    Parameters all = own;
    all.insert(all.begin() + carried_, added.begin(), added.end());

    const GraphId body = Define(name_ + "/pass", all, [&](const Tensors& in) {
      const Tensors inputs =
          Chained({Part(in, 0, carried_), Part(in, rest, std::ssize(in))});
      const Tensors outputs = RunForward(derivative_, inputs);
      const Tensor& pass = in[rest - 1];
      Tensors next = Part(outputs, 0, carried_);
      for (const auto& [is_input, index] : stacked) {
        const Tensor& value = (is_input ? inputs : outputs)[index];
        const Tensor row = Reshaped(value, {1, value.type().element_count()});
        next.push_back(
            Emit(prim::DynamicUpdate{{0}}, {in[next.size()], row, pass}));
      }
      next.push_back(pass + 1);
      return next;
    });
    return Define(name_ + "/loop", own, [&](const Tensors& in) {
      Tensors operands = Part(in, 0, carried_);
      for (const Parameter& each : added) {
        operands.push_back(Filled(each.type, 0));
      }
      return OutputsOf(prim::Repeat{body, loop_.count},
                       Chained({operands, Part(in, carried_, std::ssize(in))}),
                       rest - 1);
    });
  }

  // Runs the backward half from the last pass to the first. Returns the
  // gradients of the states, then those of the fixed inputs, whose sums over
  // the passes are at least f32.
  Tensors Unwind(const ValueIds& outputs) const {
    Tensors operands;
    for (const State& state : states_) {
      operands.push_back(OrZeros(state.seed, forward_.types[state.slot]));
    }
    for (int64_t slot : fixed_) {
      const TensorType& type = forward_.types[slot];
      operands.push_back(
          OrZeros(forward_.sums[slot], {WideDType(type.dtype), type.shape}));
    }
    const int64_t count = std::ssize(operands);
    operands.push_back(AsTensor(loop_.count - 1, kI64));
    auto stack = outputs.begin() + carried_;
    for (const Derivative::Saved& saved : derivative_.saved) {
      operands.push_back(Varies(saved) ? forward_.recall(*stack++)
                                       : forward_.operand(saved.index));
    }

    const Parameters taken = ParametersOf(Callee(derivative_.backward));
    const GraphId body =
        Define(name_ + "/backward/pass", ParametersLike(operands),
               [&](const Tensors& in) {
                 const Tensor& pass = in[count];
                 Tensors arguments = Part(in, 0, count);
                 for (int i = 0; i < derivative_.saved.size(); ++i) {
                   Tensor value = in[count + 1 + i];
                   if (Varies(derivative_.saved[i])) {
                     value = Reshaped(
                         Emit(prim::DynamicSlice{{0}, {1}}, {value, pass}),
                         taken[arguments.size()].type.shape);
                   }
                   arguments.push_back(value);
                 }
                 const Tensors shares = RunBackward(derivative_, arguments);
                 Tensors next;
                 for (const State& state : states_) {
                   next.push_back(
                       OrZeros(state.feeds_back ? shares[state.slot] : Tensor(),
                               forward_.types[state.slot]));
                 }
                 for (int64_t slot : fixed_) next.push_back(shares[slot]);
                 next.push_back(pass - 1);
                 return next;
               });
    return OutputsOf(prim::Repeat{body, loop_.count}, operands, count);
  }

  prim::Repeat loop_;
  const Forward& forward_;
  int64_t carried_;
  std::string name_;
  std::vector<State> states_;
  Ints fixed_;  // The slots of the other inputs that get a gradient.
  Derivative derivative_;
};

}  // namespace

absl::StatusOr<Tensors> RepeatPullback(const prim::Repeat& loop,
                                       const Forward& forward, Draft& draft,
                                       OpId id) {
  return LoopRule(loop, forward).Run(draft, id);
}

}  // namespace sluice::internal
