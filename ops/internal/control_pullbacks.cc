// Gradients through Call, If and Repeat.
//
// A callee's intermediate values are not kept. Its backward graph takes the
// callee's inputs and computes them again, and a loop first runs once more to
// record the state with which each pass began.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/errors.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/backward.h"

namespace sluice::internal {
namespace {

Tensors Part(const Tensors& list, int64_t begin, int64_t count) {
  return {list.begin() + begin, list.begin() + begin + count};
}

Tensors Chained(const std::vector<Tensors>& lists) {
  Tensors all;
  for (const Tensors& list : lists)
    all.insert(all.end(), list.begin(), list.end());
  return all;
}

// The outputs of an op; empty handles after an error.
Tensors OutputsOf(const Primitive& primitive, const Tensors& operands,
                  size_t count) {
  Tensors outputs = EmitOperation(primitive, operands).outputs();
  outputs.resize(count);
  return outputs;
}

// A subgraph with one input like each of `arguments`.
GraphId Define(std::string name, const Tensors& arguments,
               absl::FunctionRef<Tensors(const Tensors&)> body) {
  OpCall& call = OpCall::Current();
  if (!call.ok()) return {};
  BuilderState& builder = *call.builder();
  builder.OpenSubgraph(std::move(name));
  Tensors inputs;
  for (const Tensor& argument : arguments) {
    inputs.push_back(Access::MakeTensor(
        call.builder(), builder.draft(),
        builder.AddInput("", argument.type(), false).value()));
  }
  for (const Tensor& output : body(inputs)) {
    if (call.ok()) call.Check(builder.AddOutput("", output.value()));
  }
  return builder.CloseSubgraph();
}

// Adds the ops of `graph` to the current graph, such that none overwrites
// anything. Returns its outputs, then what each input would hold at the end.
Tensors Replay(const Graph& graph, const Tensors& inputs) {
  OpCall& call = OpCall::Current();
  Tensors values(graph.values.size());
  for (int i = 0; i < inputs.size(); ++i)
    values[graph.inputs[i].value.index()] = inputs[i];
  for (const Graph::Data& constant : graph.constants) {
    BuilderState& builder = *call.builder();
    values[constant.value.index()] =
        Access::MakeTensor(call.builder(), builder.draft(),
                           builder.AddConstant(constant.name, constant.array));
  }
  for (const Op& op : graph.ops) {
    Tensors operands;
    for (ValueId operand : op.operands)
      operands.push_back(values[operand.index()]);
    absl::flat_hash_map<ValueId, Tensor> copies;
    for (int32_t slot : op.primitive.ByRefSlots(call.builder()->program)) {
      Tensor& copy = copies[op.operands[slot]];
      if (!copy.ok()) copy = Copy(operands[slot]);
      operands[slot] = copy;
    }
    Tensors results =
        OutputsOf(op.primitive, operands, op.results.size() - copies.size());
    for (int i = 0; i < copies.size(); ++i)
      results.push_back(operands[op.updates[i]]);
    for (int i = 0; i < results.size(); ++i)
      values[op.results[i].index()] = results[i];
  }
  Tensors results;
  for (const Graph::Output& output : graph.outputs)
    results.push_back(values[output.value.index()]);
  const std::vector<ValueId> last = LastVersions(graph);
  for (const Graph::Input& input : graph.inputs) {
    results.push_back(values[last[input.value.index()].index()]);
  }
  return results;
}

// `seeds` are by result of Replay. Returns the gradient of each wanted input.
Tensors ReplayBackward(const Graph& graph, const Tensors& inputs,
                       const Tensors& seeds, const std::vector<bool>& wanted) {
  std::vector<ValueId> results;
  for (const Tensor& result : Replay(graph, inputs))
    results.push_back(result.value());
  std::vector<int> slots;
  std::vector<ValueId> values;
  for (int i = 0; i < inputs.size(); ++i) {
    if (!wanted[i]) continue;
    slots.push_back(i);
    values.push_back(inputs[i].value());
  }
  const Tensors found = Backward(results, seeds, values);
  Tensors gradients(inputs.size());
  for (int i = 0; i < slots.size(); ++i) gradients[slots[i]] = found[i];
  return gradients;
}

class ControlRule {
 public:
  explicit ControlRule(const Forward& forward)
      : forward_(forward), op_(forward.op), seeds_(forward.gradients) {
    for (int slot = 0; slot < op_.operands.size(); ++slot) {
      operands_.push_back(forward.operand(slot));
    }
    for (int i = 0; i < seeds_.size(); ++i) {
      const TensorType type =
          OpCall::Current().builder()->graph().type(op_.results[i]);
      if (!seeds_[i].ok()) seeds_[i] = Filled(type, 0);
    }
  }

  Tensors ForCall(const prim::Call& call) const {
    const Tensors arguments = Chained({operands_, seeds_});
    return OutputsOf(prim::Call{BranchBackward(call.callee, 0)}, arguments,
                     WantedOf(operands_).size());
  }

  Tensors ForIf(const prim::If& branch) const {
    const Tensors arguments = Chained({operands_, seeds_});
    const int64_t split = 1 + std::ssize(GraphOf(branch.then_graph).inputs);
    return OutputsOf(prim::If{BranchBackward(branch.then_graph, 1),
                              BranchBackward(branch.else_graph, split)},
                     Chained({{operands_[0]}, arguments, arguments}),
                     WantedOf(operands_).size());
  }

  absl::StatusOr<Tensors> ForRepeat(const prim::Repeat& loop) const {
    const Graph body = GraphOf(loop.body);
    const int64_t count = std::ssize(operands_);
    const int64_t carried = std::ssize(body.outputs);
    // The state: for each of the op's results, its slot and its result of
    // Replay.
    Ints slots = Consecutive(0, carried);
    Ints sources = slots;
    for (int32_t slot : op_.updates) {
      if (slot < carried) {
        return InvalidArgument("it has no derivative, as input ", slot,
                               " is both carried and by-ref");
      }
      slots.push_back(slot);
      sources.push_back(carried + slot);
    }
    const int64_t size = std::ssize(slots);
    Tensors gradients;
    std::vector<bool> wanted = forward_.wanted;
    for (const Tensor& operand : operands_)
      gradients.push_back(Filled(operand.type(), 0));
    for (int i = 0; i < size; ++i) {
      gradients[slots[i]] = seeds_[i];
      wanted[slots[i]] = IsFloat(seeds_[i].dtype());
    }
    if (loop.count == 0) return WantedOf(gradients);

    const Tensors records = Record(body, loop.count, slots, sources);
    const Tensors arguments =
        Chained({gradients,
                 {Filled({kI64, {}}, 0) + (loop.count - 1)},
                 operands_,
                 records});
    const GraphId back =
        Define(body.name + "/backward", arguments, [&](const Tensors& in) {
          Tensors totals = Part(in, 0, count);
          const Tensor& pass = in[count];
          Tensors inputs = Part(in, count + 1, count);
          Tensors seeds(carried + count);
          for (int i = 0; i < size; ++i) {
            const Tensor entry = Emit(prim::DynamicSlice{{0}, {1}},
                                      {in[2 * count + 1 + i], pass});
            inputs[slots[i]] = Reshaped(entry, seeds_[i].shape());
            seeds[sources[i]] = totals[slots[i]];
          }
          const Tensors shares = ReplayBackward(body, inputs, seeds, wanted);
          for (int slot = 0; slot < count; ++slot) {
            const bool is_state = slot < carried || body.inputs[slot].by_ref;
            if (wanted[slot])
              totals[slot] =
                  is_state ? shares[slot] : totals[slot] + shares[slot];
          }
          return Chained({totals, {pass - 1}});
        });
    return WantedOf(
        OutputsOf(prim::Repeat{back, loop.count}, arguments, count));
  }

 private:
  // A copy, since defining graphs moves the program's.
  static Graph GraphOf(GraphId id) {
    return OpCall::Current().builder()->program.graph(id);
  }

  Tensors WantedOf(const Tensors& by_slot) const {
    Tensors wanted;
    for (int slot = 0; slot < by_slot.size(); ++slot) {
      if (forward_.wanted[slot]) wanted.push_back(by_slot[slot]);
    }
    return wanted;
  }

  // From the op's operands and seeds to the wanted gradients, if the callee
  // whose inputs start at slot `first` is the one that runs.
  GraphId BranchBackward(GraphId id, int64_t first) const {
    const Graph callee = GraphOf(id);
    const int64_t count = std::ssize(callee.inputs);
    const int64_t outputs = std::ssize(callee.outputs);
    return Define(
        callee.name + "/backward", Chained({operands_, seeds_}),
        [&](const Tensors& in) {
          const Tensors given =
              Part(in, std::ssize(operands_), std::ssize(seeds_));
          Tensors seeds = Chained({Part(given, 0, outputs), Tensors(count)});
          // A tensor that only the other branch takes by reference passes
          // through.
          Tensors totals(operands_.size());
          for (int k = 0; k < op_.updates.size(); ++k) {
            Tensor* place = &totals[op_.updates[k]];
            for (int i = 0; i < count; ++i) {
              if (callee.inputs[i].by_ref &&
                  op_.operands[first + i] == op_.operands[op_.updates[k]]) {
                place = &seeds[outputs + i];
              }
            }
            *place = given[outputs + k];
          }
          const auto wanted = forward_.wanted.begin() + first;
          const Tensors shares = ReplayBackward(
              callee, Part(in, first, count), seeds, {wanted, wanted + count});
          for (int i = 0; i < count; ++i) {
            if (shares[i].ok()) totals[first + i] = shares[i];
          }
          for (int slot = 0; slot < totals.size(); ++slot) {
            if (forward_.wanted[slot] && !totals[slot].ok())
              totals[slot] = Filled(forward_.types[slot], 0);
          }
          return WantedOf(totals);
        });
  }

  // For each part of a loop's state: its value as each pass begins, stacked.
  Tensors Record(const Graph& body, int64_t passes, const Ints& slots,
                 const Ints& sources) const {
    const int64_t size = std::ssize(slots);
    const int64_t count = std::ssize(operands_);
    Tensors records;
    for (const Tensor& seed : seeds_) {
      records.push_back(
          Filled({seed.dtype(), Joined({passes}, seed.shape())}, 0));
    }
    const Tensors arguments =
        Chained({records, {Filled({kI64, {}}, 0)}, operands_});
    const GraphId id =
        Define(body.name + "/record", arguments, [&](const Tensors& in) {
          Tensors next = in;
          const Tensor& pass = in[size];
          const Tensors results = Replay(body, Part(in, size + 1, count));
          for (int i = 0; i < size; ++i) {
            const Tensor& state = in[size + 1 + slots[i]];
            next[i] = Emit(
                prim::DynamicUpdate{{0}},
                {in[i], Reshaped(state, Joined({1}, state.shape())), pass});
            next[size + 1 + slots[i]] = results[sources[i]];
          }
          next[size] = pass + 1;
          return next;
        });
    return OutputsOf(prim::Repeat{id, passes}, arguments, size);
  }

  const Forward& forward_;
  const Op& op_;
  Tensors operands_;
  Tensors seeds_;  // By result.
};

}  // namespace

absl::StatusOr<Tensors> ControlPullback(const Forward& forward) {
  const Primitive& primitive = forward.op.primitive;
  if (const auto* call = primitive.As<prim::Call>())
    return ControlRule(forward).ForCall(*call);
  if (const auto* branch = primitive.As<prim::If>())
    return ControlRule(forward).ForIf(*branch);
  if (const auto* loop = primitive.As<prim::Repeat>())
    return ControlRule(forward).ForRepeat(*loop);
  return InvalidArgument(
      "it has no derivative, since its number of passes is not known");
}

}  // namespace sluice::internal
