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

// Overwrites some tensors of a pool, whose first is a replica's own batch.
class Mixer {
 public:
  Mixer(Builder& b, Dice& dice, const Tensors& pool, int depth,
        bool may_communicate)
      : b_(b),
        dice_(dice),
        pool_(pool),
        depth_(depth),
        may_communicate_(may_communicate) {}

  void Mix(int64_t steps) {
    for (; steps > 0; --steps) {
      const int64_t kind = dice_.Between(0, depth_ < 2 ? 6 : 3);
      if (kind == 4) {
        Branch();
      } else {
        const Tensor value = kind > 4 ? Loop() : Combined(Any());
        Assign(pool_[dice_.Between(1, std::ssize(pool_) - 1)], value);
      }
    }
  }

 private:
  Tensor Any() {
    return dice_.OneIn(12) ? pool_[0]
                           : pool_[dice_.Between(1, std::ssize(pool_) - 1)];
  }
  Tensor Reduced(const Tensor& x) const {
    return may_communicate_ ? AllReduce(x) : x;
  }

  Tensor Scalar() {
    if (dice_.OneIn(8)) return Cast(b_.ReplicaIndex(), kF32);
    const Tensor x = Any();
    const Tensor scalar = Rem(dice_.OneIn(4) ? Max(x) : Sum(x), 3);
    return dice_.OneIn(2) ? Reduced(scalar) : scalar;
  }

  Tensor Combined(const Tensor& x) {
    const int64_t kind = dice_.Between(0, 9);
    if (kind == 0) return may_communicate_ ? RingShift(x) : -x;
    if (kind <= 2) return Rem(x * Scalar() + 1, 5);
    const Tensor other = kind <= 5 ? Reduced(Any() + pool_[0]) : Any();
    return Rem(kind == 9 ? other * 2 : x + other, 5);
  }

  void Branch() {
    // Without a collective inside, the replicas may go different ways.
    const bool is_agreed = may_communicate_ && dice_.OneIn(2);
    const Tensor scalar = Scalar();
    const Tensor condition = (is_agreed ? AllReduce(scalar) : scalar) > 0;
    const auto mix = [&](const Tensors& pool) {
      Mixer(b_, dice_, pool, depth_ + 1, is_agreed).Mix(dice_.Between(0, 2));
    };
    If(condition, {b_.Subgraph("yes", mix, ByRef(pool_)), {pool_}},
       {b_.Subgraph("no", [] {})});
  }

  Tensor Loop() {
    const bool is_counted = dice_.OneIn(2);
    const bool communicates = may_communicate_ && dice_.OneIn(2);
    const auto pass = [&](const Tensor& left, const Tensor& y,
                          const Tensors& pool) {
      Mixer inner(b_, dice_, pool, depth_ + 1, communicates);
      inner.Mix(dice_.Between(0, 2));
      Tensors results = {left - 1, inner.Combined(y)};
      if (!is_counted) results.insert(results.begin(), left > 1);
      return results;
    };
    const Tensor scalar = Scalar();
    const Tensor left = communicates ? Rem(AllReduce(scalar), 3) : scalar;
    const Tensor y = Abs(Any());
    const Invocation body = {b_.Subgraph("pass", pass, left, y, ByRef(pool_)),
                             {left, y, pool_}};
    return (is_counted ? Repeat(2, body) : While(left > 0, body)).output(1);
  }

  Builder& b_;
  Dice& dice_;
  const Tensors& pool_;
  int depth_;
  bool may_communicate_;
};

}  // namespace

Cases MixingCases(uint64_t seed, int count) {
  Dice dice(seed);
  Builder b;
  const TensorType type = {kF32, {2049}};
  const Tensor x = b.Input("x", type);
  Tensors pool = {Abs(x)};
  for (int i = 0; i < 4; ++i)
    pool.push_back(
        b.Variable(absl::StrCat("w", i), dice.Integers(type, -2, 2)));
  const Tensor sum = AllReduce(x);
  for (int i = 1; i <= 4; ++i) {
    Assign(pool[i], Rem(pool[i] + sum, 5));
    pool.push_back(Abs(pool[i]));
  }
  Mixer(b, dice, pool, 0, true).Mix(dice.Between(1, 4));
  for (int i = 5; i < pool.size(); ++i) b.Output(absl::StrCat("y", i), pool[i]);
  b.Variable("sound", Array::Zeros(type)) += sum;
  return Performed(
      {absl::StrCat("mixing, SLUICE_SEEDS=", seed), b.Build().value()}, count,
      dice);
}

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
