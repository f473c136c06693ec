// What a budget splits, and how far that gets.

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/lowering/plans.h"
#include "sluice/tests/conformance/sanitized.h"

namespace sluice::lowering {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kMiB = int64_t{1} << 20;

// Expects the program to need many times `budget`, and yet to fit it.
MemoryReport Fitted(const Builder& b, int64_t budget) {
  EXPECT_GT(PlanOf(b).memory.arena_bytes, 3 * budget);
  const absl::StatusOr<Plan> plan =
      TryLower(b, {.memory_budget = budget, .verify = true});
  EXPECT_EQ(plan.status(), absl::OkStatus());
  if (!plan.ok()) return {.split = {{}}};
  EXPECT_LE(plan->memory.arena_bytes, budget);
  return plan->memory;
}

Tensor Perceptron(Builder& b, const Tensor& x) {
  const Tensor hidden = Relu(MatMul(x, Weights(b, {kF32, {64, 1024}})));
  return MatMul(hidden, Weights(b, {kF32, {1024, 64}}));
}

TEST(Splitting, RowsOfAnyCountRunAsALoop) {
  for (const int64_t rows : {4096, 4099}) {
    Builder b;
    b.Output("y", Perceptron(b, b.Input("x", {kF32, {rows, 64}})));
    const MemoryReport report = Fitted(b, 2 * kMiB);
    ASSERT_EQ(report.split.size(), 1);
    EXPECT_EQ(report.split[0].what,
              (TensorType{kF32, {rows, 1024}}).ToString());
    EXPECT_EQ(report.split[0].axis, 0);
    EXPECT_DOUBLE_EQ(report.split[0].cost, report.splitting_cost);
    EXPECT_LT(report.relative_time(), 1.1);
  }
}

TEST(Splitting, ImageRowsOverlap) {
  Builder b;
  Tensor x = b.Input("x", {kF32, {1, 16, 512, 128}});
  for (int i = 0; i < 4; ++i)
    x = Relu(Conv(x, Weights(b, {kF32, {16, 16, 3, 3}}), {.padding = {1}}));
  b.Output("y", x);
  const MemoryReport report = Fitted(b, 2 * kMiB);
  EXPECT_EQ(report.split[0].axis, 2);
  EXPECT_LT(report.relative_time(), 1.3);
}

TEST(Splitting, ALossSharesItsLoopWithItsGradient) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {2, 1024, 64}});
  const Tensor w = b.Variable("w", Array::Zeros({kF32, {64, 4096}}));
  const Tensor loss =
      Mean(CrossEntropy(MatMul(x, w), b.Input("labels", {kI32, {2, 1024}})));
  b.Output("loss", loss);
  const std::vector<Tensor> gradients = Grad(loss, {x, w});
  b.Output("dx", gradients[0]);
  w -= gradients[1];
  // Less than one entry of the batch takes, and only one sum of w's gradient.
  const MemoryReport report = Fitted(b, 4 * kMiB);
  EXPECT_TRUE(report.recomputed.empty());
  EXPECT_LT(report.relative_time(), 1.25);
}

TEST(Splitting, PairsAreNeverAllHeld) {
  Builder b;
  const Tensor points = b.Input("points", {kF32, {4096, 8}});
  const Tensor closeness = Exp(MatMul(points, SwapAxes(points, 0, 1)));
  b.Output("y", MatMul(closeness / Sum(closeness), points));
  Fitted(b, kMiB);
}

TEST(Splitting, AResultTakesThePlaceOfItsOperand) {
  Builder b;
  Tensor x = CumSum(b.Input("x", {kF32, {16384, 64}}), 0);
  x = x + Perceptron(b, x);
  b.Output("y", CumSum(x, 0));
  // x takes 4 MiB.
  Fitted(b, 6 * kMiB);
}

TEST(Splitting, NestedLoopsLeaveTheOutputOutsideTheArena) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {2, 16, 512, 128}});
  const Tensor w = Weights(b, {kF32, {16, 16, 3, 3}});
  b.Output("y", Conv(Conv(x, w, {.padding = {1}}), w, {.padding = {1}}));
  EXPECT_GT(Fitted(b, 2 * kMiB).split.size(), 1);
}

TEST(Splitting, ReachesIntoBodiesAndOrderedCalls) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {4096, 64}});
  const Subgraph layer =
      b.Subgraph("layer", [&](const Tensor& t) { return Perceptron(b, t); }, x);
  InSequence in_order;
  b.Output("y", Repeat(3, {layer, {Call(layer, {x}).output(0)}}).output(0));
  EXPECT_EQ(Fitted(b, 4 * kMiB).split.size(), 2);
}

// A loop that carries 16 MiB, between two narrow tensors.
Tensor WideLoop(Builder& b, absl::FunctionRef<Tensor(const Tensor&)> pass) {
  const Tensor wide =
      MatMul(b.Input("x", {kF32, {4096, 64}}), Weights(b, {kF32, {64, 1024}}));
  return Sum(Repeat(3, {b.Subgraph("pass", pass, wide), {wide}}).output(0), 1);
}

Tensor AlongRows(const Tensor& x) { return CumSum(x, 1); }

bool StaysWide(const Builder& b) {
  return absl::IsResourceExhausted(
      TryLower(b, {.memory_budget = 15 * kMiB}).status());
}

TEST(Splitting, AnAxisPassesThroughALoop) {
  Builder b;
  b.Output("y", WideLoop(b, AlongRows));
  const MemoryReport report = Fitted(b, kMiB);
  ASSERT_EQ(report.split.size(), 1);
  EXPECT_EQ(report.split[0].axis, 0);
}

TEST(Splitting, UnusedAndManySmallCarriesLeaveTheAxisOfALoop) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {4096, 64}});
  std::vector<Tensor> carried = {b.Zeros({kF32, {8192, 1024}}),
                                 MatMul(x, Weights(b, {kF32, {64, 1024}}))};
  for (int i = 0; i < 40; ++i) carried.push_back(b.Full({kF32, {4, 4}}, i));
  const Subgraph pass = b.DynamicSubgraph("pass", [&] {
    std::vector<Tensor> next;
    next.reserve(carried.size());
    for (const Tensor& each : carried)
      next.push_back(AlongRows(b.Input("", ByValue(each))));
    return next;
  });
  const std::vector<Tensor> results = Repeat(3, {pass, carried}).outputs();
  b.Output("y", Sum(results[1], 1));
  b.Output("small", Stack(std::vector(results.begin() + 2, results.end())));
  EXPECT_EQ(Fitted(b, kMiB).split.size(), 1);
}

TEST(Splitting, AnAxisThatABodyReducesDoesNotPass) {
  Builder b;
  b.Output("y", WideLoop(b, [](const Tensor& x) {
             return AlongRows(x) - Max(x, 0);
           }));
  EXPECT_TRUE(StaysWide(b));
}

TEST(Splitting, ABodyWithAnEffectRunsWhole) {
  Builder b;
  b.Output("y", WideLoop(b, [&](const Tensor& x) {
             b.Send("tick", b.Zeros({kF32, {}}));
             return AlongRows(x);
           }));
  EXPECT_TRUE(StaysWide(b));
}

TEST(Splitting, ABodyWithAnOrderingEdgeRunsWhole) {
  Builder b;
  b.Output("y", WideLoop(b, [](const Tensor& x) {
             InSequence in_order;
             return AlongRows(AlongRows(x));
           }));
  EXPECT_TRUE(StaysWide(b));
}

// A stopped run would leave its slices at different passes.
TEST(Splitting, ALoopThatAVariableOrAStreamDependsOnRunsWhole) {
  Builder updating;
  updating.Variable("v", Array::Zeros({kF32, {4096}})) +=
      WideLoop(updating, AlongRows);
  EXPECT_TRUE(StaysWide(updating));

  Builder sending;
  sending.Send("y", WideLoop(sending, AlongRows));
  EXPECT_TRUE(StaysWide(sending));

  Builder beside;
  beside.Variable("runs", Array::Zeros({kF32, {}})) += 1;
  beside.Output("y", WideLoop(beside, AlongRows));
  EXPECT_FALSE(StaysWide(beside));
}

TEST(Splitting, ALoopInsideATrainingLoopRunsWhole) {
  Builder b;
  const Tensor v = b.Variable("v", Array::Zeros({kF32, {4096}}));
  const auto step = [&](const Tensor& sum) {
    const Tensor wide =
        MatMul(ExpandDims(sum, 1), Weights(b, {kF32, {1, 1024}}));
    const Subgraph pass = b.Subgraph("pass", AlongRows, wide);
    sum += Sum(Repeat(3, {pass, {wide}}).output(0), 1);
  };
  Repeat(2, {b.Subgraph("step", step, ByRef(v)), {v}});
  EXPECT_TRUE(StaysWide(b));
}

TEST(Splitting, AnOrderingEdgeKeepsATensorWhole) {
  Builder b;
  const Tensor hidden =
      MatMul(b.Input("x", {kF32, {4096, 64}}), Weights(b, {kF32, {64, 1024}}));
  const Tensor y = MatMul(hidden, Weights(b, {kF32, {1024, 64}}));
  b.Output("y", y);
  EXPECT_TRUE(TryLower(b, {.memory_budget = kMiB}).ok());
  EXPECT_FALSE(
      TryLower(b, {.memory_budget = kMiB, .allow_splitting = false}).ok());
  b.AddEdge(hidden.producer(), y.producer());
  EXPECT_THAT(TryLower(b, {.memory_budget = kMiB}).status().message(),
              testing::AllOf(
                  HasSubstr("f32[4096,1024] of 16777216 bytes from MatMul#0"),
                  HasSubstr("needs 16777216 bytes")));
}

TEST(Splitting, TheSmallestArenaIsTrueWithinATenth) {
  Builder b;
  const Tensor w = b.Variable("w", Array::Zeros(Matrix()));
  Tensor x = b.Input("x", {kF32, {256, 64}});
  const int layers = conformance::IsSanitized() ? 1 : 6;
  for (int i = 0; i < layers; ++i) x = x + Gelu(MatMul(LayerNorm(x), w));
  b.Output("g", Grad(Sum(x), w));
  const absl::Status refusal = TryLower(b, {.memory_budget = 1}).status();
  const std::vector<std::string_view> words =
      absl::StrSplit(refusal.message(), ' ');
  int64_t least = 0;
  ASSERT_TRUE(absl::SimpleAtoi(words.end()[-2], &least)) << refusal;
  EXPECT_TRUE(TryLower(b, {.memory_budget = least}).ok());
  for (const int64_t tenths : {9, 7, 4}) {
    EXPECT_FALSE(TryLower(b, {.memory_budget = least * tenths / 10}).ok());
  }
}

}  // namespace
}  // namespace sluice::lowering
