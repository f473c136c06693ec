// RNN, GRU and LSTM. The inputs of all time steps are projected in one product,
// and a loop does the rest. The states of f16 and bf16 are kept in f32.

#include "sluice/proto/onnx/ops/recurrent.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/counted_loop.h"
#include "sluice/proto/onnx/ops/quantized/conversions.h"
#include "sluice/proto/onnx/ops/quantized/integer_products.h"

namespace sluice::onnx {
namespace {

enum Slot { kX, kW, kR, kBias, kLengths, kInitialState, kPeepholes = 7 };

// In a quantised node, W and R are integers, each with its rows and columns
// swapped. What they multiply is quantised as it comes. `part` gives the share
// of an input that belongs to this direction.
Tensor QuantizedProduct(Context& n, const Tensor& x, Slot slot,
                        const auto& part) {
  const int scale = slot == kW ? 8 : 10;
  const Quantized weights = {part(slot), part(scale), part(scale + 1)};
  return ToFloats(n, ScaledMatMul(n, QuantizeDynamically(x), weights));
}

// One direction of one node, as a pass of its loop sees it.
struct Cell {
  Context& n;
  Scope& scope;
  int direction;
  int64_t hidden;
  absl::Span<const std::string> activations;
  std::optional<float> clip;
  bool linear_before_reset;
  bool is_quantized;

  Tensor Weights(int slot) const {
    return Squeeze(Slice(Widen(scope.Capture(n.Input(slot))), 0,
                         {direction, direction + 1}),
                   0);
  }
  // Gates `first` up to `end`, which lie along `axis`.
  Tensor Gates(const Tensor& x, int first, int end, int axis = -1) const {
    return Slice(x, axis, {first * hidden, end * hidden});
  }
  Tensor Gate(const Tensor& x, int i) const { return Gates(x, i, i + 1); }
  Tensor Recur(const Tensor& state, int first, int end) const {
    if (is_quantized) {
      const Context::Within body(n, scope);
      return QuantizedProduct(n, state, kR,
                              [&](int slot) { return Weights(slot); });
    }
    return MatMul(state, SwapAxes(Gates(Weights(kR), first, end, 0), 0, 1));
  }
  Tensor Apply(int i, const Tensor& x) const {
    const std::string& name = activations[i];
    if (absl::EqualsIgnoreCase(name, "Sigmoid")) return Sigmoid(x);
    if (absl::EqualsIgnoreCase(name, "Tanh")) return Tanh(x);
    if (absl::EqualsIgnoreCase(name, "Relu")) return Relu(x);
    return n.Refuse("activation ", Quoted(name), " is not supported");
  }
  Tensor Activate(int i, const Tensor& x) const {
    return Apply(i, clip ? Clamp(x, -*clip, *clip) : x);
  }
};

// A step turns the projected input and the states into the next states.

Tensors RnnStep(const Cell& cell, const Tensor& x, const Tensors& states) {
  return {cell.Activate(0, x + cell.Recur(states[0], 0, 1))};
}

Tensors GruStep(const Cell& cell, const Tensor& x, const Tensors& states) {
  const Tensor& h = states[0];
  const Tensor recurred = cell.Recur(h, 0, cell.linear_before_reset ? 3 : 2);
  auto gate = [&](int i) {
    const Tensor own = cell.Gate(x, i);
    return cell.Activate(0, own + cell.Gate(recurred, i));
  };
  const Tensor update = gate(0);
  const Tensor reset = gate(1);
  Tensor memory = cell.linear_before_reset ? cell.Gate(recurred, 2)
                                           : cell.Recur(reset * h, 2, 3);
  if (cell.n.Has(kBias)) memory = memory + cell.Gate(cell.Weights(kBias), 5);
  if (cell.linear_before_reset) memory = reset * memory;
  const Tensor candidate = cell.Activate(1, cell.Gate(x, 2) + memory);
  return {candidate + update * (h - candidate)};
}

Tensors LstmStep(const Cell& cell, const Tensor& x, const Tensors& states) {
  const Tensor sums = x + cell.Recur(states[0], 0, 4);
  auto gate = [&](int i, const Tensor& memory) {
    Tensor sum = cell.Gate(sums, i);
    if (cell.n.Has(kPeepholes)) {
      sum = sum + cell.Gate(cell.Weights(kPeepholes), i) * memory;
    }
    return cell.Activate(0, sum);
  };
  const Tensor kept = gate(2, states[1]) * states[1];
  const Tensor candidate = cell.Activate(1, cell.Gate(sums, 3));
  const Tensor memory = kept + gate(0, states[1]) * candidate;
  const Tensor shown = cell.Apply(2, memory);
  return {gate(1, memory) * shown, memory};
}

struct Kind {
  int gates;
  // Those whose recurrent bias can be added before the loop.
  int plain_gates;
  int states;
  std::vector<std::string> activations;
  Tensors (*step)(const Cell&, const Tensor&, const Tensors&);
  bool linear_before_reset = false;
  bool is_quantized = false;
};

// [time, batch, gates * hidden], with the biases added.
Tensor Project(Context& n, const Kind& kind, const Tensor& x, int direction) {
  auto mine = [&](int slot) {
    return Squeeze(Slice(Widen(n.Input(slot)), 0, {direction, direction + 1}),
                   0);
  };
  Tensor projected = kind.is_quantized ? QuantizedProduct(n, x, kW, mine)
                                       : MatMul(x, SwapAxes(mine(kW), 0, 1));
  if (!n.Has(kBias)) return projected;
  const int64_t all = Extent(projected, -1);
  const int64_t plain = all / kind.gates * kind.plain_gates;
  const Tensor bias = Reshape(mine(kBias), {2 * all});
  const Tensor recurrent =
      PadOrCrop(Slice(bias, 0, {all, all + plain}), {0}, {all - plain});
  return projected + (Slice(bias, 0, {0, all}) + recurrent);
}

Results ImportRecurrent(Context& n, const Kind& kind) {
  const bool batch_first = n.Flag("layout");
  auto time_first = [&](const Tensor& x) {
    return batch_first ? SwapAxes(x, 0, 1) : x;
  };
  const Tensor x = time_first(Widen(n.Input(kX, 3, 3)));
  const int64_t hidden =
      n.Count("hidden_size", Extent(n.Input(kR), kind.is_quantized ? 1 : -1));
  const std::string_view order =
      n.Choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = order == "bidirectional" ? 2 : 1;
  const int64_t width = kind.gates * hidden;
  const auto suits = [&](Slot slot, int64_t depth) {
    return n.Input(slot).shape() == (kind.is_quantized
                                         ? Shape{directions, depth, width}
                                         : Shape{directions, width, depth});
  };
  if (!suits(kW, Extent(x, 2)) || !suits(kR, hidden)) {
    return n.Invalid("the weights do not suit the input and the hidden size");
  }
  std::vector<std::string> defaults = kind.activations;
  defaults.insert(defaults.end(), kind.activations.begin(),
                  kind.activations.end());
  const auto activations =
      n.Get<std::vector<std::string>>("activations", defaults);
  if (activations.size() < directions * kind.activations.size()) {
    return n.Invalid("it has too few activations");
  }
  const std::optional<float> clip = n.Find<float>("clip");

  const int64_t steps = Extent(x, 0);
  const TensorType state_type = {x.dtype(), {Extent(x, 1), hidden}};
  std::vector<Tensors> outputs(1 + kind.states);
  for (int direction = 0; direction < directions; ++direction) {
    const bool backwards = direction == 1 || order == "reverse";
    const Tensor projected = Project(n, kind, x, direction);
    Tensors initial;
    for (int slot = kInitialState; initial.size() < kind.states; ++slot) {
      initial.push_back(n.Has(slot)
                            ? Reshape(Slice(time_first(Widen(n.Input(slot))), 0,
                                            {direction, direction + 1}),
                                      state_type.shape)
                            : n.builder().Zeros(state_type));
    }
    auto pass = [&](Scope& inner, const Tensor& index, const Tensors& states) {
      const Cell cell = {n,
                         inner,
                         direction,
                         hidden,
                         absl::MakeSpan(activations)
                             .subspan(direction * kind.activations.size()),
                         clip,
                         kind.linear_before_reset,
                         kind.is_quantized};
      const Tensor time = backwards ? (steps - 1) - index : index;
      Tensors next =
          kind.step(cell, Row(inner.Capture(projected), time), states);
      if (!n.Has(kLengths)) return Pass{next, {next[0]}};
      // Past the end of its sequence, a row keeps its state and shows zeros.
      const Tensor live =
          time < Along(As(inner.Capture(n.Input(kLengths)), kI64), 0, 2);
      const Tensor shown = Select(live, next[0], 0);
      for (int i = 0; i < kind.states; ++i) {
        next[i] = Select(live, next[i], states[i]);
      }
      return Pass{next, {shown}};
    };
    const Pass all = CountedLoop(n, "time_step", steps, initial, pass);
    if (!n.ok()) return x;
    outputs[0].push_back(backwards ? Reverse(all.stacked[0], 0)
                                   : all.stacked[0]);
    for (int i = 0; i < kind.states; ++i)
      outputs[1 + i].push_back(all.carried[i]);
  }

  Tensors results = {MoveAxis(Stack(outputs[0], 1), 2, batch_first ? 0 : 2)};
  for (int i = 1; i <= kind.states; ++i) {
    results.push_back(Stack(outputs[i], batch_first ? 1 : 0));
  }
  for (Tensor& result : results) result = As(result, n.Input(kX).dtype());
  return results;
}

Results ImportRnn(Context& n) {
  return ImportRecurrent(n, {1, 1, 1, {"Tanh"}, RnnStep});
}

Results ImportGru(Context& n) {
  return ImportRecurrent(
      n,
      {3, 2, 1, {"Sigmoid", "Tanh"}, GruStep, n.Flag("linear_before_reset")});
}

Results ImportAnyLstm(Context& n, bool is_quantized) {
  if (n.Flag("input_forget"))
    n.RefuseAttribute(Unsupported("input_forget is not supported"));
  return ImportRecurrent(
      n, {4, 4, 2, {"Sigmoid", "Tanh", "Tanh"}, LstmStep, false, is_quantized});
}

Results ImportLstm(Context& n) { return ImportAnyLstm(n, false); }

constexpr OpRow kRecurrentRows[] = {
    {"GRU", ImportGru, 7},
    {"LSTM", ImportLstm, 7},
    {"RNN", ImportRnn, 7},
};

}  // namespace

Results ImportQuantizedLstm(Context& n) { return ImportAnyLstm(n, true); }

OpRows RecurrentOps() { return kRecurrentRows; }

}  // namespace sluice::onnx
