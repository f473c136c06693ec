#include "sluice/scheduler/schedule.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/id.h"
#include "sluice/ir/program.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/problem.h"

namespace sluice {
namespace {

using scheduler::Buffer;
using scheduler::Problem;

// A node between each two contexts orders them with a linear number of edges.
// It is a barrier, so it adds the same to every order's keys.
void AddContextFences(const Graph& graph, Problem& problem) {
  for (const ExecutionContext context :
       {ExecutionContext::kNormal, ExecutionContext::kStoreWeights}) {
    const auto is_earlier = [&](const Op& op) { return op.context < context; };
    if (std::ranges::none_of(graph.ops, is_earlier) ||
        std::ranges::find(graph.ops, context, &Op::context) ==
            graph.ops.end()) {
      continue;
    }
    const int32_t fence = problem.num_nodes++;
    problem.output_bytes.push_back(0);
    for (int32_t i = 0; i < std::ssize(graph.ops); ++i) {
      problem.edges.push_back(is_earlier(graph.ops[i])
                                  ? scheduler::Edge{i, fence}
                                  : scheduler::Edge{fence, i});
    }
  }
}

// One buffer per value, of which only first versions are touched.
void AddTensors(const Graph& graph, Problem& problem) {
  const std::vector<ValueId> first = FirstVersions(graph);
  const std::vector<OpId> producers = Producers(graph);
  std::vector<Buffer>& buffers = problem.buffers;
  buffers.resize(graph.values.size());
  const auto storage = [&](ValueId value) -> Buffer& {
    return buffers[first[value.index()].index()];
  };
  for (const Graph::Data& constant : graph.constants) {
    storage(constant.value).bytes = graph.type(constant.value).byte_size();
  }
  std::vector<OpId> updaters(graph.values.size());
  for (int32_t i = 0; i < std::ssize(graph.ops); ++i) {
    const Op& op = graph.ops[i];
    for (int32_t slot : op.updates)
      updaters[op.operands[slot].index()] = OpId(i);
    for (ValueId operand : op.operands) {
      storage(operand).nodes.push_back(i);
      const OpId producer = producers[operand.index()];
      if (producer.valid() && op.context != ExecutionContext::kLoadWeights &&
          graph.op(producer).context == ExecutionContext::kLoadWeights) {
        storage(operand).live_to_end = true;
      }
    }
    for (ValueId result : op.results) {
      if (first[result.index()] != result) continue;
      storage(result) = {graph.type(result).byte_size(), {i}};
      problem.output_bytes[i] += storage(result).bytes;
    }
  }
  std::vector<bool> kept(graph.values.size());
  for (const Graph::Output& output : graph.outputs) {
    const int32_t value = output.value.index();
    if (kept[value]) continue;
    kept[value] = true;
    if (!updaters[value].valid()) {
      storage(output.value).live_to_end = true;
    } else {  // It is copied before it is overwritten.
      buffers.push_back({.bytes = graph.type(output.value).byte_size(),
                         .nodes = {updaters[value].index()},
                         .live_to_end = true});
    }
  }
}

Problem ProblemOf(const Graph& graph, const Effects& effects) {
  Problem problem;
  problem.num_nodes = static_cast<int32_t>(graph.ops.size());
  problem.output_bytes.resize(graph.ops.size());
  for (const auto& [before, after] : Dependencies(graph, effects)) {
    problem.edges.push_back({before.index(), after.index()});
  }
  AddContextFences(graph, problem);
  AddTensors(graph, problem);
  return problem;
}

// `schedules` already has those of the graph's callees.
absl::StatusOr<Schedule> ScheduleOne(const Graph& graph, const Effects& effects,
                                     const std::vector<Schedule>& schedules,
                                     Effort effort) {
  Problem problem = ProblemOf(graph, effects);
  const auto created = scheduler::CreationOrder(problem);
  if (absl::IsFailedPrecondition(created.status())) {
    return TopologicalOrder(graph, {}, effects).status();  // It names ops.
  }
  SLUICE_RETURN_IF_ERROR(created.status());

  const auto num_tensors = problem.buffers.size();
  const auto weigh_bodies = [&](int64_t Schedule::* figure) {
    problem.buffers.resize(num_tensors);
    for (int32_t i = 0; i < std::ssize(graph.ops); ++i) {
      int64_t bytes = 0;
      for (GraphId callee : graph.ops[i].primitive.callees()) {
        bytes = std::max(bytes, schedules[callee.index()].*figure);
      }
      if (bytes > 0) problem.buffers.push_back({bytes, {i}});
    }
  };
  Schedule schedule;
  weigh_bodies(&Schedule::creation_order_peak_bytes);
  SLUICE_RETURN_IF_ERROR(scheduler::Validate(problem));
  schedule.creation_order_peak_bytes = scheduler::PeakBytes(problem, *created);
  weigh_bodies(&Schedule::peak_bytes);
  SLUICE_ASSIGN_OR_RETURN(const scheduler::Ordering ordering,
                          scheduler::Order(problem, effort));
  for (int32_t node : ordering.order) {
    if (node < std::ssize(graph.ops)) schedule.order.emplace_back(node);
  }
  schedule.peak_bytes = ordering.peak_bytes;

  // A better order of a body would lighten a step by at most that body's gap.
  int64_t gap = 0;
  for (GraphId callee : graph.Callees()) {
    const Schedule& body = schedules[callee.index()];
    gap = std::max(gap, body.peak_bytes - body.lower_bound_bytes);
  }
  schedule.lower_bound_bytes =
      std::max<int64_t>(ordering.lower_bound_bytes - gap, 0);
  schedule.optimal = schedule.lower_bound_bytes == schedule.peak_bytes;
  return schedule;
}

}  // namespace

absl::StatusOr<Schedule> ScheduleGraph(const Program& program, GraphId graph,
                                       Effort effort) {
  SLUICE_RETURN_IF_ERROR(Verify(program));
  const auto count = static_cast<int32_t>(program.graphs.size());
  if (!graph.valid() || graph.index() >= count) {
    return OutOfRange("graph ", graph, " does not exist: the program has ",
                      count);
  }
  // A subgraph runs only earlier ones, so one sweep finds all that are needed.
  std::vector<bool> needed(count);
  const auto need_callees = [&](GraphId caller) {
    for (GraphId id : program.graph(caller).Callees())
      needed[id.index()] = true;
  };
  need_callees(graph);
  for (int32_t i = count - 1; i > 0; --i) {
    if (needed[i]) need_callees(GraphId(i));
  }
  const Effects effects(program);
  std::vector<Schedule> schedules(count);
  for (int32_t i = 1; i < count; ++i) {
    if (!needed[i]) continue;
    SLUICE_ASSIGN_OR_RETURN(
        schedules[i],
        ScheduleOne(program.graphs[i], effects, schedules, effort));
  }
  return ScheduleOne(program.graph(graph), effects, schedules, effort);
}

absl::StatusOr<Schedule> ScheduleGraph(const Program& program, Effort effort) {
  return ScheduleGraph(program, kMainGraph, effort);
}

}  // namespace sluice
