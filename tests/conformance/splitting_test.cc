// Splitting keeps a program's meaning, wherever it cuts and however finely.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/attention/composites.h"
#include "sluice/backends/lowering/attention/recognize.h"
#include "sluice/backends/lowering/budget/planner.h"
#include "sluice/backends/lowering/graph/flatten.h"
#include "sluice/backends/lowering/graph/simplify.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/lowering/split/split.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/conformance/budgets.h"
#include "sluice/tests/conformance/dice.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/sanitized.h"
#include "sluice/tests/conformance/sliceable.h"
#include "sluice/tests/reference/plan_checker.h"
#include "sluice/tests/reference/plan_rules.h"

namespace sluice::conformance {
namespace {

// Splits as `options` say, whether or not that saves anything. Returns whether
// a loop came of it.
bool CheckSplit(const Case& test, uint64_t variant,
                const lowering::SplitOptions& options) {
  SCOPED_TRACE(absl::StrCat(test.name, ", whole up to ", options.largest_whole,
                            ", in ", options.room));
  reference::CheckerTarget target(variant);
  const transforms::Rewritten simple = lowering::Simplify(test.program).value();
  lowering::Additions additions;
  lowering::FlatProgram flat =
      lowering::Flatten(
          simple, target.speculation_limit(),
          AttentionComposites(simple.program(), target, additions))
          .value();
  RecognizeAttention(flat, target, additions);
  const std::optional<lowering::SplitProgram> split =
      Split(flat, target, options, additions);
  if (!split) return false;
  const lowering::Planner planner = {test.program, target, {.verify = true}};
  absl::StatusOr<lowering::Trial> trial = planner.Plain(split->program);
  // Half of the time, the loops are also repeated wherever that saves a byte.
  if (trial.ok() && variant % 2 == 1)
    trial = planner.Recomputing(split->program, *std::move(trial), 0);
  EXPECT_EQ(trial.status(), absl::OkStatus());
  if (!trial.ok()) return false;
  EXPECT_EQ(reference::CheckOrderingEdges(test.program, trial->plan),
            absl::OkStatus());
  reference::PlanChecker checker(std::move(trial->plan));
  EXPECT_EQ(Check(test, checker), absl::OkStatus());
  return true;
}

// Fails unless one in `share` of the tries splits something.
void CheckSplits(Case (*make)(uint64_t), const std::vector<uint64_t>& seeds,
                 int share) {
  int tries = 0;
  int splits = 0;
  for (const uint64_t seed : seeds) {
    if (IsLarge(seed)) continue;
    const Case test = make(seed);
    Dice dice(seed);
    for (const int64_t largest_whole : {int64_t{0}, dice.Between(8, 600)}) {
      ++tries;
      splits += CheckSplit(
          test, dice.Between(0, 1000),
          {largest_whole, largest_whole * dice.Between(0, 8), dice.OneIn(2)});
    }
    if (testing::Test::HasFailure()) return;
  }
  EXPECT_GE(splits, tries / share);
}

TEST(SplittingTest, SliceableNetsAgreeWithTheReference) {
  CheckSplits(SliceableCase, Seeds(Affordable(30)), /*share=*/2);
}

TEST(SplittingTest, RandomProgramsAgreeWithTheReference) {
  CheckSplits(RandomCase, Seeds(Affordable(40)), /*share=*/8);
}

TEST(SplittingTest, ChainsThereAndBackAgreeWithTheReference) {
  if (IsSanitized()) {
    CheckSplits(ShortThereAndBackCase, {1}, /*share=*/2);
  } else {
    CheckSplits(ThereAndBackCase, Seeds(4), /*share=*/2);
  }
}

TEST(SplittingTest, SliceableBodiesAgreeWithTheReference) {
  CheckSplits(SliceableBodiesCase, Seeds(IsSanitized() ? 6 : 60), /*share=*/2);
}

// Builds a program over "x", and checks it within a third of its arena.
void CheckWithinAThird(absl::FunctionRef<void(Builder&, const Tensor&)> build) {
  const TensorType type = {kF32, {23, 4}};
  Builder b;
  build(b, b.Input("x", type));
  Case test = {"a third", b.Build().value()};
  test.actions.push_back({.given = {Dice(1).Integers(type, -2, 2)}});
  for (int i = 0; i < test.program.main().variables.size(); ++i)
    test.actions.push_back({Action::Kind::kReadVariable, i});
  test = WithExpectations(std::move(test));

  reference::CheckerTarget target(0);
  const int64_t plain =
      lowering::Lower(test.program, target).value().memory.arena_bytes;
  absl::StatusOr<lowering::Plan> plan = lowering::Lower(
      test.program, target, {.memory_budget = plain / 3, .verify = true});
  ASSERT_EQ(plan.status(), absl::OkStatus());
  reference::PlanChecker checker(*std::move(plan));
  EXPECT_EQ(Check(test, checker), absl::OkStatus());
  EXPECT_EQ(
      Check(test, Session::Create(test.program, {.memory_budget = plain / 3})),
      absl::OkStatus());
}

Tensor Widened(Builder& b, const Tensor& x) {
  return MatMul(x, b.Constant(Dice(2).Integers({kF32, {4, 48}}, -2, 2)));
}

TEST(SplittingTest, EverySliceOfAWhileCountsTheSamePasses) {
  CheckWithinAThird([](Builder& b, const Tensor& x) {
    const auto pass = [](const Tensor& i, const Tensor& u) {
      return std::vector{i < 2, i + 1, Rem(CumSum(u, 1), 5)};
    };
    const Tensor zero = b.Zeros({kI64, {}});
    const Tensor wide = Widened(b, x);
    const CallSite site =
        While(zero < 1, {b.Subgraph("pass", pass, zero, wide), {zero, wide}});
    b.Output("passes", site.output(0));
    b.Output("y", Sum(site.output(1), 1));
  });
}

TEST(SplittingTest, ASlicedLoopStopsWithoutAGrace) {
  Builder b;
  const Tensor wide = Widened(b, b.Input("x", {kF32, {1024, 4}}));
  const Subgraph pass =
      b.Subgraph("pass", [](const Tensor& u) { return CumSum(u, 1); }, wide);
  b.Output("y", Sum(Repeat(INT64_MAX, {pass, {wide}}).output(0), 1));
  Session session =
      Session::Create(b.Build().value(), {.memory_budget = 32768}).value();
  ASSERT_EQ(session.memory().split.size(), 1);
  const absl::Status status =
      session
          .Run({{"x", Array::Zeros({kF32, {1024, 4}}).value()}},
               {.deadline = absl::Now() + absl::Milliseconds(20),
                .grace = absl::InfiniteDuration()})
          .status();
  EXPECT_TRUE(absl::IsDeadlineExceeded(status)) << status;
}

TEST(SplittingTest, ABranchUpdatesAVariableSliceBySlice) {
  CheckWithinAThird([](Builder& b, const Tensor& x) {
    const Tensor wide = Widened(b, x);
    const Tensor v = b.Variable("v", Dice(3).Integers(wide.type(), -2, 2));
    const auto add = [](const Tensor& u, const Tensor& sum) {
      sum += CumSum(u, 1);
    };
    const Subgraph adds = b.Subgraph("add", add, wide, ByRef(v));
    If(Max(x) > 0, {adds, {wide, v}}, {b.Subgraph("skip", [] {})});
  });
}

TEST(SplittingTest, ABranchTakesOneTensorByValueAndByReference) {
  Builder b;
  const TensorType type = {kF32, {6, 4}};
  const Tensor x = b.Input("x", type);
  const Tensor y = CumSum(x, 1);
  // It reads further, so the branch gets only a part of each slice of y.
  b.Output("pairs", Slice(y, 0, {1}) + Slice(y, 0, {0, -1}));
  const auto twice = [](const Tensor& updated, const Tensor& given) {
    updated += updated;
    return given + 1;
  };
  const Subgraph side = b.Subgraph("side", twice, ByRef(y), y);
  b.Output("z", If(Max(x) > 0, {side, {y, y}}, {side, {y, y}}).output(0));
  b.Output("y", y);
  const Case test =
      WithExpectations({"twice",
                        b.Build().value(),
                        {{.given = {Dice(1).Integers(type, -2, 2)}}}});
  EXPECT_TRUE(CheckSplit(test, /*variant=*/0, {}));
}

TEST(SplittingTest, ALoopSharesItsSlicesWithItsGradient) {
  CheckWithinAThird([](Builder& b, const Tensor& x) {
    const auto pass = [](const Tensor& u) { return Abs(CumSum(u, 1) - 1); };
    const Tensor wide = Slice(Widened(b, x), 1, {0, 12});
    const Tensor y =
        Repeat(3, {b.Subgraph("pass", pass, wide), {wide}}).output(0);
    b.Output("dx", Grad(Sum(y), x));
  });
}

}  // namespace
}  // namespace sluice::conformance
