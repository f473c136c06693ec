#include "sluice/tests/conformance/budgets.h"

#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/conformance/dice.h"

namespace sluice::conformance {
namespace {

// Large enough that a weight is not simply copied.
constexpr int64_t kSide = 10;

TensorType Square() { return {kF32, {kSide, kSide}}; }

Tensor Convolved(const Tensor& x, const Tensor& w) {
  const Tensor filter = Reshape(Slice(w, {{0, 3}, {0, 3}}), {1, 1, 3, 3});
  return Reshape(
      Conv(Reshape(x, {1, 1, kSide, kSide}), filter, {.padding = {1}}),
      x.shape());
}

// Whole numbers stay whole, and far below 2^24.
Tensor ExactLayer(Builder& b, Dice& dice, const Tensor& x, const Tensor& other,
                  const Tensor& w) {
  const auto product = [](const Tensor& u, const Tensor& v) {
    return Rem(MatMul(u, v), 5);
  };
  switch (dice.Between(0, 13)) {
    case 0:
      return Rem(x * 3 + other + 1, 7);
    case 1:
      return Relu(MatMul(Rem(x, 5), w) + Rem(other, 5));
    case 2:
      return Rem(Convolved(x, w) + 1, 7);
    case 3:
      return Concat({Slice(x, 0, {4}) + 1, Slice(other, 0, {0, 4})});
    case 4:
      return Pad(Slice(x, 1, {2}), {0, 1}, {0, 1}, 2);
    case 5:
      return Rem(CumSum(x + w, 1), 7);
    case 6:
      return DynamicUpdate(x, Slice(other, 0, {0, 2}), {0}, {3});
    case 7:
      return Scatter(x, b.Iota({kI64, {2, kSide}}), Slice(w, 0, {0, 2}), 0);
    case 8:
      return product(x, w) += other;
    case 9:
      return Repeat(2, {b.Subgraph("again", product, x, w), {x, w}}).output(0);
    case 10: {
      const Subgraph either = b.Subgraph("either", product, x, w);
      return If(Sum(x) > 0, {either, {x, other}}, {either, {other, w}})
          .output(0);
    }
    case 11:
      return Rem(SwapAxes(x, 0, 1) + Sum(other, 0), 7);
    default:
      return product(x, w);
  }
}

Tensor ThereAndBack(Builder& b, Dice& dice, const Tensor& x,
                    const std::vector<Tensor>& weights) {
  std::vector<Tensor> saved = {x};
  for (const Tensor& w : weights) {
    saved.push_back(ExactLayer(b, dice, saved.back(), dice.Among(saved), w));
  }
  Tensor back = saved.back();
  for (int64_t i = std::ssize(weights) - 1; i >= 0; --i) {
    const Tensor change = MatMul(SwapAxes(saved[i], 0, 1), Rem(back, 5));
    back = ExactLayer(b, dice, back, saved[i], weights[i]);
    if (dice.OneIn(4)) {
      b.AddEdge(saved[dice.Between(1, i + 1)].producer(), change.producer());
    }
    Assign(weights[i], Rem(weights[i] + change, 3));
  }
  return Rem(back, 5);
}

Tensor Descend(Builder& /*b*/, Dice& dice, const Tensor& x,
               const std::vector<Tensor>& weights) {
  Tensor y = x;
  for (const Tensor& w : weights) {
    switch (dice.Between(0, 3)) {
      case 0:
        y = Gelu(MatMul(LayerNorm(y), w));
        break;
      case 1:
        y = MatMul(Softmax(MatMul(y, w)), y) + y;
        break;
      case 2:
        y = Relu(Convolved(Tanh(y), w) + y);
        break;
      default:
        y = Tanh(MatMul(y, w) / 4);
    }
  }
  const std::vector<Tensor> gradients = Grad(Mean(y * y), weights);
  for (int i = 0; i < weights.size(); ++i) weights[i] -= gradients[i] / 64;
  return Tanh(y);
}

Case Trained(std::string_view kind, uint64_t seed, int64_t layers,
             Tensor (*step)(Builder&, Dice&, const Tensor&,
                            const std::vector<Tensor>&)) {
  Dice dice(seed);
  Builder b;
  const Tensor x = b.Input("x", Square());
  std::vector<Tensor> weights;
  weights.reserve(layers);
  for (int i = 0; i < layers; ++i) {
    weights.push_back(
        b.Variable(absl::StrCat("w", i), dice.Integers(Square(), -2, 2)));
  }
  using Body =
      absl::FunctionRef<Tensor(const Tensor&, const std::vector<Tensor>&)>;
  const auto subgraph = [&](const char* name, Body body) {
    return b.Subgraph(name, body, x, ByRef(weights));
  };
  const auto once = [&](const Tensor& v, const std::vector<Tensor>& ws) {
    return step(b, dice, v, ws);
  };
  const auto maybe = [&](const Tensor& v, const std::vector<Tensor>& ws) {
    const Subgraph keep =
        b.Subgraph("keep", [](const Tensor& u) { return u; }, v);
    // The product waits beside the branch, and takes some of its room.
    const Tensor beside = MatMul(v, v);
    const CallSite site =
        If(Max(beside) > -999, {subgraph("step", once), {v, ws}}, {keep, {v}});
    return Rem(site.output(0) + beside, 5);
  };
  switch (seed % 4) {
    case 0:
      b.Output("y", once(x, weights));
      break;
    case 1:
      b.Output("y", Call(subgraph("step", once), {x, weights}).output(0));
      break;
    case 2:
      b.Output("y",
               Repeat(2, {subgraph("step", once), {x, weights}}).output(0));
      break;
    default:
      b.Output("y",
               Repeat(2, {subgraph("pass", maybe), {x, weights}}).output(0));
  }
  CHECK_OK(b.status());
  Case test = {absl::StrCat(kind, ", SLUICE_SEEDS=", seed), b.Build().value()};
  test.actions.push_back({.given = {dice.Integers(Square(), -2, 2)}});
  for (int i = 0; i < layers; ++i) {
    test.actions.push_back({Action::Kind::kReadVariable, i});
  }
  return test;
}

}  // namespace

Case ThereAndBackCase(uint64_t seed) {
  return WithExpectations(Trained("there and back", seed, 8, ThereAndBack));
}

Case ShortThereAndBackCase(uint64_t seed) {
  return WithExpectations(
      Trained("short there and back", seed, 3, ThereAndBack));
}

Case GradientCase(uint64_t seed) {
  return Trained("gradients", seed, 4, Descend);
}

Case LoopGradientCase(uint64_t seed) {
  Dice dice(seed);
  Builder b;
  const Tensor x = b.Input("x", Square());
  const Tensor w = b.Input("w", Square());
  const auto pass = [](const Tensor& u, const Tensor& v) {
    return SwapAxes(Abs(u - v), 0, 1);
  };
  const Tensor y =
      Repeat(dice.Between(20, 45), {b.Subgraph("pass", pass, x, w), {x, w}})
          .output(0);
  b.Output("gradient", Grad(Sum(y), w));
  Case test = {absl::StrCat("a loop's gradient, SLUICE_SEEDS=", seed),
               b.Build().value()};
  test.actions.push_back({.given = {dice.Integers(Square(), -9, 9),
                                    dice.Integers(Square(), -2, 5)}});
  return WithExpectations(std::move(test));
}

std::vector<int64_t> FallingBudgets(Planner plan, int count) {
  const int64_t plain = plan(std::nullopt).value().arena_bytes;
  const absl::Status refusal = plan(0).status();
  int64_t least = 0;
  if (!refusal.ok()) {
    // "... needs N bytes".
    const std::vector<std::string_view> words =
        absl::StrSplit(refusal.message(), ' ');
    CHECK(absl::SimpleAtoi(words.end()[-2], &least)) << refusal;
  }
  std::vector<int64_t> budgets;
  for (int i = count - 1; i >= 0 && least < plain; --i) {
    budgets.push_back(least + (plain - least) * i / count);
  }
  return budgets;
}

}  // namespace sluice::conformance
