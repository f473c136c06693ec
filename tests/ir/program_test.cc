// The verifier, the analyses and the listing, on programs written as tables.

#include "sluice/ir/program.h"

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum ExecutionContext;

std::vector<ValueId> Values(std::initializer_list<int> indices) {
  return {indices.begin(), indices.end()};
}

Program Sample() {
  const TensorType pair = {kF32, {2}};
  const prim::Elementwise add = {ScalarFunction::kAdd};
  Graph main = {
      .name = "main",
      .values = std::vector(7, pair),
      .inputs = {{"x", ValueId(0)}},
      .variables = {{"total", ValueId(1), *Array::Zeros(pair)}},
      .constants = {{"", ValueId(2), *Array::FromValues<float>({2}, {1, 2})}},
      .ops = {{prim::Elementwise{ScalarFunction::kNeg}, Values({1}),
               Values({3})},
              {add, Values({1, 0}), Values({4}), {0}},
              {prim::Transpose{{0}}, Values({2}), Values({5})},
              {prim::Call{GraphId(1)}, Values({4}), Values({6}), {0}}},
      .edges = {{OpId(2), OpId(0)}},
      .outputs = {{"y", ValueId(3)}}};
  main.ops[3].scope = "layer";
  Graph twice = {.name = "twice",
                 .values = {pair, pair},
                 .inputs = {{"t", ValueId(0), true}},
                 .ops = {{add, Values({0, 0}), Values({1}), {0}}}};
  return {{std::move(main), std::move(twice)}};
}

// Each subgraph calls the one before it `calls` times.
Program Tower(int depth, int calls) {
  Program program = {std::vector<Graph>(depth + 1)};
  for (int i = 1; i <= depth; ++i) {
    program.graphs[(i + 1) % (depth + 1)].ops.assign(
        calls, Op{prim::Call{GraphId(i)}});
  }
  return program;
}

TEST(ListingTest, ShowsEveryPartOfAProgram) {
  ASSERT_EQ(Verify(Sample()), absl::OkStatus());
  EXPECT_EQ(Listing(Sample()), R"(graph 0 "main" {
  %0: f32[2] = input "x"
  %1: f32[2] = variable "total"
  %2: f32[2] {1, 2} = constant
  %3: f32[2] = Neg#0(%1) after #2
  %4: f32[2] = Add#1(&%1, %0)
  %5: f32[2] = Transpose#2(%2, permutation=[0])
  %6: f32[2] = layer/Call#3(&%4, callee=1)
  output "y" = %3
}
graph 1 "twice" {
  %0: f32[2] = input "t" by ref
  %1: f32[2] = Add#0(&%0, %0)
}
)");
}

TEST(ListingTest, EscapesControlCharactersInNames) {
  Program program = Sample();
  program.graphs[0].inputs[0].name = program.graphs[0].ops[0].scope =
      program.graphs[1].name = "\x1b[2J";
  EXPECT_EQ(Listing(program).find('\x1b'), std::string::npos);
}

TEST(VerifierTest, NamesEachKindOfFault) {
  using G = std::vector<Graph>&;
  const std::pair<const char*, void (*)(G)> faults[] = {
      {"no main graph", [](G g) { g.clear(); }},
      {"negative extent", [](G g) { g[0].values[0].shape = {-2}; }},
      {"%7 is never defined", [](G g) { g[0].values.emplace_back(); }},
      {"%9 does not exist", [](G g) { g[0].inputs[0].value = ValueId(9); }},
      {"%0 is defined twice", [](G g) { g[0].ops[0].results = Values({0}); }},
      {"it needs a name", [](G g) { g[0].outputs[0].name = ""; }},
      {"the name is taken", [](G g) { g[0].variables[0].name = "x"; }},
      {"can be by-ref", [](G g) { g[0].inputs[0].by_ref = true; }},
      {"only the main graph has variables",
       [](G g) {
         g[1].inputs.clear();
         g[1].variables = {{"v", ValueId(0), g[0].variables[0].array}};
       }},
      {"but holds i32[]",
       [](G g) { g[0].constants[0].array = Array::Scalar(1); }},
      {"%5 is not defined before",
       [](G g) { g[0].ops[0].operands = Values({5}); }},
      {"%-1 is not defined", [](G g) { g[0].outputs[0].value = {}; }},
      {"reads %1 after its update",
       [](G g) { g[0].ops[2].operands = Values({1}); }},
      {"it updates a constant",
       [](G g) { g[0].ops[1].operands = Values({2, 0}); }},
      {"needs 2 operands", [](G g) { g[0].ops[1].operands.pop_back(); }},
      {"but is declared i8[2]", [](G g) { g[0].values[5].dtype = kI8; }},
      {"it updates slots [0], not [1]", [](G g) { g[0].ops[1].updates = {1}; }},
      {"it updates slots [0], not []", [](G g) { g[0].ops[3].updates = {}; }},
      {"it has 1 results, not 0", [](G g) { g[0].ops[2].results = {}; }},
      {"graph 2 does not exist",
       [](G g) { g[0].ops[3].primitive = prim::Call{GraphId(2)}; }},
      {"may not call itself",
       [](G g) { g[1].ops.push_back({prim::Call{GraphId(1)}}); }},
      {"graph \"twice\", ", [](G g) { g[1].values.pop_back(); }},
      {"op #4 does not exist", [](G g) { g[0].edges[0].after = OpId(4); }},
      {"cannot precede itself", [](G g) { g[0].edges[0].after = OpId(2); }},
      {"cannot cross execution contexts",
       [](G g) { g[0].ops[2].context = kLoadWeights; }},
      {"context is unknown",
       [](G g) { g[0].ops[3].context = ExecutionContext{3}; }},
      {"only the main graph has a load-weights",
       [](G g) { g[1].ops[0].context = kLoadWeights; }},
      {"inputs exist only during a run",
       [](G g) { g[0].ops[1].context = kStoreWeights; }},
      {"makes it after the run",
       [](G g) { g[0].ops[0].context = kStoreWeights; }},
      {"overwrites it before the run",
       [](G g) {
         g[0].ops[3].context = kLoadWeights;
         g[0].outputs[0].value = ValueId(4);
       }},
  };
  for (const auto& [words, damage] : faults) {
    Program program = Sample();
    damage(program.graphs);
    const absl::Status status = Verify(program);
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << words;
    EXPECT_THAT(status.message(), HasSubstr(words));
  }
}

TEST(VerifierTest, ReportsSeveralFaultsButNotWithoutEnd) {
  Program program = Sample();
  program.graphs[0].inputs[0].name = "";
  program.graphs[0].edges.resize(101, {OpId(1), OpId(1)});
  EXPECT_THAT(Verify(program).message(),
              AllOf(HasSubstr("needs a name\n"), HasSubstr("precede itself\n"),
                    HasSubstr("and 81 more faults")));
}

TEST(VerifierTest, LimitsNestingAndInlinedSize) {
  EXPECT_EQ(Verify(Tower(kMaxNestingDepth, 1)), absl::OkStatus());
  EXPECT_THAT(Verify(Tower(kMaxNestingDepth + 1, 1)).message(),
              HasSubstr("nested deeper than the limit of 64"));
  EXPECT_EQ(Verify(Tower(22, 2)), absl::OkStatus());
  EXPECT_THAT(Verify(Tower(64, 2)).message(), HasSubstr("ops after inlining"));

  Program heavy = Tower(20, 2);
  Graph& leaf = heavy.graphs[1];
  for (int i = 0; i < 1000; ++i) {
    leaf.constants.push_back(
        {"", ValueId(std::ssize(leaf.values)), Array::Scalar(i)});
    leaf.values.push_back({kI32, {}});
  }
  EXPECT_THAT(Verify(heavy).message(), HasSubstr("values, operands and edges"));
}

TEST(AnalysisTest, FollowsTheVersionsOfATensor) {
  const Graph graph = Sample().main();
  EXPECT_EQ(FirstVersions(graph), Values({0, 1, 2, 3, 1, 5, 1}));
  EXPECT_EQ(LastVersions(graph), Values({0, 6, 2, 3, 6, 5, 6}));
  EXPECT_THAT(Producers(graph), ElementsAre(OpId(), OpId(), OpId(), OpId(0),
                                            OpId(1), OpId(2), OpId(3)));
}

TEST(AnalysisTest, AnUpdateWaitsForTheReadersOfTheOldValue) {
  EXPECT_THAT(*TopologicalOrder(Sample().main()),
              ElementsAre(OpId(2), OpId(0), OpId(1), OpId(3)));
}

TEST(AnalysisTest, ACycleIsReportedByItsOps) {
  Graph graph = Sample().main();
  graph.edges = {{OpId(3), OpId(0)}};
  const absl::Status status = TopologicalOrder(graph).status();
  EXPECT_TRUE(absl::IsFailedPrecondition(status));
  EXPECT_THAT(status.message(),
              HasSubstr("Neg#0 -> Add#1 -> layer/Call#3 -> Neg#0"));
}

TEST(AnalysisTest, AContextCannotWaitForALaterOne) {
  Graph graph = Sample().main();
  graph.ops[3].context = kLoadWeights;
  EXPECT_THAT(TopologicalOrder(graph).status().message(),
              HasSubstr("normal context runs after the load-weights"));
}

}  // namespace
}  // namespace sluice
