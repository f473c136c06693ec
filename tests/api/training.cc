// Gradients, losses, optimisers, checkpoints and random numbers.

#include <cmath>
#include <filesystem>
#include <vector>

#include "sluice/sluice.h"
#include "tests/api/check.h"

namespace api {
namespace {

using Tensors = std::vector<Tensor>;

void Gradients() {
  Trial t;
  const Tensor x = t.Given({}, {3});
  const Tensor y = t.Given({}, {5});
  t.Expect(Stack(Grad(x * x * y, Tensors{x, y})), {30, 9});
  t.Expect(Grad(Grad(x * x * x, x), x), {18});
  t.Expect(Grad(x * StopGradient(x), x), {3});

  auto formula = [](const Tensor& x, const Tensor& y) { return x * x * y; };
  const Subgraph f = t.b.Subgraph("f", formula, x, y);
  t.Expect(Grad(Repeat(2, {f, {x, y}}).output(0), x), {13500});
  const DifferentiateOptions options = {
      .provided = {{0}}, .provided_by_ref = {}, .wanted = {{1}}};
  const Differentiated halves = Differentiate(f, options);
  Require(halves.provided == std::vector{0} && halves.wanted == std::vector{1});
  const CallSite site = Call(halves.forward, {x, y});
  const Tensors saved = halves.SavedAt(site);
  Require(saved.size() == halves.saved.size());
  Require(halves.provided_by_ref.empty());
  t.Expect(Call(halves.backward, {2, saved}).output(0), {18});

  const Subgraph own = WithGradient(f, [](const GradientContext& call) {
    return Tensors{call.output_gradients[0] * call.outputs[0] + call.inputs[1],
                   Tensor()};
  });
  t.Expect(Stack(Grad(Call(own, {x, y}).output(0), Tensors{x, y})), {50, 0});

  const Tensor logits = Log(t.Given({1, 2}, {1, 3}));
  const Tensor loss = Mean(CrossEntropy(logits, t.Given({1}, {0}, kI32)));
  t.Expect(loss, {std::log(4)});
  t.Expect(Grad(loss, logits), {-0.75, 0.75});
  t.Expect(CrossEntropy(logits, t.Given({1, 2}, {0, 1})), {-std::log(0.75)});
  t.Run();
}

void Optimisers(const std::filesystem::path& checkpoint) {
  // Both gradients are 2 in every step.
  Builder b;
  const Tensors u = {b.Variable("u", Array::Scalar(1.0F))};
  const Tensors v = {b.Variable("v", Array::Scalar(1.0F))};
  const SgdOptions sgd = {.learning_rate = 0.1,
                          .momentum = 0.5,
                          .nesterov = false,
                          .weight_decay = 0};
  SgdUpdate(u, Grad(u[0] * 2, u), SgdState(u), sgd);
  auto step = [](const Tensors& v, const Tensors& state) {
    AdamWUpdate(v, Grad(v[0] * 2, v), state,
                AdamWOptions{.learning_rate = 0.1,
                             .beta1 = 0.9,
                             .beta2 = 0.99,
                             .epsilon = 1e-8,
                             .weight_decay = 1});
  };
  const Tensors state = AdamWState(v, "moments");
  Call(b.Subgraph("step", step, ByRef(v), ByRef(state)), {v, state});
  b.Output("weights", Stack({u, v}));

  const Program program = b.Build().value();
  Session first = Session::Create(program).value();
  RequireNear(first.Run({}).value()[0], {0.8, 0.8});
  RequireOk(first.SaveCheckpoint(checkpoint));
  Session second = Session::Create(program).value();
  RequireOk(second.LoadCheckpoint(checkpoint));
  RequireNear(second.Run({}).value()[0], {0.5, 0.62});
}

void RandomNumbers() {
  Trial t;
  const Tensor key = t.Given({}, {7}, kU64);
  const TensorType many = {kF32, {10000}};
  // Each bound is at least five standard deviations wide.
  auto about = [&](const Tensor& x, double mean, double bound) {
    return Abs(Mean(Cast(x, kF32)) - mean) < bound;
  };
  const Tensor uniform = RandomUniform(FoldIn(key, 0), many);
  const Tensor normal = RandomNormal(FoldIn(key, 1), many);
  const Tensor kept = Dropout(t.b.Full(many, 3), 0.25, FoldIn(key, 2));
  t.Expect(Stack({Min(uniform) >= 0, (Max(uniform) < 1),
                  about(uniform, 0.5, 0.02), about(normal, 0, 0.05),
                  about(Square(normal), 1, 0.08), about(kept, 3, 0.1),
                  about(RandomBits(key, {kU8, many.shape}), 127.5, 4)}),
           Values(7, 1));
  t.Expect(Stack({Min(kept), Max(kept)}), {0, 4});
  t.Expect(Min(Equal(uniform, RandomUniform(FoldIn(key, 0), many))), {1});
  t.Run();
}

}  // namespace

void UseTraining(const std::filesystem::path& folder) {
  Gradients();
  Optimisers(folder / "checkpoint.safetensors");
  RandomNumbers();
}

}  // namespace api
