#include "sluice/scheduler/schedule.h"

#include <cstdint>
#include <iterator>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/id.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/program.h"
#include "sluice/ir/tensor_type.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum ExecutionContext;

// Reads anything and makes `bytes` bytes.
struct Make {
  static constexpr std::string_view kName = "Make";
  int64_t bytes = 0;

  static void Fields(auto& self, auto field) { field("bytes", self.bytes); }
  absl::StatusOr<TensorType> Infer(TypeSpan /*operands*/) const {
    return TensorType{kU8, {bytes}};
  }
};

ValueId NewValue(Graph& graph, TensorType type) {
  graph.values.push_back(std::move(type));
  return ValueId(std::ssize(graph.values) - 1);
}

ValueId Input(Graph& graph, TensorType type) {
  graph.inputs.push_back({"x", NewValue(graph, std::move(type))});
  return graph.inputs.back().value;
}

ValueId Add(Graph& graph, int64_t bytes, std::vector<ValueId> operands = {},
            ExecutionContext context = kNormal) {
  graph.ops.push_back({.primitive = Make{bytes},
                       .operands = std::move(operands),
                       .results = {NewValue(graph, {kU8, {bytes}})},
                       .context = context});
  return graph.ops.back().results[0];
}

ValueId Update(Graph& graph, ValueId value) {
  const ValueId next = Add(graph, graph.type(value).byte_size(), {value});
  graph.ops.back().updates = {0};
  return next;
}

std::vector<int32_t> Numbers(const Schedule& schedule) {
  std::vector<int32_t> numbers;
  numbers.reserve(schedule.order.size());
  for (OpId id : schedule.order) numbers.push_back(id.index());
  return numbers;
}

// Peaks at bytes + 1 if ordered well, and at 2 * bytes + 1 as created.
void AddTwoReductions(Graph& graph, int64_t bytes) {
  const ValueId p = Add(graph, bytes);
  const ValueId q = Add(graph, bytes);
  Add(graph, 1, {p});
  Add(graph, 1, {q});
}

TEST(ScheduleGraph, ReordersUnlessEdgesForbidIt) {
  Program program;
  AddTwoReductions(program.graphs[0], 100);
  const Schedule free = ScheduleGraph(program).value();
  EXPECT_THAT(Numbers(free), ElementsAre(0, 2, 1, 3));
  EXPECT_EQ(free.peak_bytes, 101);
  EXPECT_EQ(free.creation_order_peak_bytes, 201);
  EXPECT_TRUE(free.optimal);
  program.graphs[0].edges = {{OpId(1), OpId(2)}, {OpId(0), OpId(3)}};
  EXPECT_EQ(ScheduleGraph(program).value().lower_bound_bytes, 201);
}

TEST(ScheduleGraph, InputsWeighNothingAndVersionsShareTheirBytes) {
  Program program;
  Graph& graph = program.graphs[0];
  const ValueId a = Add(graph, 100, {Input(graph, {kU8, {1000}})});
  graph.outputs = {{"read", Add(graph, 7, {a})}};
  graph.outputs.push_back({"new", Update(graph, a)});
  const Schedule schedule = ScheduleGraph(program).value();
  EXPECT_THAT(Numbers(schedule), ElementsAre(0, 1, 2));
  EXPECT_EQ(schedule.peak_bytes, 107);
  graph.outputs.push_back({"old", a});
  EXPECT_EQ(ScheduleGraph(program).value().peak_bytes, 207);
}

TEST(ScheduleGraph, ContextsRunInTurnAndLoadedResultsStayResident) {
  Program program;
  Graph& graph = program.graphs[0];
  Add(graph, 1, {}, kStoreWeights);
  const ValueId loaded = Add(graph, 10, {}, kLoadWeights);
  Add(graph, 100, {Add(graph, 2, {loaded})});
  Add(graph, 50, {}, kLoadWeights);
  const Schedule schedule = ScheduleGraph(program).value();
  EXPECT_THAT(Numbers(schedule), ElementsAre(4, 1, 2, 3, 0));
  EXPECT_EQ(schedule.peak_bytes, 112);
}

TEST(ScheduleGraph, TheBranchesOfAnIfShareTheirBytes) {
  Program program{.graphs = std::vector<Graph>(4)};
  AddTwoReductions(program.graphs[1], 100);
  program.graphs[2].ops.push_back({.primitive = prim::Call{GraphId(1)}});
  Add(program.graphs[3], 150);
  Graph& graph = program.graphs[0];
  graph.ops.push_back({.primitive = prim::If{GraphId(2), GraphId(3)},
                       .operands = {Input(graph, {kBool, {}})}});
  const Schedule schedule = ScheduleGraph(program).value();
  EXPECT_EQ(schedule.peak_bytes, 150);
  EXPECT_EQ(schedule.creation_order_peak_bytes, 201);
  EXPECT_TRUE(schedule.optimal);
  EXPECT_EQ(ScheduleGraph(program, GraphId(2)).value().peak_bytes, 101);
}

TEST(ScheduleGraph, RefusesCyclesUnknownGraphsAndFaultyPrograms) {
  Program program;
  Graph& graph = program.graphs[0];
  Add(graph, 1, {Add(graph, 1, {Add(graph, 1)})});
  EXPECT_TRUE(absl::IsOutOfRange(ScheduleGraph(program, GraphId(1)).status()));
  graph.edges = {{OpId(2), OpId(0)}};
  const absl::Status cycle = ScheduleGraph(program).status();
  EXPECT_TRUE(absl::IsFailedPrecondition(cycle));
  EXPECT_THAT(cycle.message(), HasSubstr("Make#0 -> Make#1 -> Make#2 -> Make"));
  graph.edges = {{OpId(2), OpId(9)}};
  EXPECT_TRUE(absl::IsInvalidArgument(ScheduleGraph(program).status()));

  graph = {};
  Add(graph, 1, {Add(graph, 1)}, kLoadWeights);
  EXPECT_THAT(ScheduleGraph(program).status().message(),
              HasSubstr("Make#0 must precede Make#1"));
}

}  // namespace
}  // namespace sluice
