// What lowering makes of small programs: which steps, and how much memory. That
// the plans compute the right values is the conformance tests' job.

#include "sluice/backends/lowering/lower.h"

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/plan/step_traits.h"
#include "sluice/ops/ops.h"

namespace sluice::lowering {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;

TensorType Matrix() { return {kF32, {64, 64}}; }
constexpr int64_t kMatrixBytes = int64_t{64} * 64 * 4;

// Takes every product, and packs stable weights.
class WillingTarget final : public Target {
 public:
  int64_t alignment() const override { return 64; }
  bool FusesRows(int64_t, int64_t) const override { return true; }
  std::optional<Needs> Query(const Work& work) override {
    const LibraryStep* step = std::get_if<MatMulStep>(&work);
    if (step == nullptr) step = std::get_if<ConvStep>(&work);
    if (step == nullptr || !step->stable_weights) return Needs();
    return Needs{.packed_bytes = step->weights.type().byte_size()};
  }
};

// Pays dearly for each step and each branch, as a GPU does.
class FrugalTarget final : public Target {
 public:
  int64_t alignment() const override { return 64; }
  bool FusesRows(int64_t, int64_t) const override { return true; }
  bool FusesVectorProducts() const override { return true; }
  int64_t speculation_limit() const override { return 100'000; }
  std::optional<Needs> Query(const Work&) override { return Needs(); }
};

Plan FrugalPlanOf(const Builder& b) {
  FrugalTarget target;
  return Lower(b.Build().value(), target).value();
}

absl::StatusOr<Plan> TryLower(const Builder& b, const LowerOptions& options) {
  WillingTarget target;
  return Lower(b.Build().value(), target, options);
}

Plan PlanOf(const Builder& b, const LowerOptions& options = {}) {
  return TryLower(b, options).value();
}

// "copy loop(fused)": the kinds of a block's steps, in order.
std::string Outline(const Block& block) {
  std::vector<std::string> words;
  for (const Step& step : block.steps) {
    std::string& word = words.emplace_back(TraitsOf(step.work).name);
    if (const auto* fused = std::get_if<FusedStep>(&step.work)) {
      if (fused->code.size() == 1 &&
          fused->code[0].dtype == fused->store.dtype) {
        word = "copy";
      }
    } else if (const auto* loop = std::get_if<LoopStep>(&step.work)) {
      word += "(" + Outline(loop->body) + ")";
    } else if (const auto* branch = std::get_if<IfStep>(&step.work)) {
      word += "(" + Outline(branch->then_block) + "|" +
              Outline(branch->else_block) + ")";
    }
  }
  return absl::StrJoin(words, " ");
}

// Whether a path of edges leads from the step named `before` to that named
// `after`.
bool HappensBefore(const Block& block, const std::string& before,
                   const std::string& after) {
  std::vector<bool> follows;
  for (const Step& step : block.steps) {
    bool reached = false;
    for (int32_t earlier : step.after) {
      reached |= follows[earlier] || block.steps[earlier].name == before;
    }
    if (step.name == after) return reached;
    follows.push_back(reached);
  }
  ADD_FAILURE() << "no step is named " << after;
  return false;
}

Tensor Weights(Builder& b, const TensorType& type = Matrix()) {
  return b.Constant(Array::Zeros(type));
}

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
  const Tensor w = Cast(Weights(b, {kF16, {64, 64}}), kF32);
  b.Output("y", MatMul(MatMul(b.Input("x", Matrix()), w), w));
  const Plan plan = PlanOf(b);
  EXPECT_EQ(Outline(plan.setup), "fused pack");
  EXPECT_EQ(Outline(plan.run), "matmul matmul");
  EXPECT_EQ(plan.memory.weight_bytes, kMatrixBytes);
  EXPECT_EQ(plan.memory.setup_bytes, kMatrixBytes + kMatrixBytes / 2);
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

TEST(InPlace, ABranchWritesACarriedValueWhereItLies) {
  Builder b;
  const Tensor start = b.Input("x", Matrix());
  const Subgraph halve =
      b.Subgraph("halve", [](const Tensor& x) { return x / 2; }, start);
  const Subgraph keep =
      b.Subgraph("keep", [](const Tensor& x) { return x; }, start);
  const Subgraph pass = b.Subgraph(
      "pass",
      [&](const Tensor& x) {
        return If(Sum(x) > 1, {halve, {x}}, {keep, {x}}).output(0);
      },
      start);
  b.Output("y", Repeat(3, {pass, {start}}).output(0));
  EXPECT_EQ(Outline(PlanOf(b).run), "copy loop(fused if(fused|))");
}

TEST(Products, AVariableIsPackedOnLoadUnlessTheRunChangesIt) {
  Builder b;
  const Tensor w = b.Variable("w", Array::Zeros(Matrix()));
  b.Output("y", MatMul(b.Input("x", Matrix()), w));
  EXPECT_THAT(Outline(PlanOf(b).load), HasSubstr("pack"));
  w += 1;
  EXPECT_EQ(Outline(PlanOf(b).load), "");
}

TEST(InPlace, AVariableIsUpdatedWhereItLiesAfterItsReaders) {
  Builder b;
  const Tensor v = b.Variable("v", Array::Zeros(Matrix()));
  const Tensor before = Exp(v);
  v += 1;
  b.Output("y", before * v);
  const Plan plan = PlanOf(b);
  EXPECT_EQ(Outline(plan.run), "fused fused fused");
  EXPECT_EQ(plan.memory.arena_bytes, 0);
  EXPECT_TRUE(HappensBefore(plan.run, "Exp#0", "Add#1"));
}

TEST(InPlace, OnlyTheSliceThatOutlivesAnUpdateIsCopied) {
  Builder b;
  const Tensor v = b.Variable("v", Array::Zeros(Matrix()));
  const Tensor row = Slice(v, {{0, 1}});
  v += 1;
  b.Output("y", v * row);
  EXPECT_EQ(PlanOf(b).memory.arena_bytes, 64 * 4);
}

TEST(InPlace, AnUpdateWaitsForReadersThatWereCreatedAfterIt) {
  Builder b;
  const Tensor t = CumSum(b.Input("x", Matrix()), 0);
  b.Output("new",
           Sum(DynamicUpdate(t, b.Input("row", {kF32, {1, 64}}), {0}, {3})));
  b.Output("old", Sum(t));
  EXPECT_EQ(PlanOf(b).memory.peak_bytes, kMatrixBytes);
}

TEST(InPlace, ACacheIsNeverCopiedInsideALoopAndABranch) {
  Builder b;
  const Tensor cache = b.Variable("cache", Array::Zeros(Matrix()));
  const Tensor start = b.Input("start", {kI32, {}});
  const Subgraph write = b.Subgraph(
      "write",
      [](const Tensor& i, const Tensor& c) {
        DynamicUpdateInPlace(c, DynamicSlice(c, {0}, {i - 1}, {1}) * 2, {0},
                             {i});
      },
      start, ByRef(cache));
  const Subgraph skip = b.Subgraph("skip", [] {});
  const Subgraph body = b.Subgraph(
      "body",
      [&](const Tensor& i, const Tensor& c) {
        If(i > 0, {write, {i, c}}, {skip});
        return i + 1;
      },
      start, ByRef(cache));
  Repeat(10, {body, {start, cache}});
  const Plan plan = PlanOf(b);
  EXPECT_EQ(Outline(plan.run), "copy loop(fused if(fused fused|) fused)");
  EXPECT_LT(plan.memory.arena_bytes, kMatrixBytes / 8);
}

TEST(ControlFlow, BranchesShareTheirBytes) {
  Builder b;
  const Tensor x = b.Input("x", Matrix());
  const Subgraph cube = b.Subgraph(
      "cube", [](const Tensor& t) { return MatMul(MatMul(t, t), t); }, x);
  b.Output("y",
           If(b.Input("c", {kBool, {}}), {cube, {x}}, {cube, {x}}).output(0));
  const Plan plan = PlanOf(b);
  EXPECT_EQ(Outline(plan.run), "if(matmul matmul|matmul matmul)");
  EXPECT_EQ(plan.memory.arena_bytes, kMatrixBytes);
  EXPECT_TRUE(plan.memory.optimal);
}

TEST(ControlFlow, OnlyACheapBranchWithoutEffectsBecomesASelect) {
  const auto outline = [](const TensorType& type, auto work) {
    Builder b;
    const Tensor x = b.Input("x", type);
    const Subgraph keep =
        b.Subgraph("keep", [](const Tensor& t) { return t; }, x);
    const Subgraph change =
        b.Subgraph("change", [&](const Tensor& t) { return work(b, t); }, x);
    b.Output("y", If(Sum(x) > 0, {change, {x}}, {keep, {x}}).output(0));
    return Outline(FrugalPlanOf(b).run);
  };
  const auto halve = [](Builder&, const Tensor& t) { return t / 2; };
  const auto square = [](Builder&, const Tensor& t) { return MatMul(t, t); };
  const auto send = [](Builder& b, const Tensor& t) {
    b.Send("seen", t);
    return t;
  };
  EXPECT_EQ(outline(Matrix(), halve), "fused");
  EXPECT_EQ(outline({kF32, {50'000}}, halve), "fused if(fused|copy)");
  EXPECT_EQ(outline(Matrix(), square), "fused if(matmul|copy)");
  EXPECT_THAT(outline(Matrix(), send), HasSubstr("if("));
  const auto many_steps = [](Builder& b, Tensor t) {
    for (int i = 0; i < 3; ++i) t = Take(t + 1, 7 - b.Iota({kI32, {8}}));
    return t;
  };
  EXPECT_THAT(outline({kF32, {8}}, many_steps), HasSubstr("if("));
}

TEST(ControlFlow, NothingComputesWhatNobodyReads) {
  const auto outline = [](int result) {
    Builder b;
    const Tensor x = b.Input("x", Matrix());
    const Tensor zero = b.Zeros({kF32, {}});
    const Subgraph pass = b.Subgraph(
        "pass",
        [](const Tensor& t, const Tensor& count, const Tensor& total) {
          const Tensor sum = total + count;
          return std::vector{MatMul(t, t), count + 1, sum};
        },
        x, zero, zero);
    b.Output("y", Repeat(3, {pass, {x, zero, zero}}).output(result));
    const std::string all = Outline(PlanOf(b).run);
    return all.substr(all.find("loop"));
  };
  EXPECT_EQ(outline(0), "loop(matmul copy)");
  EXPECT_EQ(outline(1), "loop(fused)");
  EXPECT_EQ(outline(2), "loop(fused fused)");

  Builder b;
  const Tensor x = b.Input("x", Matrix());
  const Subgraph both = b.Subgraph(
      "both", [](const Tensor& t) { return std::vector{MatMul(t, t), -t}; }, x);
  b.Output("y",
           If(b.Input("c", {kBool, {}}), {both, {x}}, {both, {x}}).output(1));
  EXPECT_EQ(Outline(PlanOf(b).run), "if(fused|fused)");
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

TEST(Ordering, AnEdgeSurvivesViewsDeadOpsAndCalls) {
  Builder b;
  const Tensor x = b.Input("x", Matrix());
  const Subgraph both = b.Subgraph(
      "both", [](const Tensor& t) { return std::vector{Sin(t), Cos(t)}; }, x);
  const InSequence in_order;
  b.Output("first", Exp(x));
  Slice(x, {{0, 1}});
  Log(x);
  const CallSite site = Call(both, {x});
  b.Output("sin", site.output(0));
  b.Output("cos", site.output(1));
  b.Output("last", Tanh(x));
  const Plan plan = PlanOf(b);
  for (const char* inner : {"Call#3/Sin#0", "Call#3/Cos#1"}) {
    EXPECT_TRUE(HappensBefore(plan.run, "Exp#0", inner));
    EXPECT_TRUE(HappensBefore(plan.run, inner, "Tanh#4"));
  }
  EXPECT_FALSE(HappensBefore(plan.run, "Call#3/Sin#0", "Call#3/Cos#1"));
}

TEST(Ordering, WideConcatsWithManyReadersNeedALinearNumberOfEdges) {
  constexpr int kWidth = 100;
  Builder b;
  std::vector<Tensor> pieces(kWidth, b.Input("x", {kF32, {1}}));
  for (int layer = 0; layer < 3; ++layer) {
    const Tensor whole = Concat(pieces);
    for (Tensor& piece : pieces) piece = Max(whole, 0, {.keep_dims = true});
  }
  b.Output("y", Concat(pieces));
  const Plan plan = PlanOf(b);
  size_t edges = 0;
  for (const Step& step : plan.run.steps) edges += step.after.size();
  EXPECT_LT(edges, 10 * plan.run.steps.size());
}

// Four products, and then the sum of each.
Builder ProductsThenSums(SequenceMode mode) {
  Builder b;
  const Tensor x = b.Input("x", Matrix());
  const InSequence scope(mode);
  std::vector<Tensor> products;
  products.reserve(4);
  for (int i = 0; i < 4; ++i) products.push_back(MatMul(x, x));
  for (int i = 0; i < 4; ++i) b.Output(std::to_string(i), Sum(products[i]));
  return b;
}

TEST(Memory, TheReportGivesThePeakAgainstCreationOrderAndTheBound) {
  const MemoryReport report =
      PlanOf(ProductsThenSums(SequenceMode::kPass)).memory;
  EXPECT_EQ(report.creation_order_peak_bytes, 4 * kMatrixBytes);
  EXPECT_EQ(report.peak_bytes, kMatrixBytes);
  EXPECT_EQ(report.lower_bound_bytes, kMatrixBytes);
  EXPECT_EQ(report.arena_bytes, kMatrixBytes);
  EXPECT_TRUE(report.optimal);
  EXPECT_EQ(absl::StrJoin(report.order, " "), "0 4 1 5 2 6 3 7");
}

TEST(Memory, TheExplanationNamesTensorsAndPricesTheConstraints) {
  const PeakExplanation explanation =
      PlanOf(ProductsThenSums(SequenceMode::kOrdered), {.explain = true})
          .memory.explanation.value();
  EXPECT_EQ(explanation.peak_step, "MatMul#3");
  EXPECT_EQ(explanation.constraint_cost_bytes, 3 * kMatrixBytes);
  ASSERT_EQ(explanation.largest.size(), 4);
  using Live = PeakExplanation::LiveTensor;
  EXPECT_THAT(
      explanation.largest[0],
      AllOf(Field(&Live::what, "f32[64,64]"), Field(&Live::made_by, "MatMul#0"),
            Field(&Live::last_needed_by, "Sum#4")));
}

TEST(Memory, ABudgetAboveTheMinimumLetsStepsRunSideBySide) {
  const Builder b = ProductsThenSums(SequenceMode::kPass);
  EXPECT_TRUE(HappensBefore(PlanOf(b).run, "Sum#4", "MatMul#1"));
  const Plan roomy = PlanOf(b, {.memory_budget = 100 * kMatrixBytes});
  EXPECT_FALSE(HappensBefore(roomy.run, "Sum#4", "MatMul#1"));
  EXPECT_EQ(roomy.memory.arena_bytes, 4 * kMatrixBytes);
}

TEST(Memory, ABudgetBelowTheMinimumIsRefusedWithTheLeastThatWouldDo) {
  const Builder b = ProductsThenSums(SequenceMode::kPass);
  EXPECT_TRUE(TryLower(b, {.memory_budget = kMatrixBytes}).ok());
  const absl::Status status =
      TryLower(b, {.memory_budget = kMatrixBytes - 1}).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(status.message(), HasSubstr("needs 16384 bytes"));
}

}  // namespace
}  // namespace sluice::lowering
