// Under a cap on the total memory, plans stay sound, results stay the same, and
// the cap is divided well.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/session.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/backends/late_weights/cases.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/sanitized.h"
#include "sluice/tests/reference/plan_checker.h"
#include "sluice/tests/reference/plan_rules.h"

namespace sluice::conformance {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

class TotalsTest : public testing::Test {
 protected:
  ~TotalsTest() override { std::filesystem::remove(path_); }

  // With all its constants in a file. Those that shared their bytes still do.
  Case InFile(Case test) const {
    const auto for_each_constant = [&](auto visit) {
      for (Graph& graph : test.program.graphs) {
        for (Graph::Data& constant : graph.constants) {
          Array& array = constant.array;
          visit(absl::StrCat(absl::Hex(array.bytes().data()), " ",
                             array.bytes().size()),
                array);
        }
      }
    };
    std::map<std::string, Array> arrays;
    for_each_constant([&](const std::string& key, Array& array) {
      if (array.element_count() > 0) arrays[key] = array;
    });
    EXPECT_THAT(SaveSafetensors(arrays, path_), Succeeds());
    const std::map<std::string, Array> loaded = LoadSafetensors(path_).value();
    for_each_constant([&](const std::string& key, Array& array) {
      if (array.element_count() > 0)
        array = loaded.at(key).Reshape(array.shape()).value();
    });
    return test;
  }

  // These two return how many weights were late at the most.
  static int64_t CheckPlans(const Case& test, uint64_t seed) {
    reference::CheckerTarget target(seed * 37);
    const auto lower = [&](std::optional<int64_t> total) {
      return lowering::Lower(test.program, target,
                             {.verify = true, .total_memory = total});
    };
    const auto report =
        [&](std::optional<int64_t> total) -> absl::StatusOr<MemoryReport> {
      SLUICE_ASSIGN_OR_RETURN(lowering::Plan plan, lower(total));
      return std::move(plan.memory);
    };
    int64_t late = 0;
    for (const int64_t total : RandomTotals(report, 1, seed)) {
      SCOPED_TRACE(absl::StrCat(test.name, ", a plan within ", total));
      lowering::Plan plan = lower(total).value();
      EXPECT_LE(plan.memory.session_bytes(), total);
      EXPECT_THAT(reference::CheckOrderingEdges(test.program, plan),
                  Succeeds());
      late = std::max(late, std::ssize(plan.memory.late_weights));
      reference::PlanChecker checker(std::move(plan));
      EXPECT_EQ(Check(test, checker), absl::OkStatus());
    }
    return late;
  }

  int64_t CheckTheCpu(const Case& in_memory, uint64_t seed) const {
    const Case test = InFile(in_memory);
    const auto report = [&](std::optional<int64_t> total) {
      return Session::PlanMemory(test.program, {.total_memory = total});
    };
    int64_t late = 0;
    for (const int64_t total : RandomTotals(report, 1, seed)) {
      SCOPED_TRACE(absl::StrCat(test.name, ", the CPU within ", total));
      Session session =
          Session::Create(test.program, {.total_memory = total}).value();
      EXPECT_LE(session.memory().session_bytes(), total);
      late = std::max(late, std::ssize(session.memory().late_weights));
      EXPECT_EQ(Check(test, std::move(session)), absl::OkStatus());
    }
    return late;
  }

  // The report of a session whose results are right.
  static MemoryReport Checked(const Case& test, const SessionOptions& options) {
    Session session = Session::Create(test.program, options).value();
    MemoryReport report = session.memory();
    EXPECT_LE(report.session_bytes(), options.total_memory);
    EXPECT_EQ(Check(test, std::move(session)), absl::OkStatus());
    return report;
  }

  static constexpr int64_t kWidth = 96;
  static constexpr int64_t kLayerBytes = 4 * kWidth * kWidth;

  const std::string path_ = testing::TempDir() + "/totals.safetensors";
};

TEST_F(TotalsTest, RandomProgramsAgreeWithTheReference) {
  int64_t late = 0;
  const auto seeds = IsSanitized() ? std::vector<uint64_t>{8, 10} : Seeds(24);
  for (const uint64_t seed : seeds) {
    if (IsLarge(seed)) continue;
    const Case test = RandomCase(seed);
    late += CheckPlans(test, seed) + CheckTheCpu(test, seed);
    if (HasFailure()) return;
  }
  EXPECT_GT(late, std::ssize(seeds));
}

TEST_F(TotalsTest, TablesBehindCastsAndViewsAgreeWithTheReference) {
  const auto seeds = IsSanitized() ? std::vector<uint64_t>{3} : Seeds(12);
  for (const uint64_t seed : seeds) {
    const Case test = TablesCase(seed);
    EXPECT_GT(CheckPlans(test, seed), 0) << test.name;
    EXPECT_GT(CheckTheCpu(test, seed), 0) << test.name;
    if (HasFailure()) return;
  }
}

TEST_F(TotalsTest, ATableGoesFirstAndThenAsFewLayersAsMust) {
  const Case test = InFile(LayersCase(400, kWidth, 12));
  const MemoryReport plain = Session::PlanMemory(test.program).value();
  EXPECT_THAT(
      Checked(test, {.total_memory = plain.session_bytes()}).late_weights,
      IsEmpty());

  const MemoryReport table = Checked(test, {.total_memory = 13 * kLayerBytes});
  ASSERT_THAT(table.late_weights, SizeIs(1));
  EXPECT_EQ(table.late_weights[0].what, "f32[400,96]");
  EXPECT_EQ(table.late_weights[0].bytes, 4 * 400 * kWidth);
  EXPECT_THAT(table.late_weights[0].needed_by, HasSubstr("Gather"));
  EXPECT_LT(table.arena_bytes, kLayerBytes);

  const MemoryReport half = Checked(test, {.total_memory = 8 * kLayerBytes});
  EXPECT_GE(half.weight_bytes, 5 * kLayerBytes);
  EXPECT_GT(half.late_weight_cost, table.late_weight_cost);
  double cost = 0;
  for (const LateWeight& weight : half.late_weights) cost += weight.cost;
  EXPECT_NEAR(cost, half.late_weight_cost, 1e-9);
  EXPECT_EQ(half.late_weights.back().what, "f32[400,96]");
}

TEST_F(TotalsTest, ALookupFetchesOnlyItsRowsAlsoBehindACastInALoop) {
  Builder b;
  const Tensor table = Transpose(
      Cast(b.Constant(SmallIntegers({kF16, {64, 900}})), kF32), {1, 0});
  const Tensor ids = b.Input("ids", {kI64, {2}});
  const Tensor x = b.Input("x", {kF32, {2, 64}});
  const Subgraph body = b.Subgraph(
      "add",
      [](const Tensor& v, const Tensor& t, const Tensor& i) {
        return v + Take(t, i);
      },
      x, table, ids);
  b.Output("y", Repeat(3, {body, {x, table, ids}}).output(0));
  const Array given = Array::FromValues<int64_t>({2}, {-1, 517}).value();
  const Case test =
      WithExpectations({"loop",
                        b.Build().value(),
                        {{.given = {given, SmallIntegers(x.type())}}}});
  EXPECT_THAT(Checked(InFile(test), {.total_memory = 8192}).late_weights,
              SizeIs(1));
}

TEST_F(TotalsTest, ATiedTableIsOneWeight) {
  const Case test = InFile(LayersCase(128, kWidth, 4, /*tied=*/true));
  const int64_t least = BytesNamedBy(
      Session::PlanMemory(test.program, {.total_memory = 0}).status());
  const MemoryReport report = Checked(test, {.total_memory = least});
  EXPECT_THAT(report.late_weights, SizeIs(5));
  EXPECT_LT(report.weight_bytes, 1024);
}

TEST_F(TotalsTest, AConstantMayBeAnOutput) {
  Builder b;
  b.Output("w", b.Constant(SmallIntegers({kF32, {5000}})));
  const Case test =
      InFile(WithExpectations({"output", b.Build().value(), {{}}}));
  EXPECT_THAT(Checked(test, {.total_memory = 100}).late_weights, SizeIs(1));
}

TEST_F(TotalsTest, TheBudgetStillCapsTheArena) {
  const Case test = InFile(LayersCase(400, kWidth, 6));
  const int64_t budget = kLayerBytes / 2;
  for (const int64_t total : {7 * kLayerBytes, 100 * kLayerBytes}) {
    EXPECT_LE(Checked(test, {.memory_budget = budget, .total_memory = total})
                  .arena_bytes,
              budget);
  }
  EXPECT_THAT(Session::PlanMemory(
                  test.program, {.memory_budget = 1, .total_memory = 1 << 30}),
              FailsWith(absl::StatusCode::kResourceExhausted,
                        "the memory budget of 1 bytes"));
}

TEST_F(TotalsTest, ThereIsRoomToFetchOneLayerWhileAnotherIsUsed) {
  const Case test = LayersCase(8, 32, 16);
  reference::CheckerTarget target(0);
  const lowering::Plan plan =
      lowering::Lower(test.program, target, {.total_memory = 6 * 4 * 32 * 32})
          .value();
  const std::vector<lowering::Step>& steps = plan.run.steps;
  const auto ancestors = reference::Ancestors(plan.run);
  int fetches = 0;
  int beside_products = 0;
  int last_product = -1;
  for (int i = 0; i < steps.size(); ++i) {
    if (std::holds_alternative<lowering::MatMulStep>(steps[i].work))
      last_product = i;
    if (!std::holds_alternative<lowering::FetchStep>(steps[i].work) ||
        last_product < 0)
      continue;
    ++fetches;
    beside_products += !ancestors[i][last_product];
  }
  EXPECT_GE(fetches, 10);
  EXPECT_GE(beside_products, fetches - 1);
}

TEST_F(TotalsTest, ARefusalIsTrueAndSaysWhatSetsIt) {
  const Case in_memory = LayersCase(400, kWidth, 6);
  const Case in_file = InFile(in_memory);
  const auto refusal = [](const Case& test, int64_t total) {
    return Session::PlanMemory(test.program, {.total_memory = total}).status();
  };
  for (const Case* test : {&in_memory, &in_file}) {
    const int64_t least = BytesNamedBy(refusal(*test, 0));
    Checked(*test, {.total_memory = least});
    EXPECT_EQ(BytesNamedBy(refusal(*test, least * 9 / 10)), least);
  }
  EXPECT_LT(BytesNamedBy(refusal(in_file, 0)), 2 * kLayerBytes);
  EXPECT_THAT(refusal(in_file, 0).message(),
              AllOf(HasSubstr("for the arena"),
                    testing::Not(HasSubstr("save the program"))));
  EXPECT_THAT(refusal(in_memory, 0).message(), HasSubstr("save the program"));
  EXPECT_THAT(refusal(in_file, -1), IsRefused("must not be negative"));

  Builder b;
  b.Send("out", b.Variable("v", SmallIntegers({kF32, {1000}})));
  EXPECT_THAT(
      refusal({"streams", b.Build().value()}, 7999).message(),
      AllOf(HasSubstr("4000 for variables"), HasSubstr("4000 for staging")));
}

}  // namespace
}  // namespace sluice::conformance
