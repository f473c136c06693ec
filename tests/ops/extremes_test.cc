// Values and gradients at NaN, at infinity, and where f16 runs out of room.

#include <cmath>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using Extremes = BuilderFixture;

TEST_F(Extremes, ReluKeepsNanAfterAProductToo) {
  const Tensor x = Data({kF32, {2, 1}}, {NAN, -1});
  const Tensor ones = b.Full({kF32, {1, 33}}, 1);
  const auto results =
      Evaluate({Relu(x), Min(Cast(IsNan(Relu(MatMul(x, ones))), kI32), 1),
                Grad(Sum(Relu(x)), x)});
  EXPECT_TRUE(Near(results[0], {NAN, 0}));
  EXPECT_EQ(results[1], (Values{1, 0}));
  EXPECT_EQ(results[2], (Values{1, 0}));
}

TEST_F(Extremes, MoreTiesThanF16CountsShareTheGradient) {
  const Tensor x = Data({kF16, {70000}}, Values(70000, 1));
  const Tensor gradient = Grad(Max(x) * 1024, x);
  EXPECT_TRUE(Near(Evaluate(Sum(Cast(gradient, kF32))), {1024}, 1e-3));
}

TEST_F(Extremes, SlopesWhoseSquaresOverflow) {
  const Tensor half = Data({kF16, {}}, {300});
  const Tensor huge = Data({kF32, {2}}, {1e20, -1e20});
  const auto results =
      Evaluate({Grad(Asinh(half) * 300, half),
                Grad(Atan2(half, half * 1) + Atan(half) * 9000, half),
                Grad(Sum(GeluTanh(huge)), huge)});
  EXPECT_TRUE(Near(results[0], {1}, 1e-3));
  EXPECT_TRUE(Near(results[1], {0.1}, 1e-3));
  EXPECT_EQ(results[2], (Values{1, 0}));
}

TEST_F(Extremes, AnInfiniteGradientReachesOnlyItsOwnElement) {
  const Tensor weights = Data({kF32, {3}}, {2, INFINITY, 3});
  const Tensor filling = Data({kF32, {}}, {0});
  const Tensor padded = Pad(Data({kF32, {1}}, {1}), {1}, {1}, filling);
  const Tensor x = Data({kF32, {3}}, {0, 0, 0});
  const Tensor raised = Scatter(x, Data({kI32, {1}}, {1}),
                                Data({kF32, {1}}, {5}), 0, Combiner::kMax);
  const auto results = Evaluate(
      {Grad(Sum(padded * weights), filling), Grad(Sum(raised * weights), x)});
  EXPECT_EQ(results[0], Values{5});
  EXPECT_EQ(results[1], (Values{2, 0, 3}));
}

}  // namespace
}  // namespace sluice
