// Splitting keeps a program's meaning, wherever it cuts and however finely.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/attention/composites.h"
#include "sluice/backends/lowering/attention/recognize.h"
#include "sluice/backends/lowering/budget/planner.h"
#include "sluice/backends/lowering/graph/flatten.h"
#include "sluice/backends/lowering/graph/simplify.h"
#include "sluice/backends/lowering/split/split.h"
#include "sluice/tests/conformance/budgets.h"
#include "sluice/tests/conformance/dice.h"
#include "sluice/tests/conformance/random_program.h"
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
void CheckSplits(Case (*make)(uint64_t), int count, int share) {
  int tries = 0;
  int splits = 0;
  for (const uint64_t seed : Seeds(count)) {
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
  CheckSplits(SliceableCase, 30, /*share=*/2);
}

TEST(SplittingTest, RandomProgramsAgreeWithTheReference) {
  CheckSplits(RandomCase, 40, /*share=*/8);
}

TEST(SplittingTest, ChainsThereAndBackAgreeWithTheReference) {
  CheckSplits(ThereAndBackCase, 4, /*share=*/2);
}

}  // namespace
}  // namespace sluice::conformance
