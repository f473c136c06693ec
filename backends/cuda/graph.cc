#include "sluice/backends/cuda/graph.h"

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/code.h"
#include "sluice/backends/cuda/command.h"
#include "sluice/backends/cuda/driver.h"
#include "sluice/backends/cuda/gpu.h"
#include "sluice/backends/cuda/libraries/capture.h"
#include "sluice/backends/cuda/memory.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

using Nodes = std::vector<CUgraphNode>;
using Node = absl::StatusOr<CUgraphNode>;

// Where a node goes: into `graph`, after `nodes`.
struct Place {
  CUgraph graph;
  Nodes nodes;

  const CUgraphNode* data() const {
    return nodes.empty() ? nullptr : nodes.data();
  }
};

bool DoesNothing(const Routine& routine) {
  return std::ranges::all_of(routine, [](const Command& command) {
    const auto* calls = std::get_if<KernelCalls>(&command.action);
    return calls != nullptr && calls->empty();
  });
}

// Each Add returns the last of the nodes that it makes.
class Recorder {
 public:
  Recorder(const Gpu& gpu, const Code& code, const Bases& bases,
           Captures& captures)
      : gpu_(gpu),
        driver_(gpu.driver()),
        control_(code.control),
        mailbox_{code.mailbox.buffer},
        bases_(bases),
        captures_(captures) {}

  // All of it follows `start`. Returns the nodes that no other depends on.
  absl::StatusOr<Nodes> Fill(CUgraph graph, const Routine& routine,
                             const Nodes& start = {}) {
    if (routine.empty()) return start;
    Nodes last;
    std::vector<bool> followed(routine.size());
    for (const Command& command : routine) {
      Place place = {graph, command.after.empty() ? start : Nodes()};
      for (const int32_t earlier : command.after) {
        place.nodes.push_back(last[earlier]);
        followed[earlier] = true;
      }
      const Node node =
          std::visit([&](const auto& action) { return Add(action, place); },
                     command.action);
      SLUICE_RETURN_IF_ERROR(command.Blame(node.status()));
      last.push_back(*node);
    }
    Nodes ends;
    for (int i = 0; i < last.size(); ++i) {
      if (!followed[i]) ends.push_back(last[i]);
    }
    return ends;
  }

 private:
  Node Add(const KernelCall& call, const Place& place) {
    Arguments arguments(call, bases_);
    const CUDA_KERNEL_NODE_PARAMS_v2 parameters = {
        .func = *call.function,
        .gridDimX = call.blocks,
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = call.threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .kernelParams = arguments.addresses()};
    CUgraphNode node = nullptr;
    SLUICE_RETURN_IF_ERROR(driver_.GraphAddKernelNode(
        &node, place.graph, place.data(), place.nodes.size(), &parameters));
    return node;
  }

  Node Add(const KernelCalls& calls, Place place) {
    CUgraphNode node = nullptr;
    if (calls.empty()) {
      SLUICE_RETURN_IF_ERROR(driver_.GraphAddEmptyNode(
          &node, place.graph, place.data(), place.nodes.size()));
    }
    for (const KernelCall& call : calls) {
      SLUICE_ASSIGN_OR_RETURN(node, Add(call, place));
      place.nodes = {node};
    }
    return node;
  }

  Node Add(const LibraryCall& call, const Place& place) {
    SLUICE_ASSIGN_OR_RETURN(
        CUgraph captured,
        captures_.GraphOf(gpu_, *call.algorithm, call.Pointers(bases_)));
    CUgraphNode node = nullptr;
    SLUICE_RETURN_IF_ERROR(driver_.GraphAddChildGraphNode(
        &node, place.graph, place.data(), place.nodes.size(), captured));
    return node;
  }

  Node Add(const Transfer& transfer, const Place& place) {
    SLUICE_RETURN_IF_ERROR(control_.status());
    KernelCalls calls = transfer.before;
    calls.push_back({.function = control_->ask,
                     .parameters = {{mailbox_}, {uint64_t{transfer.request}}}});
    calls.insert(calls.end(), transfer.after.begin(), transfer.after.end());
    return Add(calls, place);
  }

  Node Add(const Branch& branch, const Place& place) {
    SLUICE_ASSIGN_OR_RETURN(const uint64_t handle, CreateHandle(place.graph));
    const KernelCall test = {.function = control_->branch,
                             .parameters = {{handle}, {branch.condition}}};
    SLUICE_ASSIGN_OR_RETURN(CUgraphNode tested, Add(test, place));

    const bool has_else = !DoesNothing(branch.else_routine);
    std::vector<CUgraph> bodies(has_else ? 2 : 1);
    SLUICE_ASSIGN_OR_RETURN(CUgraphNode node,
                            AddConditional(CU_GRAPH_COND_TYPE_IF, handle,
                                           {place.graph, {tested}}, bodies));
    if (DoesNothing(branch.then_routine)) {
      const KernelCall padding = {control_->no_op};
      SLUICE_RETURN_IF_ERROR(Add(padding, {bodies[0]}).status());
    } else {
      SLUICE_RETURN_IF_ERROR(Fill(bodies[0], branch.then_routine).status());
    }
    if (has_else) {
      SLUICE_RETURN_IF_ERROR(Fill(bodies[1], branch.else_routine).status());
    }
    return node;
  }

  Node Add(const Loop& loop, const Place& place) {
    SLUICE_ASSIGN_OR_RETURN(const uint64_t handle, CreateHandle(place.graph));
    constexpr Word kNull = uint64_t{0};
    KernelCall test = {
        .function = control_->enter_loop,
        .parameters = {{handle},
                       {loop.condition ? *loop.condition : kNull},
                       {loop.max_trips ? loop.counter : kNull},
                       {static_cast<uint64_t>(loop.max_trips.value_or(0))},
                       {mailbox_},
                       {static_cast<uint64_t>(loop.level)},
                       {uint64_t{loop.feed.request}}}};
    SLUICE_ASSIGN_OR_RETURN(CUgraphNode tested, Add(test, place));

    std::vector<CUgraph> bodies(1);
    SLUICE_ASSIGN_OR_RETURN(CUgraphNode node,
                            AddConditional(CU_GRAPH_COND_TYPE_WHILE, handle,
                                           {place.graph, {tested}}, bodies));
    Nodes fed;
    if (!loop.feed.after.empty()) {
      SLUICE_ASSIGN_OR_RETURN(fed.emplace_back(),
                              Add(loop.feed.after, {bodies[0]}));
    }
    SLUICE_ASSIGN_OR_RETURN(const Nodes ends, Fill(bodies[0], loop.body, fed));
    test.function = control_->continue_loop;
    SLUICE_RETURN_IF_ERROR(Add(test, {bodies[0], ends}).status());
    return node;
  }

  // For one conditional node, directly in `graph`.
  absl::StatusOr<uint64_t> CreateHandle(CUgraph graph) const {
    SLUICE_RETURN_IF_ERROR(control_.status());
    CUgraphConditionalHandle handle = 0;
    SLUICE_RETURN_IF_ERROR(driver_.GraphConditionalHandleCreate(
        &handle, graph, gpu_.context(), 0, 0));
    return handle;
  }

  // Makes as many empty bodies as `bodies` has room for.
  Node AddConditional(CUgraphConditionalNodeType type, uint64_t handle,
                      const Place& place, std::vector<CUgraph>& bodies) const {
    CUgraphNodeParams parameters;
    std::memset(&parameters, 0, sizeof(parameters));  // The padding too.
    parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    parameters.conditional.handle = handle;
    parameters.conditional.type = type;
    parameters.conditional.size = bodies.size();
    parameters.conditional.ctx = gpu_.context();
    CUgraphNode node = nullptr;
    SLUICE_RETURN_IF_ERROR(
        driver_.GraphAddNode(&node, place.graph, place.data(), nullptr,
                             place.nodes.size(), &parameters));
    std::copy_n(parameters.conditional.phGraph_out, bodies.size(),
                bodies.begin());
    return node;
  }

  const Gpu& gpu_;
  const Driver& driver_;
  const absl::StatusOr<ControlKernels>& control_;
  lowering::Address mailbox_;
  const Bases& bases_;
  Captures& captures_;
};

}  // namespace

absl::StatusOr<Owned<CUgraph>> RecordGraph(const Gpu& gpu,
                                           const Routine& routine,
                                           const Code& code, const Bases& bases,
                                           Captures& captures) {
  CUgraph graph = nullptr;
  SLUICE_RETURN_IF_ERROR(gpu.driver().GraphCreate(&graph, 0));
  Owned<CUgraph> owned = gpu.OwnGraph(graph);
  SLUICE_RETURN_IF_ERROR(
      Recorder(gpu, code, bases, captures).Fill(graph, routine).status());
  return owned;
}

absl::StatusOr<Owned<CUgraphExec>> Instantiate(const Gpu& gpu, CUgraph graph) {
  CUgraphExec executable = nullptr;
  CUDA_GRAPH_INSTANTIATE_PARAMS parameters = {};
  const absl::Status status =
      gpu.driver().GraphInstantiateWithParams(&executable, graph, &parameters);
  SLUICE_RETURN_IF_ERROR(Annotate(status, "CUgraphInstantiateResult ",
                                  static_cast<int>(parameters.result_out)));
  return gpu.Own(executable, [&gpu](CUgraphExec owned) {
    return gpu.driver().GraphExecDestroy(owned);
  });
}

}  // namespace sluice::cuda
