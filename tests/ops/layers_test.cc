// BatchNorm, Rotary, Sample, clipping and master weights.

#include <cmath>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using LayersTest = BuilderFixture;

TEST_F(LayersTest, BatchNormMovesItsStatisticsOnlyInTraining) {
  // The channels are {1, 3, 5, 7} and {0, 0, 0, 8}.
  const Tensor x = Data({kF32, {2, 2, 2}}, {1, 3, 0, 0, 5, 7, 0, 8});
  const Tensor mean = Data({kF32, {2}}, {1, 0});
  const Tensor variance = Data({kF32, {2}}, {4, 16});
  const Tensor scale = Data({kF32, {2}}, {1, 2});
  const Tensor bias = Data({kF32, {2}}, {0, 1});
  const Tensor used = BatchNorm(x, mean, variance,
                                {.scale = scale, .bias = bias, .epsilon = 0});
  const Tensor trained = BatchNorm(
      x, mean, variance, {.training = true, .momentum = 0.25, .epsilon = 0});
  const auto y =
      Evaluate({used, trained, mean, variance, Grad(Sum(trained), x)});
  EXPECT_TRUE(Near(y[0], {0, 1, 1, 1, 2, 3, 1, 5}));
  const double p = 1 / std::sqrt(5);
  const double q = 2 / std::sqrt(12);
  EXPECT_TRUE(Near(y[1], {-3 * p, -p, -q, -q, p, 3 * p, -q, 3 * q}));
  EXPECT_TRUE(Near(y[2], {0.75 + 1, 0.5}));
  EXPECT_TRUE(Near(y[3], {3 + 20.0 / 3 / 4, 12 + 4}));
  EXPECT_TRUE(Near(y[4], Values(8, 0)));
  EXPECT_TRUE(
      Fails(BatchNorm(x, Noise({3}), variance).status(), "hold 2 floats"));
}

TEST_F(LayersTest, RotaryTurnsEachPairByItsAngle) {
  const Tensor x = Data({kF32, {2, 5}}, {1, 2, 3, 4, 5, 1, 2, 3, 4, 5});
  const Tensor positions = Data({kI32, {2}}, {0, 3});
  const auto y = Evaluate(
      {Rotary(x, positions, {.base = 100, .width = 4}),
       Rotary(x, positions, {.base = 100, .interleaved = true, .width = 4})});
  const double c = std::cos(3);
  const double s = std::sin(3);
  const double slow_c = std::cos(0.3);
  const double slow_s = std::sin(0.3);
  EXPECT_TRUE(Near(y[0], {1, 2, 3, 4, 5, c - 3 * s, 2 * slow_c - 4 * slow_s,
                          s + 3 * c, 2 * slow_s + 4 * slow_c, 5}));
  EXPECT_TRUE(
      Near(y[1], {1, 2, 3, 4, 5, c - 2 * s, s + 2 * c, 3 * slow_c - 4 * slow_s,
                  3 * slow_s + 4 * slow_c, 5}));
  EXPECT_TRUE(Fails(Rotary(x, positions).status(), "width cannot be 5"));
}

TEST_F(LayersTest, SampleDrawsWithTheProbabilitiesThatAreLeft) {
  constexpr int kDraws = 20000;
  const Tensor logits = Log(Data({kF32, {5}}, {0.1, 0.4, 0, 0.2, 0.3})) +
                        b.Zeros({kF32, {kDraws, 5}});
  const auto shares = [&](const SampleOptions& options) {
    const Tensor drawn = ExpandDims(Sample(logits, 7, options), 1);
    return Mean(Cast(Equal(drawn, b.Iota({kI64, {5}})), kF32), 0);
  };
  const auto y = Evaluate(
      {shares({}), shares({.top_k = 3}), shares({.top_p = 0.6}),
       shares({.top_k = 3, .top_p = 0.42}), shares({.temperature = 0.5}),
       shares({.temperature = Data({kF32, {}}, {0})})});
  EXPECT_TRUE(Near(y[0], {0.1, 0.4, 0, 0.2, 0.3}, 0.015));
  EXPECT_TRUE(Near(y[1], {0, 4.0 / 9, 0, 2.0 / 9, 3.0 / 9}, 0.015));
  EXPECT_TRUE(Near(y[2], {0, 4.0 / 7, 0, 0, 3.0 / 7}, 0.015));
  EXPECT_TRUE(Near(y[3], {0, 1, 0, 0, 0}));
  EXPECT_TRUE(Near(y[4], {1.0 / 30, 16.0 / 30, 0, 4.0 / 30, 9.0 / 30}, 0.015));
  EXPECT_TRUE(Near(y[5], {0, 1, 0, 0, 0}));
  EXPECT_EQ(y[0][2] + y[1][0] + y[2][3], 0);
  EXPECT_TRUE(Fails(Sample(logits, 7, {.top_p = 0}).status(), "top_p"));
}

TEST_F(LayersTest, ClippingScalesAllTensorsAlike) {
  const std::vector<Tensor> parts = {Data({kF32, {2}}, {300, 0}),
                                     Data({kF16, {}}, {400})};
  const std::vector<Tensor> clipped = ClipByNorm(parts, 5);
  EXPECT_EQ(clipped[1].dtype(), kF16);
  const auto y =
      Evaluate({GlobalNorm(parts), clipped[0], clipped[1],
                ClipByNorm(parts, 501)[0], ClipByNorm({parts[0] * 0}, 1)[0]});
  EXPECT_TRUE(Near(y[0], {500}));
  EXPECT_TRUE(Near(y[1], {3, 0}));
  EXPECT_TRUE(Near(y[2], {4}));
  EXPECT_EQ(y[3], (Values{300, 0}));
  EXPECT_EQ(y[4], (Values{0, 0}));
}

TEST_F(LayersTest, ClippingTakesEachExampleAlone) {
  const Dim i("i");
  const Tensor each = Data({kF32, {2, 2}}, {0.3, 0.4, 60, 80})[i];
  EXPECT_TRUE(Near(Evaluate(ClipByNorm({each}, 1)[0].Order({i})),
                   {0.3, 0.4, 0.6, 0.8}));
}

TEST_F(LayersTest, MasterWeightsAddUpStepsTooSmallForBf16) {
  const Tensor lone = Data({kBF16, {}}, {1});
  const std::vector<Tensor> weights = {Data({kF32, {}}, {1}),
                                       Data({kBF16, {}}, {1})};
  const Tensor by_adam = Data({kBF16, {}}, {1});
  const std::vector<Tensor> masters = MasterWeights(weights);
  const std::vector<Tensor> adam_masters = MasterWeights({by_adam}, "other");
  const std::vector<Tensor> state = AdamWState({by_adam});
  ASSERT_EQ(masters.size(), 1);
  const Tensor one = Data({kBF16, {}}, {1});
  constexpr double kRate = 1.0 / 1024;
  for (int step = 0; step < 16; ++step) {
    SgdUpdate({lone}, {one}, {}, {.learning_rate = kRate});
    SgdUpdate(weights, {Cast(one, kF32), one}, {},
              {.learning_rate = kRate, .master_weights = masters});
    AdamWUpdate({by_adam}, {one}, state,
                {.learning_rate = kRate,
                 .weight_decay = 0,
                 .master_weights = adam_masters});
  }
  const double moved = 1 - 16 * kRate;
  EXPECT_EQ(Scalars({lone, weights[0], weights[1], masters[0], by_adam}),
            (Values{1, moved, moved, moved, moved}));
}

TEST_F(LayersTest, AnUpdateThatNothingCanReadDrawsAWarning) {
  const Tensor w = Noise({2});
  const auto step = [](const Tensor& w) {
    Tensor loss = Sum(w);
    SgdUpdate({w}, {w * 2}, {}, {.learning_rate = 0.1});
    return loss;
  };
  const int line = __LINE__ - 3;
  b.Subgraph("by_ref", step, ByRef(w));
  b.Subgraph("returned", [](const Tensor& x) { return x += 1; }, w);
  w += 1;
  EXPECT_THAT(b.warnings(), testing::IsEmpty());

  b.Subgraph("by_value", step, w);
  b.Subgraph(
      "state",
      [](const Tensor& w, const auto& state) {
        AdamWUpdate({w}, {w * 2}, state);
      },
      ByRef(w), AdamWState({w}));
  Exp(w) *= 2;
  EXPECT_THAT(
      b.warnings(),
      testing::ElementsAre(
          testing::ContainsRegex("layers_test.cc:" + std::to_string(line) +
                                 ": in graph \"by_value\".*ByRef"),
          testing::HasSubstr("in graph \"state\""),
          testing::HasSubstr("this update of a temporary")));
}

}  // namespace
}  // namespace sluice
