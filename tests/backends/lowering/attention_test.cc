// What becomes an attention step, and what stays as it is. The conformance
// tests check the results.

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/backends/lowering/plans.h"

namespace sluice::lowering {
namespace {

using ::testing::HasSubstr;

class AttentiveTarget final : public Target {
 public:
  int64_t alignment() const override { return 64; }
  bool FusesRows(int64_t, int64_t) const override { return true; }
  bool TakesAttention(DType, int64_t, int64_t) const override { return true; }
  std::optional<Needs> Query(const Work&) override { return Needs(); }
};

class AttentionLowering : public testing::Test {
 protected:
  static constexpr int64_t kLength = 1024;
  // Less than one matrix of scores, even of bool.
  static constexpr int64_t kLinearBytes = kLength * kLength / 2;
  static constexpr double kLowest = std::numeric_limits<float>::lowest();

  static Plan Lowered(const Program& program) {
    AttentiveTarget target;
    return Lower(program, target, {.verify = true}).value();
  }
  Plan Lowered() const { return Lowered(b.Build().value()); }

  // As a projection leaves them.
  Tensor Heads(const std::string& name, int64_t heads) {
    return SwapAxes(b.Input(name, {kF32, {2, kLength, heads, 4}}), 1, 2);
  }
  Tensor Scores() const { return MatMul(q, SwapAxes(k, 2, 3)); }
  Tensor Causal() {
    const Tensor query = b.Iota({kI64, {kLength, 1}});
    return b.Iota({kI64, {kLength}}) <= query;
  }
  void OutputGradients(const Tensor& y) {
    const std::vector<Tensor> gradients = Grad(Sum(y * y), {q, k, v});
    for (int i = 0; i < 3; ++i) b.Output(std::to_string(i), gradients[i]);
  }

  void ExpectSteps(int forward, int backward) const {
    const Plan plan = Lowered();
    int found[2] = {};
    for (const Step& step : plan.run.steps) {
      found[0] += std::holds_alternative<AttentionStep>(step.work);
      found[1] += std::holds_alternative<AttentionGradientStep>(step.work);
    }
    EXPECT_EQ(found[0], forward) << Outline(plan.run);
    EXPECT_EQ(found[1], backward) << Outline(plan.run);
    if (forward + backward > 0) {
      EXPECT_LT(plan.memory.arena_bytes, kLinearBytes) << Outline(plan.run);
    }
  }

  Builder b;
  const Tensor q = Heads("q", 2);
  const Tensor k = Heads("k", 2);
  const Tensor v = Heads("v", 2);
};

TEST_F(AttentionLowering, AnExportedLayerIsOneStepThatReadsTheFewHeads) {
  const auto repeated = [](const Tensor& x) {
    return Reshape(Broadcast(ExpandDims(x, 2), {2, 2, 3, kLength, 4}),
                   {2, 6, kLength, 4});
  };
  const Tensor keys =
      Reshape(SwapAxes(Reshape(repeated(k), {12, kLength, 4}), 1, 2),
              {2, 6, 4, kLength});
  const Tensor is_word = b.Input("mask", {kBool, {2, 1, 1, kLength}});
  const Tensor mask = Select(Causal() & is_word, 0.0, kLowest);
  const Tensor queries = Heads("many", 6) * 0.5;
  const Tensor weights = Softmax(MatMul(queries, keys * 0.25) + mask);
  const Tensor y = MatMul(Select(IsNan(weights), 0, weights), repeated(v));
  b.Output("y", Reshape(SwapAxes(y, 1, 2), {2, kLength, 24}));

  const Plan plan = Lowered();
  ASSERT_EQ(Outline(plan.run), "attention");
  EXPECT_EQ(plan.memory.arena_bytes, 0);
  const auto& step = std::get<AttentionStep>(plan.run.steps[0].work);
  EXPECT_EQ(step.key.shape, (Shape{2, 2, kLength, 4}));
  EXPECT_EQ(step.rule,
            (ScoreRule{.scale = 0.125, .guard = ScoreRule::Guard::kNanRows}));
}

TEST_F(AttentionLowering, LayersThatShareAMaskEachComputeIt) {
  const Tensor place = b.Iota({kI32, {2 * kLength, 1}});
  const Tensor whole = Select(SwapAxes(place, 0, 1) <= place, 0.0, kLowest);
  const Tensor mask = Slice(whole, {{0, kLength}, {0, kLength}});
  const Tensor y = MatMul(Softmax(Scores() + mask), v);
  b.Output("y", MatMul(Softmax(MatMul(y, SwapAxes(k, 2, 3)) + mask), v));
  ExpectSteps(2, 0);
}

TEST_F(AttentionLowering, ATableOfBiasesByDistanceIsLookedUpInTheStep) {
  const Tensor place = b.Iota({kI64, {kLength, 1}});
  const Tensor distance = Minimum(Abs(place - b.Iota({kI64, {kLength}})), 31);
  const Tensor bias =
      Transpose(Take(b.Input("table", {kF32, {32, 2}}), distance), {2, 0, 1});
  b.Output("y", MatMul(Softmax(Scores() + bias), v));
  b.Output("z", Attention(q, k, v, {.bias = bias}));
  ExpectSteps(2, 0);
}

TEST_F(AttentionLowering, TheBatchMayChangeItsShapeOnTheWay) {
  const auto merged = [](const Tensor& x) {
    return Reshape(x, {4, kLength, -1});
  };
  const Tensor scores = MatMul(merged(q), SwapAxes(merged(k), 1, 2));
  const Tensor masked =
      Select(Causal(), Reshape(scores, {2, 2, kLength, -1}), kLowest);
  OutputGradients(MatMul(Softmax(merged(masked)), merged(v)));
  ExpectSteps(1, 1);
}

TEST_F(AttentionLowering, NamedDimensionsMayLeaveTheHeadsAfterTheQueries) {
  auto [batch, head, query, key, feature] =
      Dims("batch", "head", "query", "key", "feature");
  const Tensor queries = SwapAxes(q, 1, 2)[{batch, query, head, feature}];
  const Tensor scores = Sum(queries * k[{batch, head, key, feature}], feature);
  const Tensor weights =
      Softmax(Select(Causal()[{query, key}], scores / 2, kLowest), key);
  b.Output("y", Sum(weights * v[{batch, head, key, feature}], key)
                    .Order({batch, query, head, feature}));
  ExpectSteps(1, 0);
}

TEST_F(AttentionLowering, TransposesThatCancelAreSeenThrough) {
  const Tensor scores = SwapAxes(SwapAxes(Scores(), 1, 2), 1, 2);
  OutputGradients(MatMul(Softmax(scores / 2), v));
  ExpectSteps(1, 1);
}

TEST_F(AttentionLowering, GradientsAreFoundThroughCapsMasksAndGuards) {
  const Tensor capped = Tanh(Scores() / 30) * 30;
  const Tensor weights = Softmax(Select(Causal(), capped, kLowest));
  OutputGradients(MatMul(Select(IsNan(weights), 0, weights), v));
  ExpectSteps(1, 1);
}

TEST_F(AttentionLowering, GradientsAreFoundAcrossCalls) {
  const Subgraph layer = b.Subgraph(
      "layer",
      [&](const Tensor& q, const Tensor& k, const Tensor& v) {
        const Tensor scores = MatMul(q * 0.5, SwapAxes(k, 2, 3));
        return MatMul(Softmax(Select(Causal(), scores, -1e9)), v);
      },
      q, k, v);
  OutputGradients(Call(layer, {q, k, v}).output(0));
  ExpectSteps(1, 1);
}

TEST_F(AttentionLowering, GradientsNeedNoForwardStepAndNoBatch) {
  const Tensor x = b.Input("x", {kF32, {1, kLength, 4}});
  const Tensor y = MatMul(Softmax(MatMul(x, SwapAxes(x, 1, 2))), x);
  b.Output("gradient", Grad(Sum(y * b.Input("seed", y.type())), x));
  ExpectSteps(0, 1);
}

TEST_F(AttentionLowering, WeightsWithAnotherReaderStay) {
  const Tensor weights = Softmax(Scores());
  b.Output("y", MatMul(weights, v));
  b.Output("sums", Sum(weights, 2));
  ExpectSteps(0, 0);
}

TEST_F(AttentionLowering, AFillThatHidesNothingStays) {
  b.Output("y", MatMul(Softmax(Select(Causal(), Scores(), -5)), v));
  ExpectSteps(0, 0);
}

TEST_F(AttentionLowering, OpsThatOthersWaitForStay) {
  const Tensor scores = Scores();
  b.Output("y", MatMul(Softmax(scores), v));
  const Tensor other = Exp(q);
  b.Output("other", other);
  b.AddEdge(scores.producer(), other.producer());
  ExpectSteps(0, 0);
}

TEST_F(AttentionLowering, OneQueryDoesNotCopyKeysThatLieTransposed) {
  const Tensor keys = b.Input("columns", {kF32, {2, 2, 4, kLength}});
  b.Output("y", MatMul(Softmax(MatMul(Slice(q, 2, {0, 1}), keys)), v));
  ExpectSteps(0, 0);
}

TEST_F(AttentionLowering, ManySmallHeadsStay) {
  const Tensor x = b.Input("x", {kF32, {100, 16, 4}});
  b.Output("y", MatMul(Softmax(MatMul(x, SwapAxes(x, 1, 2))), x));
  ExpectSteps(0, 0);
}

TEST_F(AttentionLowering, TheOpStaysLinearInASequence) {
  const InSequence ordered;
  OutputGradients(Attention(q, k, v, {.causal = true, .window = 100}));
  ExpectSteps(1, 1);
}

TEST_F(AttentionLowering, ALoopSavesNoScoresForTheGradient) {
  const Subgraph layer = b.Subgraph(
      "layer",
      [](const Tensor& q, const Tensor& k, const Tensor& v) {
        return Attention(q, k, v, {.causal = true});
      },
      q, k, v);
  OutputGradients(Repeat(2, {layer, {q, k, v}}).output(0));
  const Plan plan = Lowered();
  EXPECT_THAT(Outline(plan.run), HasSubstr("attention gradient"));
  EXPECT_LT(plan.memory.arena_bytes, 2 * kLinearBytes);
}

TEST_F(AttentionLowering, OtherTargetsRunTheBody) {
  b.Output("y", Attention(q, k, v));
  EXPECT_THAT(Outline(PlanOf(b).run), HasSubstr("matmul"));
}

TEST_F(AttentionLowering, ACompositeWhoseTypesBelieItsNameIsInlined) {
  b.Output("y", Attention(q, k, v));
  const Subgraph other = b.Subgraph(
      "other",
      [](const Tensor& q, const Tensor& k, const Tensor& v) {
        return Sum(q + k + v);
      },
      q, k, v);
  b.Output("z", Call(other, {q, k, v}).output(0));
  Program program = b.Build().value();
  program.graphs[2].composite = program.graphs[1].composite;
  EXPECT_EQ(Outline(Lowered(program).run), Outline(Lowered().run));
}

TEST_F(AttentionLowering, AProductWithTheTransposedWeightsNeedNotBeAGradient) {
  const Tensor weights = Softmax(Scores());
  b.Output("y", MatMul(weights, v));
  const Shape wider = {2, q.shape()[1], kLength, 6};
  b.Output("z", MatMul(SwapAxes(weights, 2, 3), b.Input("u", {kF32, wider})));
  EXPECT_EQ(Lowered().outputs[1].type.shape, wider);
}

TEST_F(AttentionLowering, TransposesThatUndoEachOtherAreNoObstacle) {
  b.Output("y", MatMul(Softmax(SwapAxes(SwapAxes(Scores(), 1, 2), 1, 2)), v));
  ExpectSteps(1, 0);
}

}  // namespace
}  // namespace sluice::lowering
