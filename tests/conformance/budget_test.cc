// Under a budget that ordering alone misses, plans stay sound and results stay
// the same.

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/session.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tests/conformance/budgets.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/sanitized.h"
#include "sluice/tests/conformance/sliceable.h"
#include "sluice/tests/reference/plan_checker.h"
#include "sluice/tests/reference/plan_rules.h"

namespace sluice::conformance {
namespace {

void ExpectFittedWithin(const MemoryReport& report, int64_t budget) {
  EXPECT_LE(report.arena_bytes, budget);
  EXPECT_FALSE(report.recomputed.empty() && report.split.empty());
  EXPECT_EQ(report.recomputed.empty(), report.recomputation_saved_bytes == 0);
}

// These two return whether any budget was tried. With `rounds`, the results to
// expect are those without a budget, which only recomputing keeps.
bool CheckPlansUnderBudgets(Case test, uint64_t variant, bool rounds) {
  reference::CheckerTarget target(variant);
  auto lower = [&](std::optional<int64_t> budget) {
    return lowering::Lower(
        test.program, target,
        {.memory_budget = budget, .verify = true, .allow_splitting = !rounds});
  };
  auto report =
      [&](std::optional<int64_t> budget) -> absl::StatusOr<MemoryReport> {
    SLUICE_ASSIGN_OR_RETURN(lowering::Plan plan, lower(budget));
    return std::move(plan.memory);
  };
  if (rounds) {
    reference::PlanChecker plain(lower(std::nullopt).value());
    test = WithExpectations(std::move(test), plain);
  }
  bool tried = false;
  for (const int64_t budget : FallingBudgets(report, 2)) {
    SCOPED_TRACE(absl::StrCat(test.name, ", a plan within ", budget));
    lowering::Plan plan = lower(budget).value();
    ExpectFittedWithin(plan.memory, budget);
    EXPECT_EQ(reference::CheckOrderingEdges(test.program, plan),
              absl::OkStatus());
    reference::PlanChecker checker(std::move(plan));
    EXPECT_EQ(Check(test, checker), absl::OkStatus());
    tried = true;
  }
  return tried;
}

bool CheckTheCpuUnderBudgets(Case test, bool rounds) {
  auto report = [&](std::optional<int64_t> budget) {
    return Session::PlanMemory(
        test.program, {.memory_budget = budget, .allow_splitting = !rounds});
  };
  if (rounds) {
    Session plain = Session::Create(test.program).value();
    test = WithExpectations(std::move(test), std::move(plain));
  }
  bool tried = false;
  for (const int64_t budget : FallingBudgets(report, 2)) {
    SCOPED_TRACE(absl::StrCat(test.name, ", the CPU within ", budget));
    Session session =
        Session::Create(test.program,
                        {.memory_budget = budget, .allow_splitting = !rounds})
            .value();
    ExpectFittedWithin(session.memory(), budget);
    EXPECT_EQ(Check(test, std::move(session)), absl::OkStatus());
    tried = true;
  }
  return tried;
}

// Fails unless one in `share` of the checks has a budget to meet.
void CheckUnderBudgets(Case (*make)(uint64_t), int count, bool rounds,
                       int share) {
  int cases = 0;
  int recomputing = 0;
  for (uint64_t seed : Seeds(count)) {
    if (IsLarge(seed)) continue;
    const Case test = make(seed);
    ++cases;
    recomputing += CheckPlansUnderBudgets(test, /*variant=*/seed * 37, rounds);
    recomputing += CheckTheCpuUnderBudgets(test, rounds);
    if (testing::Test::HasFailure()) return;
  }
  EXPECT_GE(recomputing, 2 * cases / share);
}

TEST(BudgetTest, RandomProgramsAgreeWithTheReference) {
  CheckUnderBudgets(RandomCase, IsSanitized() ? 4 : 24, /*rounds=*/false,
                    /*share=*/48);
}

TEST(BudgetTest, ChainsThereAndBackAgreeWithTheReference) {
  CheckUnderBudgets(IsSanitized() ? ShortThereAndBackCase : ThereAndBackCase,
                    IsSanitized() ? 1 : 4, /*rounds=*/false, /*share=*/2);
}

TEST(BudgetTest, SliceableNetsAgreeWithTheReference) {
  CheckUnderBudgets(SliceableCase, IsSanitized() ? 2 : 10, /*rounds=*/false,
                    /*share=*/2);
}

TEST(BudgetTest, SliceableBodiesAgreeWithTheReference) {
  CheckUnderBudgets(SliceableBodiesCase, IsSanitized() ? 2 : 12,
                    /*rounds=*/false, /*share=*/2);
}

TEST(BudgetTest, LoopGradientsAgreeWithTheReference) {
  CheckUnderBudgets(LoopGradientCase, 2, /*rounds=*/false, /*share=*/1);
}

TEST(BudgetTest, GradientDescentGivesTheSameBits) {
  CheckUnderBudgets(GradientCase, 4, /*rounds=*/true, /*share=*/4);
}

}  // namespace
}  // namespace sluice::conformance
