// The queries of a call site.

#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using enum Branch;
using ::testing::ElementsAre;

testing::AssertionResult IsOutOfRange(const auto& answer) {
  return Fails(answer.status(), "out of range", kOutOfRange);
}

class CallSiteTest : public BuilderFixture {
 protected:
  static std::vector<Tensor> Foo(const Tensor& x, const Tensor& y) {
    return {x + y, x - y};
  }
  static std::vector<Tensor> Bar(const Tensor& y, const Tensor& x) {
    return {x * y, x / y};
  }

  const Tensor cond = Bool(true);
  const Tensor x = Int(1);
  const Tensor y = Int(1);
  const Tensor unrelated = Int(1);
  const Subgraph foo = b.Subgraph("foo", Foo, x, y);
  const Subgraph bar = b.Subgraph("bar", Bar, y, x);
  const CallSite site = If(cond, {foo, {x, y}}, {bar, {y, x}});
};

TEST_F(CallSiteTest, If11ListsItsCallees) {
  EXPECT_THAT(site.callees(), ElementsAre(foo, bar));
  EXPECT_FALSE(foo == bar);
}

TEST_F(CallSiteTest, If12MapsGraphInputsToSlots) {
  EXPECT_EQ(site.SlotOfInput(0).value(), 1);
  EXPECT_EQ(site.SlotOfInput(1, kThen).value(), 2);
  EXPECT_EQ(site.SlotOfInput(0, kElse).value(), 3);
  EXPECT_EQ(site.SlotOfInput(1, kElse).value(), 4);
  for (Branch branch : {kThen, kElse}) {
    for (int bad : {2, -1}) {
      EXPECT_TRUE(IsOutOfRange(site.SlotOfInput(bad, branch)));
    }
  }
}

TEST_F(CallSiteTest, If13MapsSlotsToGraphInputs) {
  for (auto [slot, input] : {std::pair{1, 0}, {2, 1}, {3, 0}, {4, 1}}) {
    EXPECT_EQ(site.InputOfSlot(slot).value(), input);
  }
  for (int bad : {5, -1}) EXPECT_TRUE(IsOutOfRange(site.InputOfSlot(bad)));
  EXPECT_TRUE(Fails(site.InputOfSlot(0).status(), "condition", kOutOfRange));
}

TEST_F(CallSiteTest, If14TellsTheBranchOfASlot) {
  for (int slot : {1, 2}) EXPECT_EQ(site.BranchOfSlot(slot).value(), kThen);
  for (int slot : {3, 4}) EXPECT_EQ(site.BranchOfSlot(slot).value(), kElse);
  for (int bad : {5, -1}) EXPECT_TRUE(IsOutOfRange(site.BranchOfSlot(bad)));
  EXPECT_TRUE(Fails(site.BranchOfSlot(0).status(), "condition", kOutOfRange));
}

TEST_F(CallSiteTest, If15MapsGraphOutputsToOutputs) {
  for (Branch branch : {kThen, kElse}) {
    for (int i : {0, 1}) {
      EXPECT_EQ(site.OutputOfGraphOutput(i, branch).value(), i);
    }
    for (int bad : {3, 2, -1}) {
      EXPECT_TRUE(IsOutOfRange(site.OutputOfGraphOutput(bad, branch)));
    }
  }
}

TEST_F(CallSiteTest, If16MapsOutputsToGraphOutputs) {
  for (Branch branch : {kThen, kElse}) {
    for (int i : {0, 1}) {
      EXPECT_EQ(site.GraphOutputOfOutput(i, branch).value(), i);
    }
    for (int bad : {3, 2, -1}) {
      EXPECT_TRUE(IsOutOfRange(site.GraphOutputOfOutput(bad, branch)));
    }
  }
}

TEST_F(CallSiteTest, If17MapsGraphTensorsToTheCallers) {
  for (int i : {0, 1}) {
    EXPECT_EQ(site.CallerTensor(foo.input(i)), site.input(1 + i));
    EXPECT_EQ(site.CallerTensor(bar.input(i)), site.input(3 + i));
    EXPECT_EQ(site.CallerTensor(foo.output(i)), site.output(i));
    EXPECT_EQ(site.CallerTensor(bar.output(i)), site.output(i));
  }
  EXPECT_TRUE(
      Fails(site.CallerTensor(unrelated).status(), "is no input or output"));

  const Subgraph same = b.Subgraph("same", [](Tensor x) { return x; }, x);
  EXPECT_EQ(If(cond, {same, {x}}, {same, {y}}).CallerTensor(same.output(0)), x);
}

TEST_F(CallSiteTest, If18MapsCallerTensorsToTheLowestGraphInput) {
  const Tensor c = Int(1);
  const CallSite other = If(cond, {foo, {x, y}}, {bar, {c, x}});
  EXPECT_EQ(other.GraphInput(other.input(1)), foo.input(0));
  EXPECT_EQ(other.GraphInput(other.input(2)), foo.input(1));
  EXPECT_EQ(other.GraphInput(other.input(3)), bar.input(0));
  EXPECT_EQ(other.GraphInput(other.input(4)), foo.input(0));
  EXPECT_TRUE(Fails(other.GraphInput(unrelated).status(), "is no input"));
  EXPECT_TRUE(Fails(other.GraphInput(cond).status(), "condition", kOutOfRange));

  const Subgraph flip = b.Subgraph("flip", Not, cond);
  EXPECT_EQ(If(cond, {flip, {cond}}, {flip, {true}}).GraphInput(cond),
            flip.input(0));
}

TEST_F(CallSiteTest, If19GivesTheInputAtASlot) {
  const std::vector<Tensor> expected = {cond, x, y, y, x};
  for (int i = 0; i < 5; ++i) EXPECT_EQ(site.input(i), expected[i]);
  for (int bad : {5, -1}) EXPECT_TRUE(IsOutOfRange(site.input(bad)));
}

TEST_F(CallSiteTest, If20GivesTheOutputAtAnIndex) {
  for (int i : {0, 1}) {
    EXPECT_EQ(site.output(i).value(), graph().op(site.id()).results[i]);
  }
  for (int bad : {2, -1}) EXPECT_TRUE(IsOutOfRange(site.output(bad)));
}

TEST_F(CallSiteTest, If21ListsAllInputs) {
  EXPECT_THAT(site.inputs(), ElementsAre(cond, x, y, y, x));
  EXPECT_NE(x, y);
}

TEST_F(CallSiteTest, If22ListsAllOutputs) {
  EXPECT_THAT(site.outputs(), ElementsAre(site.output(0), site.output(1)));
}

TEST_F(CallSiteTest, If23RunsEitherBranchOfTheFixture) {
  const Tensor six = Int(6);
  const Tensor three = Int(3);
  auto run = [&](bool taken) {
    return Scalars(
        If(Bool(taken), {foo, {six, three}}, {bar, {three, six}}).outputs());
  };
  EXPECT_THAT(run(true), ElementsAre(9, 3));
  EXPECT_THAT(run(false), ElementsAre(18, 2));
}

TEST_F(CallSiteTest, IndexQueriesOfCallAndRepeatAreTheIdentity) {
  for (const CallSite& each : {Call(foo, {x, y}), Repeat(2, {foo, {x, y}})}) {
    for (int i : {0, 1}) {
      EXPECT_EQ(each.SlotOfInput(i).value(), i);
      EXPECT_EQ(each.InputOfSlot(i).value(), i);
      EXPECT_EQ(each.OutputOfGraphOutput(i).value(), i);
      EXPECT_EQ(each.GraphOutputOfOutput(i).value(), i);
    }
    EXPECT_TRUE(IsOutOfRange(each.InputOfSlot(2)));
    EXPECT_TRUE(IsOutOfRange(each.SlotOfInput(0, kElse)));
  }
}

TEST_F(CallSiteTest, WhileHidesTheNextCondition) {
  const Subgraph body = b.Subgraph(
      "body", [](const Tensor& x) { return std::vector{x < 3, x + 1}; }, x);
  const CallSite loop = While(cond, {body, {x}});
  EXPECT_EQ(loop.CallerTensor(body.input(0)), x);
  EXPECT_EQ(loop.CallerTensor(body.output(1)), loop.output(0));
  EXPECT_TRUE(IsOutOfRange(loop.CallerTensor(body.output(0))));
}

TEST_F(CallSiteTest, FailedQueryHarmsTheBuilderOnlyOnceItIsUsed) {
  const Tensor missing = site.output(2);
  EXPECT_TRUE(b.status().ok());
  b.Output("y", missing + 1);
  EXPECT_TRUE(Fails(b.status(), "output 2 is out of range", kOutOfRange));
}

TEST_F(CallSiteTest, QueriesOutliveTheBuild) {
  ASSERT_TRUE(std::move(b).Build().ok());
  b = Builder();
  EXPECT_EQ(site.SlotOfInput(1, kElse).value(), 4);
  EXPECT_EQ(site.CallerTensor(bar.input(0)), y);
}

}  // namespace
}  // namespace sluice
