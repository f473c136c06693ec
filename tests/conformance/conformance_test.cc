// The op table and the random programs, on the CPU and through the checkers.

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/session.h"
#include "sluice/ir/listing.h"
#include "sluice/ops/primitives/catalog.h"
#include "sluice/proto/program_file.h"
#include "sluice/scheduler/schedule.h"
#include "sluice/tests/conformance/op_table.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/sanitized.h"
#include "sluice/tests/reference/dense.h"
#include "sluice/tests/reference/plan_checker.h"
#include "sluice/tests/reference/plan_rules.h"
#include "sluice/tests/reference/schedule_checker.h"

namespace sluice::conformance {
namespace {

#define EXPECT_SUCCESS(...)                       \
  do {                                            \
    const absl::Status status = (__VA_ARGS__);    \
    EXPECT_TRUE(status.ok()) << status.message(); \
  } while (false)

void ExpectSoundPlan(const Case& test, uint64_t variant) {
  SCOPED_TRACE("plan");
  reference::CheckerTarget target(variant);
  absl::StatusOr<lowering::Plan> plan =
      lowering::Lower(test.program, target, {.verify = true});
  ASSERT_TRUE(plan.ok()) << test.name << ": " << plan.status();
  EXPECT_EQ(reference::CheckOrderingEdges(test.program, *plan),
            absl::OkStatus())
      << test.name << "\n"
      << Listing(test.program);
  reference::PlanChecker checker(*std::move(plan));
  EXPECT_SUCCESS(Check(test, checker));
}

void ExpectRightOnTheCpu(const Case& test) {
  SCOPED_TRACE("cpu");
  EXPECT_SUCCESS(Check(test, Session::Create(test.program, {.threads = 1})));
  const std::string path = ::testing::TempDir() + "case.sluice";
  EXPECT_SUCCESS(SaveProgram(test.program, path));
  const absl::StatusOr<Program> loaded = LoadProgram(path);
  ASSERT_TRUE(loaded.ok()) << test.name << ": " << loaded.status();
  EXPECT_TRUE(*loaded == test.program) << test.name;
  EXPECT_SUCCESS(Check(test, Session::Create(*loaded, {.threads = 4})));
}

void ExpectSoundSchedules(const Case& test) {
  const std::vector<Graph>& graphs = test.program.graphs;
  std::vector<int64_t> peaks(graphs.size());
  // Callees come first, and the main graph last.
  for (int64_t i = 1; i <= std::ssize(graphs); ++i) {
    const GraphId id(i % std::ssize(graphs));
    SCOPED_TRACE(absl::StrCat(test.name, ", graph ", id));
    const Graph& graph = test.program.graph(id);
    const absl::StatusOr<Schedule> schedule = ScheduleGraph(test.program, id);
    ASSERT_TRUE(schedule.ok()) << schedule.status();
    ASSERT_EQ(reference::CheckOrder(graph, schedule->order), absl::OkStatus());
    peaks[id.index()] = reference::PeakBytes(graph, schedule->order, peaks);
    ASSERT_EQ(schedule->peak_bytes, peaks[id.index()]) << Listing(test.program);
    EXPECT_LE(schedule->lower_bound_bytes, schedule->peak_bytes);
    EXPECT_LE(schedule->peak_bytes, schedule->creation_order_peak_bytes);
  }
}

// What the ops of some programs are, each also with the dtype that it takes.
std::set<std::string> OpsOf(const std::vector<Case>& tests) {
  std::set<std::string> seen;
  for (const Case& test : tests) {
    for (const Graph& graph : test.program.graphs) {
      for (const Op& op : graph.ops) {
        seen.emplace(op.primitive.name());
        if (op.operands.empty()) continue;
        seen.insert(absl::StrCat(op.primitive.label(), " ",
                                 graph.type(op.operands.back()).dtype));
      }
    }
  }
  return seen;
}

const std::vector<Case>& Table() {
  static const std::vector<Case> kTable = [] {
    std::vector<Case> table;
    for (const std::string& name : OpCaseNames()) table.push_back(OpCase(name));
    return table;
  }();
  return kTable;
}

TEST(OpTableTest, HasARowForEveryPrimitiveFunctionAndDType) {
  const std::set<std::string> seen = OpsOf(Table());
  // The random programs have the control flow, and users' kernels, streams
  // and replicas their own tests.
  const std::set<std::string_view> elsewhere = {
      "Call",   "If",      "Switch", "Repeat",     "While",
      "Launch", "Receive", "Send",   "Collective", "ReplicaIndex"};
  for (std::string_view name : prim::AllNames()) {
    EXPECT_TRUE(seen.contains(std::string(name)) || elsewhere.contains(name))
        << name;
  }
  for (int i = 0; i < kScalarFunctionCount; ++i) {
    const ScalarFunctionInfo& info = InfoOf(static_cast<ScalarFunction>(i));
    for (DType dtype : kAllDTypes) {
      EXPECT_EQ(seen.contains(absl::StrCat(info.name, " ", dtype)),
                Contains(info.domain, dtype))
          << info.name << " " << NameOf(dtype);
    }
  }
}

TEST(OpTableTest, PlansAreSound) {
  for (const Case& test : Table()) {
    ExpectSoundPlan(test, /*variant=*/2);
    // With its vector products fused.
    if (OpsOf({test}).contains("MatMul")) ExpectSoundPlan(test, /*variant=*/4);
  }
}

TEST(OpTableTest, TheCpuAgreesWithTheReference) {
  for (const Case& test : Table()) ExpectRightOnTheCpu(test);
}

constexpr int kSeedCount = 48;

TEST(RandomProgramTest, SchedulesPlansAndTheCpuAgreeWithTheReference) {
  for (uint64_t seed : Seeds(Affordable(kSeedCount))) {
    const Case test = RandomCase(seed);
    ExpectSoundSchedules(test);
    if (!IsLarge(seed)) ExpectSoundPlan(test, /*variant=*/seed * 37);
    ExpectRightOnTheCpu(test);
    if (HasFailure()) return;
  }
}

TEST(RandomProgramTest, TheyUseEverythingAndComputeSomething) {
  std::vector<Case> tests;
  int outputs = 0;
  int varied = 0;
  for (uint64_t seed = 0; seed < 31; ++seed) {
    for (const Action& action : tests.emplace_back(RandomCase(seed)).actions) {
      for (const Array& result : action.expected) {
        const auto elements = reference::Dense::Of(result).elements;
        ++outputs;
        varied += std::set(elements.begin(), elements.end()).size() > 1;
      }
    }
  }
  EXPECT_GT(varied, outputs / 2);
  const std::set<std::string> seen = OpsOf(tests);
  for (std::string_view name : prim::AllNames()) {
    EXPECT_EQ(seen.contains(std::string(name)),
              name != "Launch" && name != "Receive" && name != "Send" &&
                  name != "Collective" && name != "ReplicaIndex")
        << name;
  }
  for (DType dtype : kAllDTypes) {
    EXPECT_TRUE(seen.contains(absl::StrCat("Reshape ", dtype)))
        << NameOf(dtype);
  }
  EXPECT_TRUE(RandomCase(7).program == tests[7].program);
}

}  // namespace
}  // namespace sluice::conformance
