#include <cmath>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using TensorList = std::vector<Tensor>;

class Optimizers : public BuilderFixture {
 protected:
  // The weights after five passes that descend Sum(w^3).
  Values Descend(DType dtype, auto make_state, auto update) {
    b = Builder();
    const TensorList weights = {Data({dtype, {2}}, {1, -2}),
                                Data({dtype, {}}, {0.5})};
    const TensorList state = make_state(weights);
    auto step = [&](const TensorList& w, const TensorList& state) {
      const Tensor first = Sum(w[0] * w[0] * w[0]);
      update(w, Grad(first + w[1] * w[1] * w[1], w), state);
    };
    Repeat(5, {b.Subgraph("step", step, ByRef(weights), ByRef(state)),
               {weights, state}});
    return Scalars(weights);
  }

  Values Sgd(const SgdOptions& options) {
    return Descend(
        kF64,
        [&](const TensorList& w) {
          return options.momentum == 0 ? TensorList() : SgdState(w);
        },
        [&](const auto&... lists) { SgdUpdate(lists..., options); });
  }

  Values AdamW(DType dtype, const AdamWOptions& options) {
    return Descend(
        dtype, [](const TensorList& w) { return AdamWState(w); },
        [&](const auto&... lists) { AdamWUpdate(lists..., options); });
  }
};

// The expected values here are those of torch.optim 2.14 in f64.
TEST_F(Optimizers, SgdAgreesWithPyTorch) {
  EXPECT_TRUE(Near(Sgd({.learning_rate = 0.01}),
                   {0.8662740159917, -2.7811026196671, 0.46463721364657},
                   1e-12));
  EXPECT_TRUE(Near(Sgd({.learning_rate = 0.01, .momentum = 0.9}),
                   {0.65488469489468, -4.1709719078776, 0.40796199426876},
                   1e-12));
  EXPECT_TRUE(Near(Sgd({.learning_rate = 0.01,
                        .momentum = 0.5,
                        .nesterov = true,
                        .weight_decay = 0.1}),
                   {0.76623038717036, -3.6470862419384, 0.43427718885346},
                   1e-12));
}

TEST_F(Optimizers, AdamWAgreesWithPyTorch) {
  EXPECT_TRUE(Near(AdamW(kF64, {}),
                   {0.99495098603425, -2.0049003242737, 0.4949768813412},
                   1e-12));
  const AdamWOptions options = {.learning_rate = 0.1,
                                .beta1 = 0.5,
                                .beta2 = 0.8,
                                .epsilon = 0.01,
                                .weight_decay = 0.2};
  const Values expected = {0.48208001122655, -2.2960825260518,
                           0.10006939946629};
  EXPECT_TRUE(Near(AdamW(kF64, options), expected, 1e-12));
  EXPECT_TRUE(Near(AdamW(kF32, options), expected, 1e-6));
  EXPECT_TRUE(Near(AdamW(kF16, options), expected, 4e-3));
}

TEST_F(Optimizers, TakeALearningRateThatChanges) {
  const Tensor w = Data({kF32, {}}, {0});
  const Tensor rate = Data({kF32, {1}}, {8});
  auto step = [&](const Tensor& w, const Tensor& rate) {
    SgdUpdate({w}, {Grad(w, w)}, {}, {.learning_rate = rate});
    rate /= 2;
  };
  Repeat(3, {b.Subgraph("step", step, ByRef(w), ByRef(rate)), {w, rate}});
  EXPECT_EQ(Evaluate(w), Values{-14});
}

TEST_F(Optimizers, UpdateWeightsWithNamedAxes) {
  const Dim i("i");
  const Tensor w = Data({kF32, {2}}, {1, -1});
  const TensorList named = {w[i]};
  const TensorList state = AdamWState(named);
  AdamWUpdate(named, Grad(Sum(Square(named[0]), i), named), state,
              {.learning_rate = 0.25, .weight_decay = 0});
  EXPECT_TRUE(Near(Evaluate(w), {0.75, -0.75}));
}

// The weights dwarf the activations, so the arena counts the live gradients.
TEST_F(Optimizers, EachGradientDiesAsSoonAsItIsUsed) {
  constexpr int kLayers = 8;
  const TensorType matrix = {kF32, {256, 256}};
  for (const bool adam : {false, true}) {
    for (const bool in_loop : {false, true}) {
      b = Builder();
      TensorList weights;
      weights.reserve(kLayers);
      for (int i = 0; i < kLayers; ++i) {
        weights.push_back(b.Variable(absl::StrCat(i), Array::Zeros(matrix)));
      }
      const TensorList state = adam ? AdamWState(weights) : SgdState(weights);
      auto step = [&](Tensor x, const TensorList& w, const TensorList& state) {
        for (const Tensor& layer : w) x = Tanh(MatMul(x, layer));
        const TensorList gradients = Grad(Sum(x), w);
        if (adam) return AdamWUpdate(w, gradients, state);
        SgdUpdate(w, gradients, state, {.momentum = 0.9, .weight_decay = 0.1});
      };
      const Tensor x = b.Input("x", {kF32, {4, 256}});
      if (in_loop) {
        Repeat(2, {b.Subgraph("step", step, x, ByRef(weights), ByRef(state)),
                   {x, weights, state}});
      } else {
        step(x, weights, state);
      }
      const MemoryReport memory =
          Session::PlanMemory(b.Build().value(), {.threads = 1}).value();
      EXPECT_LT(memory.arena_bytes, 2 * matrix.byte_size())
          << "adam " << adam << ", in a loop " << in_loop;
    }
  }
}

TEST_F(Optimizers, NameTheirStateAfterTheWeights) {
  const Tensor w = b.Variable("w", Array::Zeros({kBF16, {3}}));
  AdamWState({w});
  SgdState({w}, "slow");
  Strings listed;
  for (const Graph::Data& variable : graph().variables) {
    listed.push_back(absl::StrCat(variable.name, " ", variable.array.type()));
  }
  EXPECT_EQ(listed, (Strings{"w bf16[3]", "adamw/mean/w f32[3]",
                             "adamw/variance/w f32[3]", "adamw/steps i64[]",
                             "slow/momentum/w f32[3]"}));
}

TEST_F(Optimizers, RefuseMistakes) {
  auto error = [&](auto build) { return ErrorOf([&] { build(Noise({2})); }); };
  using W = const Tensor&;
  EXPECT_TRUE(Fails(error([](W w) { AdamWState({-w}); }), "is no variable"));
  EXPECT_TRUE(Fails(error([](W w) { SgdState({w, w}); }), "1 is listed twice"));
  EXPECT_TRUE(Fails(error([&](W) { SgdState({Int(1)}); }), "a float dtype"));
  EXPECT_TRUE(Fails(error([&](W w) {
                      AdamWState({w});
                      AdamWState({Noise({1})});
                    }),
                    "\"adamw/steps\" is taken"));
  EXPECT_TRUE(Fails(error([](W w) { SgdUpdate({w}, {}, {}); }),
                    "1 weights, but 0 gradients"));
  EXPECT_TRUE(Fails(error([](W w) { SgdUpdate({w}, {Sum(w)}, {}); }),
                    "weight 0 is f32[2], but its gradient is f32[]"));
  EXPECT_TRUE(Fails(error([](W w) { AdamWUpdate({w}, {-w}, SgdState({w})); }),
                    "has 3 tensors, not 1"));
  EXPECT_TRUE(
      Fails(error([&](W w) { SgdUpdate({w}, {-w}, SgdState({Noise({3})})); }),
            "not that of these weights"));
  EXPECT_TRUE(
      Fails(error([](W w) { SgdUpdate({w}, {-w}, {}, {.learning_rate = w}); }),
            "must be one float"));
  EXPECT_TRUE(Fails(
      error([](W w) { SgdUpdate({w}, {-w}, {}, {.learning_rate = NAN}); }),
      "learning_rate must be at least 0"));
  EXPECT_TRUE(Fails(
      error([](W w) { AdamWUpdate({w}, {-w}, AdamWState({w}), {.beta2 = 1}); }),
      "beta2 must be at least 0 and below 1"));
  const absl::Status constant = error([&](W w) {
    SgdUpdate({w, b.Constant(Array::Scalar(1.F))}, {-w, Sum(w)}, {});
  });
  EXPECT_TRUE(Fails(constant, "optimizers_test.cc"));
  EXPECT_TRUE(Fails(constant, "SgdUpdate(f32[]): operand 0 is a constant"));
}

}  // namespace
}  // namespace sluice
