// What lowering makes of small programs: which steps, and how much memory. That
// the plans compute the right values is the conformance tests' job.

#include "sluice/backends/lowering/lower.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/lowering/plans.h"

namespace sluice::lowering {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;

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

TEST(InPlace, AVariableIsUpdatedWhereItLiesAfterItsReaders) {
  Builder b;
  const Tensor v = b.Variable("v", Array::Zeros(Matrix()));
  const Tensor before = Exp(v);
  v += 1;
  b.Output("before", before);
  b.Output("y", CumSum(v, 0));
  const Plan plan = PlanOf(b);
  EXPECT_EQ(Outline(plan.run), "fused fused scan");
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

// The most elements that one step of any loop's body works on.
int64_t LargestStepInLoops(const Block& block, bool in_loop = false) {
  int64_t most = 0;
  for (const Step& step : block.steps) {
    const auto* fused = std::get_if<FusedStep>(&step.work);
    if (fused != nullptr && in_loop)
      most = std::max(most, ElementCount(fused->extents));
    if (const auto* loop = std::get_if<LoopStep>(&step.work))
      most = std::max(most, LargestStepInLoops(loop->body, true));
  }
  return most;
}

TEST(InPlace, TheGradientOfAPartInALoopTouchesOnlyThatPart) {
  using Pick = Tensor (*)(const Tensor&, const Tensor&);
  const Pick picks[] = {[](const Tensor& t, const Tensor& xs) {
                          return DynamicSlice(xs, 0, t, {1});
                        },
                        [](const Tensor& t, const Tensor& xs) {
                          return Take(xs, Reshape(t, {1}));
                        },
                        [](const Tensor& t, const Tensor& xs) {
                          return DynamicSlice(Reshape(xs, {1, -1}), 1, t, {64});
                        },
                        [](const Tensor& t, const Tensor& xs) {
                          return DynamicSlice(SwapAxes(xs, 0, 1), 0, t, {1}) +
                                 Slice(xs, 0, {0, 1});
                        }};
  for (const DType dtype : {kF32, kF16}) {
    for (const Pick pick : picks) {
      Builder b;
      const Tensor xs = b.Input("xs", {dtype, {64, 64}});
      const Tensor h = b.Zeros({dtype, {1, 64}});
      const TensorType counter = {kI32, {}};
      const Subgraph picker = b.Subgraph("pick", pick, counter, xs);
      const auto cell = [&](const Tensor& t, const Tensor& state,
                            const Tensor& all, const Tensor& given) {
        const Tensor next = Tanh(state + Call(picker, {t, given}).output(0));
        return std::vector{t + 1, next, DynamicUpdate(all, next, 0, t)};
      };
      const Subgraph inner = b.Subgraph("cell", cell, counter, h, xs, xs);
      const Subgraph outer = b.Subgraph(
          "stretch",
          [&](const Tensor& t, const Tensor& state, const Tensor& all,
              const Tensor& given) {
            return Repeat(2, {inner, {t, state, all, given}}).outputs();
          },
          counter, h, xs, xs);
      const Tensor states =
          Repeat(8, {outer, {0, h, b.Zeros(xs.type()), xs}}).output(2);
      b.Output("g", Grad(Sum(states), xs));
      // The inner loop saves its two states.
      EXPECT_LE(LargestStepInLoops(PlanOf(b).run), 2 * 64)
          << absl::StrCat(dtype);
    }
  }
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

TEST(Ordering, AnEdgeHoldsBetweenWeightsThatArePreparedAhead) {
  Builder b;
  const Tensor x = b.Input("x", Matrix());
  const Tensor v = b.Variable("v", Array::Zeros(Matrix()));
  const auto [first, second] = [&] {
    const InSequence in_order;
    return std::pair{Exp(v), Sin(v)};
  }();
  b.Output("y", MatMul(MatMul(x, first), second));
  EXPECT_TRUE(HappensBefore(PlanOf(b).load, "Exp#0", "Sin#1"));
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
  const InSequence scope(mode);
  std::vector<Tensor> products;
  products.reserve(4);
  for (int i = 0; i < 4; ++i) {
    const Tensor x = b.Input("x" + std::to_string(i), Matrix());
    products.push_back(MatMul(x, x));
  }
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
      TryLower(b, {.memory_budget = kMatrixBytes - 1, .allow_splitting = false})
          .status();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(status.message(), HasSubstr("needs 16384 bytes"));
}

}  // namespace
}  // namespace sluice::lowering
