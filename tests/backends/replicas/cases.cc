#include "sluice/tests/backends/replicas/cases.h"

#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/conformance/dice.h"

namespace sluice::replicas {
namespace {

using conformance::Action;
using conformance::Case;
using conformance::Dice;
using Tensors = std::vector<Tensor>;

// Two runs with a write between them, and then every variable is read.
Cases Performed(Case test, int count, Dice& dice) {
  const Graph& graph = test.program.main();
  Action run;
  for (const Graph::Input& input : graph.inputs)
    run.given.push_back(Array::Zeros(graph.type(input.value)).value());
  test.actions = {run};
  if (!graph.variables.empty()) {
    test.actions.push_back(
        {Action::Kind::kWriteVariable,
         0,
         {dice.Integers(graph.variables[0].array.type(), -2, 2)}});
    test.actions.push_back(run);
  }
  for (int i = 0; i < graph.variables.size(); ++i)
    test.actions.push_back({Action::Kind::kReadVariable, i});
  return ForReplicas(test, count, [&](const TensorType& type) {
    return dice.Integers(type, -2, 2);
  });
}

// Whole numbers stay whole and small.
Tensor Update(Builder& b, Dice& dice, const Tensor& gradient,
              const Tensor& scale, const Tensor& w, const Tensor& moment) {
  Tensor change = gradient * scale;
  switch (dice.Between(0, 7)) {
    case 0:  // Elements meet others than their own.
      change = CumSum(change, 1);
      break;
    case 1:
      change += Sum(Rem(w, 2) + 1);
      break;
    case 2:
      change += Max(gradient) - Min(w + 7);
      break;
    case 3:
      change = Reshape(Abs(Reshape(change, {-1})), w.shape());
      break;
    case 4:
      change += b.Iota({kF32, {w.shape()[1]}});
      break;
    case 5:
      change += b.Constant(dice.Integers(w.type(), -2, 2));
      break;
    default:
      break;
  }
  Assign(moment, Rem(moment * 2 + change, 5));
  Assign(w, Rem(w + moment, 3));
  return dice.Among({w, moment, gradient});
}

Tensor TrainingStep(Builder& b, Dice& dice, const Tensor& x,
                    const Tensors& weights, const Tensors& moments) {
  Tensors saved = {x};
  for (const Tensor& w : weights) {
    const DType dtype = dice.Among({kF32, kF32, kF16});
    saved.push_back(Rem(
        Cast(MatMul(Cast(saved.back(), dtype), Cast(w, dtype)), kF32) + 1, 3));
  }
  Tensor back = saved.back();
  Tensors gradients(weights.size());
  for (int64_t i = std::ssize(weights) - 1; i >= 0; --i) {
    gradients[i] = MatMul(SwapAxes(saved[i], 0, 1), back);
    back = Rem(MatMul(back, SwapAxes(weights[i], 0, 1)), 3);
  }
  const bool clips = dice.OneIn(2);
  Tensor norm = b.Full({kF32, {}}, 1);
  for (Tensor& gradient : gradients) {
    gradient = Rem(
        AllReduce(gradient,
                  dice.Among({ReduceOp::kSum, ReduceOp::kSum, ReduceOp::kMax})),
        7);
    if (clips) norm += Sum(gradient * gradient);
  }
  for (int i = 0; i < weights.size(); ++i) {
    const Tensor seen =
        Update(b, dice, gradients[i], Rem(norm, 3) + 1, weights[i], moments[i]);
    if (dice.OneIn(3)) back += Sum(Slice(seen, 0, {0, 2}));
    // The factor differs between replicas.
    if (dice.OneIn(3)) back += Sum(seen * Rem(Sum(x), 3));
  }
  return Rem(back, 3);
}

}  // namespace

Cases TableCases(int count) {
  Builder b;
  const auto show = [&](const Tensor& y) {
    b.Output(absl::StrCat(b.program().main().outputs.size(), ": ", y.type()),
             y);
  };
  const ReplicaGroups all = {count};
  for (const DType dtype : kAllDTypes) {
    const Tensor x = b.Input(std::string(NameOf(dtype)), {dtype, {2, count}});
    for (const ReduceOp op :
         {ReduceOp::kSum, ReduceOp::kProduct, ReduceOp::kMin, ReduceOp::kMax}) {
      if (dtype == kBool && op < ReduceOp::kMin) continue;
      show(AllReduce(x, op));
      show(ReduceScatter(x, all, 1, op));
    }
    show(AllGather(x, all, -1));
    show(AllToAll(x, all, 1, 0));
    show(BroadcastFrom(x, count - 1));
    show(RingShift(x, -1));
  }
  const Tensor x = b.Input("x", {kF32, {3 * count}});
  show(Round(AllReduce(x * count, ReduceOp::kMean)));
  const Tensor spoilt =
      Select(Equal(x, 2), std::numeric_limits<float>::quiet_NaN(), x);
  show(AllReduce(spoilt, ReduceOp::kMin));
  show(ReduceScatter(spoilt, all, 0, ReduceOp::kMax));
  show(AllGather(b.ReplicaIndex(), all));
  show(AllReduce(Slice(x, 0, {0, 0})));
  if (count % 2 == 0) {
    show(AllReduce(x, ReduceOp::kSum, {2}));
    show(RingShift(x, 1, {.stride = 2}));
    show(AllGather(b.ReplicaIndex({.stride = 2}), {2, count / 2}));
  }
  Dice dice(1);
  return Performed({"the table", b.Build().value()}, count, dice);
}

Cases TrainingCases(uint64_t seed, int count) {
  Dice dice(seed);
  Builder b;
  const std::vector<int64_t> widths = {47, dice.Among({48, 49}),
                                       dice.Among({5, 53}), 47};
  const Tensor x = b.Input("x", {kF32, {2, widths[0]}});
  Tensors weights;
  Tensors moments;
  for (int i = 0; i + 1 < widths.size(); ++i) {
    const TensorType type = {kF32, {widths[i], widths[i + 1]}};
    weights.push_back(
        b.Variable(absl::StrCat("w", i), dice.Integers(type, -2, 2)));
    moments.push_back(b.Variable(absl::StrCat("m", i), Array::Zeros(type)));
  }
  const auto step = [&](const Tensor& v, const Tensors& ws, const Tensors& ms) {
    return TrainingStep(b, dice, v, ws, ms);
  };
  const auto invocation = [&](const char* name) -> Invocation {
    return {b.Subgraph(name, step, x, ByRef(weights), ByRef(moments)),
            {x, weights, moments}};
  };
  if (seed % 4 == 0) {
    b.Output("y", step(x, weights, moments));
  } else if (const Invocation first = invocation("step"); seed % 4 == 1) {
    b.Output("y", Call(first.graph, first.arguments).output(0));
  } else if (seed % 4 == 2) {
    b.Output("y", Repeat(2, first).output(0));
  } else {
    b.Output("y",
             If(AllReduce(Sum(x)) > 0, first, invocation("other")).output(0));
  }
  if (dice.OneIn(2)) b.Output("after", MatMul(x, weights[0]));
  return Performed(
      {absl::StrCat("training, SLUICE_SEEDS=", seed), b.Build().value()}, count,
      dice);
}

Program Perceptron(int64_t rows, int64_t width, int layers) {
  Dice dice(1);
  Builder b;
  const Tensor x = b.Input("x", {kF32, {rows, width}});
  Tensors weights;
  Tensor y = x;
  for (int i = 0; i < layers; ++i) {
    const Tensor w = b.Variable(absl::StrCat("w", i),
                                dice.Integers({kF32, {width, width}}, -1, 1));
    const Tensor bias =
        b.Variable(absl::StrCat("b", i), Array::Zeros({kF32, {width}}));
    weights.insert(weights.end(), {w, bias});
    y = Tanh(MatMul(y, w) / 16 + bias);
  }
  const Tensor loss = Mean((y - x) * (y - x));
  b.Output("loss", AllReduce(loss, ReduceOp::kMean));
  AdamWUpdate(weights,
              ClipByNorm(Grad(loss, weights, {.data_parallel = true}), 0.05),
              AdamWState(weights), {.learning_rate = 0.05, .epsilon = 1e-4});
  return std::move(b).Build().value();
}

}  // namespace sluice::replicas
