// The gradient through Repeat, and through a While that has a trip limit.
//
// The forward loop stacks the values that each pass saves, and a second loop
// runs the body's backward half over them, from the last pass to the first. A
// While counts its passes, and its condition is one more carried value.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/gradients/dependence.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/gradients/pullbacks.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/precision.h"

namespace sluice::internal {
namespace {

class LoopRule {
 public:
  // With `is_conditional`, the count is a limit, and the first carried value
  // says whether to go on. The op then has no result for that one.
  LoopRule(const prim::Repeat& loop, bool is_conditional,
           const Forward& forward)
      : loop_(loop),
        first_(is_conditional ? 1 : 0),
        forward_(forward),
        carried_(std::ssize(Callee(loop.body).outputs)),
        name_(Callee(loop.body).name) {
    for (int i = first_; i < carried_; ++i) {
      states_.push_back({i, i, true, forward.gradients[states_.size()]});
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
    const std::vector<State> all_states = states_;
    SLUICE_RETURN_IF_ERROR(Differentiate());
    const GraphId recording = Record();
    SLUICE_RETURN_IF_ERROR(OpCall::Current().status());
    const ValueIds outputs = Widen(draft, id, prim::Call{recording});
    const Tensor passes =
        first_ > 0 ? forward_.recall(outputs.back()) : Tensor();
    const Tensors found = Unwind(outputs, passes);
    auto next = found.begin();
    for (const State& state : states_) {
      if (state.feeds_back) gradients[state.slot] = *next;
      ++next;
    }
    if (passes.ok()) AddWhatNoPassLeaves(all_states, passes, gradients);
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

  // Without a pass, every result is its operand. Unwinding shows that only for
  // the states that it feeds back.
  void AddWhatNoPassLeaves(const std::vector<State>& all_states,
                           const Tensor& passes, Tensors& gradients) const {
    for (const State& state : all_states) {
      const bool is_unwound =
          state.feeds_back &&
          std::ranges::count(states_, state.source, &State::source) > 0;
      if (is_unwound || !state.seed.ok() || !forward_.wanted[state.slot])
        continue;
      gradients[state.slot] =
          Plus(gradients[state.slot], Select(Equal(passes, 0), state.seed, 0));
    }
  }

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
  // value that varies, and for a While the number of passes.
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
    all.erase(all.begin(), all.begin() + first_);

    const GraphId body = Define(name_ + "/pass", all, [&](Tensors in) {
      if (first_ > 0) in.insert(in.begin(), Filled(own[0].type, 1));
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
      // A While has no output for its condition, so its count is among these.
      return OutputsOf(LoopOf(body),
                       Chained({operands, Part(in, carried_, std::ssize(in))}),
                       rest - 1);
    });
  }

  Primitive LoopOf(GraphId body) const {
    if (first_ > 0) return prim::While{body, loop_.count};
    return prim::Repeat{body, loop_.count};
  }

  // Runs the backward half from the last pass to the first. Returns the
  // gradients of the states, then those of the fixed inputs, whose sums over
  // the passes are at least f32.
  Tensors Unwind(const ValueIds& outputs, const Tensor& passes) const {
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
    operands.push_back(first_ > 0 ? passes - 1
                                  : AsTensor(loop_.count - 1, kI64));
    auto stack = outputs.begin() + carried_ - first_;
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
                 if (first_ > 0) next.push_back(pass > 0);
                 for (const State& state : states_) {
                   next.push_back(
                       OrZeros(state.feeds_back ? shares[state.slot] : Tensor(),
                               forward_.types[state.slot]));
                 }
                 for (int64_t slot : fixed_) next.push_back(shares[slot]);
                 next.push_back(pass - 1);
                 return next;
               });
    if (first_ > 0) operands.insert(operands.begin(), passes > 0);
    return OutputsOf(LoopOf(body), operands, count);
  }

  prim::Repeat loop_;
  int first_;  // Of the carried values that are results.
  const Forward& forward_;
  int64_t carried_;
  std::string name_;
  std::vector<State> states_;
  Ints fixed_;  // The slots of the other inputs that get a gradient.
  Derivative derivative_;
};

}  // namespace

absl::StatusOr<Tensors> LoopPullback(const Forward& forward, Draft& draft,
                                     OpId id) {
  if (const auto* loop = forward.op.primitive.As<prim::Repeat>())
    return LoopRule(*loop, /*is_conditional=*/false, forward).Run(draft, id);
  const prim::While& loop = *forward.op.primitive.As<prim::While>();
  if (loop.max_trips == prim::While::kUnlimited) {
    return InvalidArgument("it has no derivative, since its passes have no ",
                           "limit; give it max_trips, or a gradient with ",
                           "WithGradient");
  }
  // This body takes the condition too, and so carries all its outputs.
  Parameters parameters = ParametersOf(Callee(loop.body));
  parameters.insert(parameters.begin(), {forward.types[0]});
  const GraphId body =
      Define(Callee(loop.body).name, parameters, [&](const Tensors& in) {
        Tensors outputs =
            OutputsOf(prim::Call{loop.body}, Part(in, 1, std::ssize(in)),
                      Callee(loop.body).outputs.size());
        outputs[0] = Reshaped(outputs[0], in[0].shape());
        return outputs;
      });
  SLUICE_RETURN_IF_ERROR(OpCall::Current().status());
  return LoopRule({body, loop.max_trips}, /*is_conditional=*/true, forward)
      .Run(draft, id);
}

}  // namespace sluice::internal
