#include <cmath>
#include <limits>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using Losses = BuilderFixture;

// Logits whose softmax is 1/4, 3/4 and 0, far from where exp overflows.
Values QuarterLogits(int rows) {
  Values logits;
  for (int i = 0; i < rows; ++i) {
    logits.insert(logits.end(), {1000, 1000 + std::log(3),
                                 -std::numeric_limits<double>::infinity()});
  }
  return logits;
}

TEST_F(Losses, CrossEntropyOfLabels) {
  const Tensor logits = Data({kF64, {3, 3}}, QuarterLogits(3));
  const Tensor loss = CrossEntropy(logits, Data({kI8, {3}}, {0, 1, -100}));
  const auto results = Evaluate({loss, Grad(Sum(loss), logits)});
  EXPECT_TRUE(Near(results[0], {-std::log(0.25), -std::log(0.75), 0}, 1e-12));
  EXPECT_TRUE(
      Near(results[1], {-0.75, 0.75, 0, 0.25, -0.25, 0, 0, 0, 0}, 1e-12));
}

TEST_F(Losses, AnIgnoredRowHasNoGradientWhateverItHolds) {
  const Tensor logits = Data({kF32, {2, 2}}, {-INFINITY, -INFINITY, NAN, 1});
  const Tensor loss = CrossEntropy(logits, Data({kI32, {2}}, {-1, -100}));
  EXPECT_EQ(Evaluate({loss, Grad(Sum(loss), logits)}),
            (std::vector<Values>{{0, 0}, {0, 0, 0, 0}}));
}

TEST_F(Losses, ALabelBeyondTheClassesGivesNan) {
  const Tensor logits = Noise({3, 2});
  for (const DType dtype : {kI64, kU64}) {
    const Tensor labels = Data({dtype, {3}}, {2, 0x1p32, 0x1p63});
    EXPECT_TRUE(Near(Evaluate(CrossEntropy(logits, labels)), {NAN, NAN, NAN}));
  }
}

TEST_F(Losses, CrossEntropyOfProbabilities) {
  const Tensor logits = Data({kF64, {3}}, QuarterLogits(1));
  const Tensor loss = CrossEntropy(logits, Data({kF64, {3}}, {0.5, 0.5, 0}));
  const auto results = Evaluate({loss, Grad(loss, logits)});
  EXPECT_TRUE(Near(results[0], {-std::log(0.25 * 0.75) / 2}, 1e-12));
  EXPECT_TRUE(Near(results[1], {-0.25, 0.25, 0}, 1e-12));
}

TEST_F(Losses, CrossEntropyTakesNamedRowsAndHalves) {
  const Dim row("row");
  const Tensor logits = Data({kBF16, {2, 2}}, {0, 0, 0, 1});
  const Tensor labels = Data({kI32, {2}}, {0, 1});
  EXPECT_TRUE(
      Near(Evaluate(CrossEntropy(logits[row], labels[row]).Order({row})),
           {std::log(2), std::log1p(std::exp(-1))}, 0x1p-8));
}

TEST_F(Losses, CrossEntropyRefusesOtherTargets) {
  EXPECT_TRUE(Fails(ErrorOf([&] { CrossEntropy(Noise({2, 3}), Noise({2})); }),
                    "integer labels of shape [2], or probabilities"));
  EXPECT_TRUE(Fails(ErrorOf([&] { CrossEntropy(Noise({2, 3}), Int(1)); }),
                    "integer labels of shape [2]"));
  EXPECT_TRUE(Fails(ErrorOf([&] { CrossEntropy(Noise({}), Int(1)); }),
                    "a last axis of classes"));
}

}  // namespace
}  // namespace sluice
