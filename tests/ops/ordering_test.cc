// Ordering scopes, explicit edges, execution contexts and name scopes.

#include <cstddef>
#include <memory>
#include <optional>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/scheduler/schedule.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using enum SequenceMode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

class OrderingTest : public BuilderFixture {
 protected:
  Strings Scheduled() {
    const Schedule schedule = ScheduleGraph(b.Build().value()).value();
    Strings labels;
    for (OpId op : schedule.order) {
      labels.emplace_back(graph().op(op).primitive.label());
    }
    return labels;
  }

  Strings Edges(GraphId id = kMainGraph) {
    const Graph& graph = b.program().graph(id);
    Strings edges;
    for (const auto& [before, after] : graph.edges) {
      edges.push_back(absl::StrCat(graph.op(before).primitive.label(), ">",
                                   graph.op(after).primitive.label()));
    }
    return edges;
  }

  auto AddThenMul() {
    return [this] { return std::pair{big + 1, small * 1}; };
  }

  Tensor small = Int(1);
  Tensor big = Data({kF32, {2, 2}}, {1, 1, 1, 1});
};

TEST_F(OrderingTest, Ord1DefaultModeKeepsCreationOrder) {
  const InSequence scope;
  big + 1;
  small * 1;
  EXPECT_THAT(Scheduled(), ElementsAre("Add", "Mul"));
}

TEST_F(OrderingTest, Ord2WrapperOpensTheScope) {
  const auto [sum, product] = Sequenced(AddThenMul())();
  EXPECT_EQ(sum.type(), big.type());
  EXPECT_EQ(product.type(), small.type());
  EXPECT_THAT(Scheduled(), ElementsAre("Add", "Mul"));
}

TEST_F(OrderingTest, Ord3UnorderedBlockIsOneStepOfTheSequence) {
  auto f = Sequenced(AddThenMul(), kUnordered);
  const InSequence scope(kOrdered);
  big - 1;
  f();
  small / 1;
  EXPECT_THAT(Scheduled(), ElementsAre("Sub", "Mul", "Add", "Div"));
  EXPECT_THAT(Edges(), UnorderedElementsAre("Sub>Add", "Sub>Mul", "Sub>Div",
                                            "Add>Div", "Mul>Div"));
}

TEST_F(OrderingTest, Ord4ModeMustBeOneOfThree) {
  static_assert(!std::is_constructible_v<InSequence, std::nullptr_t>);
  static_assert(!std::is_constructible_v<InSequence, std::nullopt_t>);
  static_assert(!std::is_constructible_v<InSequence, int>);
  EXPECT_TRUE(InSequence(kPass).status().ok());
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
  const InSequence scope(static_cast<SequenceMode>(3));
  EXPECT_TRUE(Fails(scope.status(), "the mode of an ordering scope"));
  EXPECT_TRUE(Fails((big + 1).status(), "the mode of an ordering scope"));
}

TEST_F(OrderingTest, Ord5UnorderedOpsAllocateLate) {
  const InSequence scope(kUnordered);
  big + 1;
  small * 1;
  EXPECT_THAT(Scheduled(), ElementsAre("Mul", "Add"));
  EXPECT_THAT(Edges(), IsEmpty());
}

TEST_F(OrderingTest, Ord6EdgesDoNotCrossContexts) {
  const InSequence scope;
  big + 1;
  const InContext context(ExecutionContext::kLoadWeights);
  big - 1;
  EXPECT_THAT(Scheduled(), ElementsAre("Sub", "Add"));
  EXPECT_THAT(Edges(), IsEmpty());
}

TEST_F(OrderingTest, Ord7ChainContinuesAcrossPass) {
  const InSequence scope;
  Tensor x = big - 1;
  {
    const InSequence pass(kPass);
    x = x * 1;
  }
  x = x + 1;
  x = x / 1;
  EXPECT_THAT(Scheduled(), ElementsAre("Sub", "Mul", "Add", "Div"));
  EXPECT_THAT(Edges(), UnorderedElementsAre("Sub>Add", "Add>Div"));
}

TEST_F(OrderingTest, Ord8EdgeOutranksAllocatingLate) {
  const InSequence scope;
  big - 1;
  Sequenced([&] { big * 1; }, kPass)();
  small + 1;
  EXPECT_THAT(Edges(), ElementsAre("Sub>Add"));
  Strings order = Scheduled();
  std::erase(order, "Mul");
  EXPECT_THAT(order, ElementsAre("Sub", "Add"));
}

TEST_F(OrderingTest, Ord9AdjacentBlocksFormOneGroupAndScopesAreUnrelated) {
  {
    const InSequence scope;
    Abs(big);
    Sequenced(Sin, kUnordered)(big);
    Sequenced(Cos, kUnordered)(big);
    Tan(big);
  }
  Sequenced(Exp)(big);
  Sequenced(Log)(big);
  EXPECT_THAT(Edges(), UnorderedElementsAre("Abs>Sin", "Abs>Cos", "Abs>Tan",
                                            "Sin>Tan", "Cos>Tan"));
}

TEST_F(OrderingTest, Ord10SequenceCostsMemory) {
  auto peak = [&] {
    b = Builder();
    const Tensor v = Counting({kF32, {1024}});
    const Tensor p = v + 1;
    const Tensor q = v * 2;
    Sum(p);
    Sum(q);
    return ScheduleGraph(b.Build().value()).value().peak_bytes;
  };
  EXPECT_EQ(peak(), 4100);
  EXPECT_THAT(Scheduled(), ElementsAre("Add", "Sum", "Mul", "Sum"));
  EXPECT_EQ(Sequenced(peak)(), 8196);
}

TEST_F(OrderingTest, OrderedOpInsideUnorderedBlockIsABarrier) {
  const InSequence scope(kUnordered);
  Sin(big);
  Sequenced(Abs)(big);
  Cos(big);
  EXPECT_THAT(Edges(), UnorderedElementsAre("Sin>Abs", "Abs>Cos"));
}

TEST_F(OrderingTest, SubgraphInheritsTheModeButHasItsOwnChain) {
  const InSequence scope;
  Abs(big);
  const Subgraph body = b.Subgraph(
      "body", [](const Tensor& x) { return std::vector{Sin(x), Cos(x)}; }, big);
  Call(body, {big});
  EXPECT_THAT(Edges(body.id()), ElementsAre("Sin>Cos"));
  EXPECT_THAT(Edges(), ElementsAre("Abs>Call"));
}

TEST_F(OrderingTest, WrapperForwardsArgumentsAndResult) {
  int target = 0;
  auto store = Sequenced([](int& into, std::unique_ptr<int> value) -> int& {
    return into = *value;
  });
  EXPECT_EQ(&store(target, std::make_unique<int>(7)), &target);
  EXPECT_EQ(target, 7);
}

TEST_F(OrderingTest, ScopesBelongToTheirThread) {
  const InSequence scope;
  Abs(big);
  std::thread([&] { Sin(big); }).join();
  Cos(big);
  EXPECT_THAT(Edges(), ElementsAre("Abs>Cos"));
}

TEST_F(OrderingTest, EdgesAreLinearInTheOps) {
  constexpr int kBlocks = 10;
  constexpr int kWidth = 500;
  const InSequence scope;
  for (int block = 0; block < kBlocks; ++block) {
    Abs(big);
    const InSequence inner(kUnordered);
    for (int i = 0; i < kWidth; ++i) Sin(big);
  }
  EXPECT_EQ(graph().edges.size(), (2 * kBlocks - 1) * kWidth + kBlocks - 1);
}

TEST_F(OrderingTest, UpdateKeepsItsPlaceAmongReadersInEveryMode) {
  const InSequence scope(kUnordered);
  const Tensor before = Sum(big);
  big += 1;
  const Tensor after = Sum(big);
  EXPECT_THAT(Scalars({before, after}), ElementsAre(4, 8));
}

TEST_F(OrderingTest, ExplicitEdgeBindsTheScheduleAndIsAddedOnce) {
  const auto [sum, product] = AddThenMul()();
  b.AddEdge(sum.producer(), product.producer());
  b.AddEdge(sum.producer(), product.producer());
  EXPECT_THAT(Edges(), ElementsAre("Add>Mul"));
  EXPECT_THAT(Scheduled(), ElementsAre("Add", "Mul"));
}

TEST_F(OrderingTest, BadEdgesAreRefused) {
  auto op = [&] { return Neg(Int(1)).producer(); };
  EXPECT_TRUE(Fails(ErrorOf([&] {
                      const Operation only = op();
                      b.AddEdge(only, only);
                    }),
                    "Neg#0 cannot precede itself"));
  EXPECT_TRUE(Fails(ErrorOf([&] {
                      const InSequence scope;
                      const Operation first = op();
                      b.AddEdge(op(), first);
                    }),
                    "an edge already puts Neg#0 before Neg#1"));
  EXPECT_TRUE(Fails(ErrorOf([&] {
                      const Operation first = op();
                      const InContext context(ExecutionContext::kStoreWeights);
                      b.AddEdge(first, op());
                    }),
                    "cannot cross execution contexts"));
  EXPECT_TRUE(Fails(ErrorOf([&] {
                      const Operation outer = op();
                      b.Subgraph("g", [&] {
                        b.AddEdge(outer, b.Zeros({kI32, {}}).producer());
                      });
                    }),
                    "cannot cross graphs"));
  EXPECT_TRUE(Fails(ErrorOf([&] { b.AddEdge(Int(1).producer(), op()); }),
                    "variables and constants are not ops"));
}

TEST_F(OrderingTest, LongerCycleIsNamedOnScheduling) {
  const Tensor first = Abs(big);
  b.AddEdge(Cos(Sin(first)).producer(), first.producer());
  EXPECT_TRUE(Fails(ScheduleGraph(b.Build().value()).status(),
                    "Abs#0 -> Sin#1 -> Cos#2 -> Abs#0", kWrongState));
}

TEST_F(OrderingTest, ContextsAndNamesStopAtASubgraph) {
  const InContext context(ExecutionContext::kLoadWeights);
  const NameScope outer("encoder");
  const Subgraph body = b.Subgraph(
      "body",
      [](const Tensor& x) {
        const NameScope own("own");
        return Sin(x);
      },
      big);
  const NameScope inner("layer");
  Call(body, {big});
  const Program program = b.Build().value();
  EXPECT_EQ(program.main().OpName(OpId(0)), "encoder/layer/Call#0");
  EXPECT_EQ(program.main().ops[0].context, ExecutionContext::kLoadWeights);
  EXPECT_EQ(program.graph(body.id()).OpName(OpId(0)), "own/Sin#0");
  EXPECT_EQ(program.graph(body.id()).ops[0].context, ExecutionContext::kNormal);
}

TEST_F(OrderingTest, ContextRulesAreCheckedAtTheCall) {
  EXPECT_TRUE(Fails(ErrorOf([&] {
                      const InContext context(ExecutionContext::kLoadWeights);
                      Neg(b.Input("x", {kF32, {}}));
                    }),
                    "Neg(f32[]): inputs exist only during a run"));
  EXPECT_TRUE(Fails(ErrorOf([&] {
                      const InContext context(ExecutionContext::kStoreWeights);
                      b.Output("y", Neg(Int(1)));
                    }),
                    "makes this tensor after the run"));
  EXPECT_TRUE(Fails(ErrorOf([&] {
                      const Tensor v = Int(1);
                      b.Output("y", v);
                      const InContext context(ExecutionContext::kLoadWeights);
                      v += 1;
                    }),
                    "would overwrite an output"));
}

}  // namespace
}  // namespace sluice
