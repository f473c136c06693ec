// Which ops share a step, and what products do ahead of the run.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/lowering/plans.h"

namespace sluice::lowering {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

TEST(Fusion, ElementwiseOpsAndAxisMovesAreOneStepWithNoTemporary) {
  Builder b;
  const Tensor x = b.Input("x", Matrix());
  b.Output("y", Tanh(Transpose(Exp(x) * 2, {1, 0}) + Slice(x, {{0, 1}})));
  const Plan plan = PlanOf(b);
  EXPECT_EQ(Outline(plan.run), "fused");
  EXPECT_EQ(plan.memory.arena_bytes, 0);
  EXPECT_EQ(plan.memory.weight_bytes, 0);
}

TEST(Fusion, SoftmaxAndLayerNormAreOneStepEach) {
  Builder b;
  const Tensor x = b.Input("x", {kF16, {2, 8, 64}});
  const Tensor scale = b.Input("scale", {kF16, {64}});
  b.Output("p", Softmax(x / 8));
  b.Output("n", LayerNorm(x + 1, {.scale = scale, .bias = scale}));
  const Plan plan = PlanOf(b);
  ASSERT_EQ(Outline(plan.run), "fused fused");
  for (const Step& step : plan.run.steps) {
    const auto& fused = std::get<FusedStep>(step.work);
    EXPECT_THAT(fused.extents, ElementsAre(16, 64));
    EXPECT_EQ(fused.reduced_rank, 1);
  }
}

TEST(Fusion, LongRowsOfAnImageAreReducedInStepsOfTheirOwn) {
  struct ThreadedTarget final : Target {
    int64_t alignment() const override { return 64; }
    bool FusesRows(int64_t, int64_t) const override { return true; }
    int64_t longest_fused_image_row() const override { return 64; }
    std::optional<Needs> Query(const Work&) override { return Needs(); }
  } target;
  const auto most_reductions_in_a_step = [&](int64_t side, bool convolves) {
    Builder b;
    Tensor x = b.Input("x", {kF32, {1, 8, side, side}});
    if (convolves) x = Conv(x, b.Input("w", {kF32, {8, 8, 1, 1}}));
    b.Output("y", LayerNorm(x, {.axes = {2, 3}}));
    const Plan plan = Lower(b.Build().value(), target).value();
    int64_t most = 0;
    for (const Step& step : plan.run.steps) {
      const auto* fused = std::get_if<FusedStep>(&step.work);
      if (fused == nullptr) continue;
      most = std::max<int64_t>(
          most, std::ranges::count(fused->code, Instruction::Kind::kReduce,
                                   &Instruction::kind));
    }
    return most;
  };
  EXPECT_EQ(most_reductions_in_a_step(8, /*convolves=*/true), 2);
  EXPECT_EQ(most_reductions_in_a_step(9, /*convolves=*/true), 1);
  EXPECT_EQ(most_reductions_in_a_step(9, /*convolves=*/false), 2);
}

TEST(Fusion, ABroadcastOperandIsComputedOnceAndNotForEachElement) {
  Builder b;
  b.Output("y", b.Input("x", Matrix()) * Exp(b.Input("row", {kF32, {64}})));
  EXPECT_EQ(Outline(PlanOf(b).run), "fused fused");
}

TEST(Fusion, ALongSumDoesNotKeepAllOfItsTermsWaiting) {
  Builder b;
  const Tensor x = b.Input("x", Matrix());
  Tensor sum = x;
  for (int i = 0; i < 20; ++i) sum = sum + Tanh(MatMul(x, x));
  b.Output("sum", sum);
  EXPECT_LE(PlanOf(b).memory.peak_bytes, 2 * kMatrixBytes);
}

TEST(Fusion, AStepIsBoundedByWhatItReadsMoreThanByItsLength) {
  Builder b;
  Tensor x = b.Input("x", Matrix());
  for (int i = 0; i < 100; ++i) x = x * x + i;
  b.Output("x", x);
  EXPECT_EQ(Outline(PlanOf(b).run), "fused");
  Builder wide;
  Tensor sum = wide.Input("x", Matrix());
  for (int i = 0; i < 70; ++i)
    sum = sum + wide.Input(std::to_string(i), Matrix());
  wide.Output("sum", sum);
  EXPECT_EQ(Outline(PlanOf(wide).run), "fused fused");
}

TEST(Fusion, PiecesAreComputedStraightIntoAConcat) {
  Builder b;
  const Tensor x = b.Input("x", Matrix());
  b.Output("y", Concat({Exp(x), Sin(x)}, 1));
  const Plan plan = PlanOf(b);
  EXPECT_EQ(Outline(plan.run), "fused fused");
  EXPECT_EQ(plan.memory.arena_bytes, 0);
}

TEST(Products, BiasResidualAndReluJoinTheProduct) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {2, 32, 64}});
  b.Output("y", Relu(MatMul(x, Weights(b)) + Weights(b, {kF32, {64}}) + x));
  const Plan plan = PlanOf(b);
  ASSERT_EQ(Outline(plan.run), "matmul");
  const auto& step = std::get<MatMulStep>(plan.run.steps[0].work);
  EXPECT_TRUE(step.epilogue.bias && step.epilogue.residual &&
              step.epilogue.relu);
  EXPECT_THAT(step.output.shape, ElementsAre(64, 64));
}

TEST(Products, ConstantBoundsJoinTheProduct) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {32, 64}});
  b.Output("y", Clamp(MatMul(x, Weights(b)), 0, 6));
  const Plan plan = PlanOf(b);
  ASSERT_EQ(Outline(plan.run), "matmul");
  EXPECT_EQ(std::get<MatMulStep>(plan.run.steps[0].work).epilogue.clamp,
            Epilogue::Clamp(0, 6));
}

TEST(Products, ConvolutionsKeepTheirLayoutBetweenThem) {
  Builder b;
  const Tensor w = Weights(b, {kF32, {8, 8, 3, 3}});
  Tensor x = b.Input("x", {kF32, {1, 8, 16, 16}});
  x = Conv(Tanh(MaxPool(Conv(x, w), {2, 2})), w);
  b.Output("y", Mean(x, {2, 3}));
  EXPECT_EQ(Outline(PlanOf(b).run), "copy conv fused fused conv fused");
}

TEST(Products, WeightsAreComputedAndPackedOnceAheadOfTheRun) {
  Builder b;
  const Tensor w = Exp(Cast(Weights(b, {kF16, {128, 128}}), kF32));
  b.Output("y", MatMul(MatMul(b.Input("x", w.type()), w), w));
  const Plan plan = PlanOf(b);
  EXPECT_EQ(Outline(plan.setup), "fused pack");
  EXPECT_EQ(Outline(plan.run), "matmul matmul");
  EXPECT_EQ(plan.memory.weight_bytes, w.type().byte_size());
  EXPECT_EQ(plan.memory.setup_bytes, w.type().byte_size() * 3 / 2);
}

TEST(Products, HalvesWaitForLaterReadersAsHalves) {
  Builder b;
  const Tensor x = b.Input("x", {kBF16, {64, 64}});
  const Tensor wide = Cast(MatMul(x, x), kF32);
  const Tensor y = MatMul(Cast(Tanh(wide), kBF16), x);
  b.Output("y", Cast(y, kF32) * wide);
  // The two products' results, and the tanh.
  EXPECT_LE(PlanOf(b).memory.peak_bytes, 3 * x.type().byte_size());
}

TEST(Products, QuantisedResidualsAreNotStoredAsFloats) {
  Builder b;
  const Tensor w = Cast(Weights(b, {kI8, {64, 64}}), kI32);
  Tensor x = b.Input("x", {kU8, {64, 64}});
  for (int layer = 0; layer < 4; ++layer) {
    const Tensor sums = MatMul(Cast(x, kI32), w);
    const Tensor y = Cast(Round(Cast(sums, kF32) * 0.01), kU8);
    x = Cast(Cast(y, kF32) * 0.5 + Cast(x, kF32) * 0.25, kU8);
  }
  b.Output("y", x);
  EXPECT_EQ(Outline(PlanOf(b).run),
            "matmul fused matmul fused matmul fused matmul fused");
}

TEST(Products, WeightsThatAreJoinedForALoopAreJoinedAndPackedOnce) {
  for (const int pieces : {2, 32}) {
    Builder b;
    const Tensor x = b.Input("x", Matrix());
    const Tensor w =
        Concat(std::vector(pieces, -Weights(b, {kF32, {64 / pieces, 64}})), 0);
    const Subgraph pass = b.Subgraph(
        "pass", [](const Tensor& x, const Tensor& w) { return MatMul(x, w); },
        x, w);
    b.Output("y", Repeat(3, {pass, {x, w}}).output(0));
    const Plan plan = PlanOf(b);
    EXPECT_EQ(Outline(plan.run), "copy loop(matmul copy)");
    EXPECT_THAT(Outline(plan.setup), ::testing::EndsWith("pack"));
    EXPECT_EQ(plan.memory.weight_bytes, kMatrixBytes);
  }
}

TEST(Products, PaddedAndReshapedWeightsArePreparedOnce) {
  Builder b;
  const Tensor w = Pad(Weights(b, {kF32, {127, 32}}), {1, 0}, {0, 0}, 0);
  b.Output("y", MatMul(b.Input("x", Matrix()),
                       Reshape(Transpose(w, {1, 0}), {64, 64})));
  EXPECT_EQ(Outline(PlanOf(b).run), "matmul");
}

TEST(Products, AReshapeThatMustCopyKeepsTheChannelsInnermost) {
  Builder b;
  const Tensor w = Weights(b, {kF32, {32, 8, 1, 1}});
  Tensor x =
      Reshape(Conv(b.Input("x", {kF32, {1, 8, 5, 6}}), w), {1, 2, 2, 8, 5, 6});
  x = Reshape(Transpose(x, {0, 3, 4, 1, 5, 2}), {1, 8, 10, 12});
  b.Output("y", Sum(x, {2, 3}));
  const Plan plan = PlanOf(b);
  ASSERT_EQ(Outline(plan.run), "copy conv copy fused");
  const auto& copy = std::get<FusedStep>(plan.run.steps[2].work);
  EXPECT_EQ(copy.loads[0].strides.back(), 1);
  EXPECT_EQ(copy.extents.back(), 16);
}

TEST(Fusion, ALargePaddedPoolCopiesNothing) {
  Builder b;
  b.Output("y", MaxPool(b.Input("x", {kF32, {1, 16, 32, 32}}), {3, 3},
                        {.strides = {2, 2}, .padding = {1, 1}}));
  const Plan plan = PlanOf(b);
  EXPECT_EQ(Outline(plan.run), "fused fused fused fused");
  EXPECT_EQ(plan.memory.arena_bytes, 0);
}

TEST(Products, AVariableIsPackedOnLoadUnlessTheRunChangesIt) {
  Builder b;
  const Tensor w = b.Variable("w", Array::Zeros(Matrix()));
  b.Output("y", MatMul(b.Input("x", Matrix()), w));
  EXPECT_THAT(Outline(PlanOf(b).load), HasSubstr("pack"));
  w += 1;
  EXPECT_EQ(Outline(PlanOf(b).load), "");
}

TEST(Products, AVectorProductFusesWithWhatFollowsAndReadsWholeColumns) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {1, 64}});
  b.Output("y", Gelu(MatMul(x, Weights(b)) + x));
  const Plan plan = FrugalPlanOf(b);
  ASSERT_EQ(Outline(plan.run), "fused");
  EXPECT_EQ(Outline(plan.setup), "copy");
  EXPECT_EQ(plan.memory.weight_bytes, kMatrixBytes);
  EXPECT_THAT(std::get<FusedStep>(plan.run.steps[0].work).loads,
              testing::Contains(Field(&Operand::strides, ElementsAre(64, 1))));
}

TEST(Products, OnlySoManyWeightsAreTransposedForVectors) {
  Builder b;
  Tensor x = b.Input("x", {kF32, {1, 2048}});
  for (int i = 0; i < 20; ++i) x = MatMul(x, Weights(b, {kF32, {2048, 2048}}));
  b.Output("y", MatMul(x, Weights(b, {kF32, {2048, 2049}})));
  EXPECT_EQ(FrugalPlanOf(b).memory.setup_bytes, 256 << 20);
}

TEST(Products, ATableThatALoopAlsoLooksUpIsNotPacked) {
  Builder b;
  const Tensor table = Weights(b, {kF32, {1 << 16, 64}});
  const Tensor id = b.Input("id", {kI64, {1}});
  const auto pass = [](const Tensor& token, const Tensor& rows) {
    return ArgMax(MatMul(Take(rows, token, 0), Transpose(rows, {1, 0})), 1);
  };
  b.Output(
      "y",
      Repeat(3, {b.Subgraph("pass", pass, id, table), {id, table}}).output(0));
  EXPECT_EQ(PlanOf(b).memory.weight_bytes, table.type().byte_size());
}

// For each step over a whole matrix, how many results it stores.
std::vector<int64_t> StoresOfMatrices(const Block& block) {
  std::vector<int64_t> counts;
  for (const Step& step : block.steps) {
    const auto* fused = std::get_if<FusedStep>(&step.work);
    if (fused == nullptr ||
        ElementCount(fused->extents) != Matrix().element_count())
      continue;
    counts.push_back(std::ssize(fused->stores));
  }
  return counts;
}

TEST(SeveralResults, AdamWIsOnePassOverEachWeightInPlace) {
  Builder b;
  std::vector<Tensor> weights;
  std::vector<Tensor> gradients;
  for (const std::string name : {"a", "b"}) {
    weights.push_back(b.Variable(name, Array::Zeros(Matrix())));
    gradients.push_back(b.Input("d" + name, Matrix()) * 0.5);
  }
  AdamWUpdate(weights, gradients, AdamWState(weights));
  const Plan plan = PlanOf(b, {.verify = true});
  EXPECT_THAT(StoresOfMatrices(plan.run), ElementsAre(3, 3));
  EXPECT_LT(plan.memory.arena_bytes, kMatrixBytes);
}

TEST(SeveralResults, ALoopUpdatesBothOfItsStatesInOneStep) {
  Builder b;
  const Tensor x = b.Input("x", Matrix());
  const auto pass = [](const Tensor& cell, const Tensor& hidden) {
    const Tensor next = cell * 0.5 + hidden;
    return std::vector{next, Tanh(next)};
  };
  b.Output("y", Repeat(3, {b.Subgraph("pass", pass, x, x), {x, x}}).output(1));
  const Plan plan = PlanOf(b, {.verify = true});
  EXPECT_THAT(Outline(plan.run), HasSubstr("loop(fused)"));
}

TEST(SeveralResults, ASoftmaxThatIsAnOutputStaysOneStep) {
  Builder b;
  const Tensor shares = Softmax(b.Input("x", Matrix()));
  b.Output("shares", shares);
  b.Output("logs", Log(shares));
  const Plan plan = PlanOf(b, {.verify = true});
  EXPECT_EQ(Outline(plan.run), "fused fused");
  EXPECT_EQ(plan.memory.arena_bytes, 0);
}

TEST(SeveralResults, AnOutputDoesNotWaitForOtherWork) {
  Builder b;
  const Tensor x = b.Input("x", Matrix());
  const Tensor early = Exp(CumSum(x, 0));
  b.Output("early", early);
  b.Output("late", early * CumSum(x, 1));
  const Plan plan = PlanOf(b, {.verify = true});
  EXPECT_THAT(StoresOfMatrices(plan.run), ElementsAre(1, 1));
  EXPECT_EQ(plan.memory.arena_bytes, 0);
}

TEST(Transforms, StepsKeepTheNamesAndTheOrderOfTheOpsAsBuilt) {
  Builder b;
  const Tensor x = b.Input("x", Matrix());
  const Tensor unused = Exp(x);
  const Tensor scale = Weights(b, {kF32, {64}}) + 1;
  const Tensor first = MatMul(x, x);
  b.Output("y", CumSum(first * (MatMul(x, x) - scale), 0));
  const Plan plan = PlanOf(b, {.verify = true});
  ASSERT_EQ(Outline(plan.run), "matmul fused scan");
  EXPECT_EQ(plan.run.steps[0].name, "MatMul#2");
  EXPECT_EQ(plan.run.steps[1].name, "Sub#4, Mul#5");
  EXPECT_EQ(plan.memory.order.size(), 7);
  EXPECT_EQ(plan.memory.order.back(), OpId(6));
}

}  // namespace
}  // namespace sluice::lowering
