// The checkers are only worth having if they can fail.

#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/tests/conformance/case.h"
#include "sluice/tests/conformance/dice.h"
#include "sluice/tests/reference/plan_checker.h"
#include "sluice/tests/reference/plan_rules.h"
#include "sluice/tests/reference/schedule_checker.h"

namespace sluice::conformance {
namespace {

using lowering::FusedStep;
using lowering::ScanStep;
using ::testing::HasSubstr;

// Two scans into the arena, ordered by an edge, and their difference.
class PlantedFaultTest : public ::testing::Test {
 protected:
  PlantedFaultTest() {
    const TensorType type = {kI32, {16}};
    Builder b;
    const Tensor x = b.Input("x", type);
    const Operation sums = b.Apply(prim::Scan{Combiner::kSum}, {x});
    const Operation maxima = b.Apply(prim::Scan{Combiner::kMax}, {x});
    b.AddEdge(sums, maxima);
    b.Output("y", sums.output(0) - maxima.output(0));
    test_ = WithExpectations({"planted",
                              b.Build().value(),
                              {{.given = {Dice(1).Integers(type, 1, 99)}}}});
    reference::CheckerTarget target(0);
    plan_ = lowering::Lower(test_.program, target).value();
  }

  lowering::Step& step(int index) { return plan_.run.steps.at(index); }
  ScanStep& scan(int index) { return std::get<ScanStep>(step(index).work); }
  FusedStep& difference() { return std::get<FusedStep>(step(2).work); }

  std::string Verdict() {
    reference::PlanChecker checker(plan_);
    absl::Status status = Check(test_, checker);
    status.Update(reference::CheckOrderingEdges(test_.program, plan_));
    return status.ToString();
  }

  Case test_;
  lowering::Plan plan_;
};

TEST_F(PlantedFaultTest, NoFault) { EXPECT_EQ(Verdict(), "OK"); }

TEST_F(PlantedFaultTest, AMissingHazardEdge) {
  step(2).after = {0};
  EXPECT_THAT(Verdict(), HasSubstr("races with step 1"));
}

TEST_F(PlantedFaultTest, AMissingOrderingEdge) {
  step(1).after = {};
  step(2).after = {0, 1};
  EXPECT_THAT(Verdict(), HasSubstr("does not wait for step 0"));
}

TEST_F(PlantedFaultTest, AnAccessPastTheEnd) {
  difference().stores[0].address.offset += 4;
  EXPECT_THAT(Verdict(), HasSubstr("outside its buffer"));
}

TEST_F(PlantedFaultTest, AReadOfUnwrittenBytes) {
  --scan(0).length;
  EXPECT_THAT(Verdict(), HasSubstr("undefined bytes"));
}

TEST_F(PlantedFaultTest, TwoLiveTensorsAtOneAddress) {
  scan(1).output = difference().loads[0].address =
      difference().loads[1].address = scan(0).output;
  EXPECT_THAT(Verdict(), HasSubstr("wrong results"));
}

TEST_F(PlantedFaultTest, AWorkspaceOverALiveTensor) {
  step(1).workspace = scan(0).output;
  step(1).workspace_bytes = 8;
  EXPECT_THAT(Verdict(), HasSubstr("undefined bytes"));
}

TEST_F(PlantedFaultTest, AnUnusedInstruction) {
  difference().code.push_back({.bits = 1});
  EXPECT_THAT(Verdict(), HasSubstr("broken rule"));
}

TEST_F(PlantedFaultTest, AnOrderThatBreaksAnEdge) {
  const Graph& graph = test_.program.main();
  const std::vector<OpId> order = {OpId(0), OpId(1), OpId(2)};
  EXPECT_EQ(reference::CheckOrder(graph, order), absl::OkStatus());
  EXPECT_EQ(reference::PeakBytes(graph, order, {}), 3 * 64);
  EXPECT_THAT(
      reference::CheckOrder(graph, {OpId(1), OpId(0), OpId(2)}).message(),
      HasSubstr("Scan#0 must precede Scan#1"));
}

}  // namespace
}  // namespace sluice::conformance
