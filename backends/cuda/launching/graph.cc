#include "sluice/backends/cuda/launching/graph.h"

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/driver/driver.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/libraries/capture.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

struct Node {
  CUgraphNode handle = nullptr;
  bool is_generated = false;  // A kernel that calls AwaitInputs.
};

// Where a node goes: into `graph`, after `nodes`.
struct Place {
  CUgraph graph;
  std::vector<Node> nodes;
};

CUgraphNodeParams BlankNode(CUgraphNodeType type) {
  CUgraphNodeParams parameters;
  std::memset(&parameters, 0, sizeof(parameters));  // The padding too.
  parameters.type = type;
  return parameters;
}

// Each Add returns the last of the nodes that it makes.
class Recorder {
 public:
  Recorder(const Gpu& gpu, const Bases& bases, Captures& captures,
           bool programmatic_edges)
      : gpu_(gpu),
        bases_(bases),
        captures_(captures),
        programmatic_edges_(programmatic_edges) {}

  absl::Status Fill(CUgraph graph, const Routine& routine) {
    // The kernel that sets a handle comes before the handle's node.
    for (const Command& command : routine) {
      if (const auto* branch = std::get_if<Branch>(&command.action)) {
        SLUICE_RETURN_IF_ERROR(CreateHandle(graph, branch->handle));
      } else if (const auto* loop = std::get_if<Loop>(&command.action)) {
        SLUICE_RETURN_IF_ERROR(CreateHandle(graph, loop->handle));
      }
    }
    std::vector<Node> last;
    for (const Command& command : routine) {
      Place place = {graph};
      for (const int32_t earlier : command.after)
        place.nodes.push_back(last[earlier]);
      const absl::StatusOr<Node> node =
          std::visit([&](const auto& action) { return Add(action, place); },
                     command.action);
      SLUICE_RETURN_IF_ERROR(command.Blame(node.status()));
      last.push_back(*node);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status CreateHandle(CUgraph graph, Handle handle) {
    CUgraphConditionalHandle created = 0;
    SLUICE_RETURN_IF_ERROR(gpu_.driver().GraphConditionalHandleCreate(
        &created, graph, gpu_.context(), 0, 0));
    if (handle.number >= handles_.size()) handles_.resize(handle.number + 1);
    handles_[handle.number] = created;
    return absl::OkStatus();
  }

  absl::StatusOr<Node> AddNode(CUgraphNodeParams& parameters,
                               const Place& place,
                               bool is_generated = false) const {
    // Some drivers give all the edges of one call the data of the first.
    const bool starts_early =
        programmatic_edges_ && is_generated &&
        std::ranges::all_of(place.nodes, &Node::is_generated);
    constexpr CUgraphEdgeData kProgrammatic = {
        .from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
        .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    std::vector<CUgraphNode> earlier;
    earlier.reserve(place.nodes.size());
    for (const Node& node : place.nodes) earlier.push_back(node.handle);
    const std::vector<CUgraphEdgeData> edges(
        earlier.size(), starts_early ? kProgrammatic : CUgraphEdgeData());
    Node node = {.is_generated = is_generated};
    SLUICE_RETURN_IF_ERROR(
        gpu_.driver().GraphAddNode(&node.handle, place.graph, earlier.data(),
                                   edges.data(), earlier.size(), &parameters));
    return node;
  }

  absl::StatusOr<Node> Add(const KernelCalls& calls, Place place) const {
    if (calls.empty()) {
      CUgraphNodeParams parameters = BlankNode(CU_GRAPH_NODE_TYPE_EMPTY);
      return AddNode(parameters, place);
    }
    for (const KernelCall& call : calls) {
      Arguments arguments(call, bases_, handles_);
      CUgraphNodeParams parameters = BlankNode(CU_GRAPH_NODE_TYPE_KERNEL);
      CUDA_KERNEL_NODE_PARAMS_v3& kernel = parameters.kernel;
      kernel.func = call.function->handle;
      kernel.gridDimX = call.blocks;
      kernel.blockDimX = call.threads;
      kernel.gridDimY = kernel.gridDimZ = kernel.blockDimY = kernel.blockDimZ =
          1;
      kernel.kernelParams = arguments.addresses();
      SLUICE_ASSIGN_OR_RETURN(
          const Node node,
          AddNode(parameters, place, !call.function->is_users));
      place.nodes = {node};
    }
    return place.nodes[0];
  }

  absl::StatusOr<Node> Add(const LibraryCall& call, const Place& place) {
    CUgraphNodeParams parameters = BlankNode(CU_GRAPH_NODE_TYPE_GRAPH);
    SLUICE_ASSIGN_OR_RETURN(
        parameters.graph.graph,
        captures_.GraphOf(gpu_, *call.algorithm, call.Pointers(bases_)));
    return AddNode(parameters, place);
  }

  absl::StatusOr<Node> Add(const HostCopy& copy, const Place& place) const {
    CUgraphNodeParams parameters = BlankNode(CU_GRAPH_NODE_TYPE_MEMCPY);
    parameters.memcpy.copyCtx = gpu_.context();
    CUDA_MEMCPY3D& row = parameters.memcpy.copyParams;
    row.srcMemoryType = CU_MEMORYTYPE_UNIFIED;
    row.srcDevice = Resolve(bases_, copy.source);
    row.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    row.dstDevice = Resolve(bases_, copy.destination);
    row.WidthInBytes = row.srcPitch = row.dstPitch = copy.bytes;
    row.Height = row.srcHeight = row.dstHeight = row.Depth = 1;
    return AddNode(parameters, place);
  }

  static absl::StatusOr<Node> Add(const Transfer& /*transfer*/,
                                  const Place& /*place*/) {
    return absl::InternalError("the routine has not been steered");
  }

  static absl::StatusOr<Node> Add(const Stretch& /*stretch*/,
                                  const Place& /*place*/) {
    return absl::InternalError("a stretch is a graph of its own");
  }

  absl::StatusOr<Node> Add(const Branch& branch, const Place& place) {
    return AddConditional(
        branch.is_switch ? CU_GRAPH_COND_TYPE_SWITCH : CU_GRAPH_COND_TYPE_IF,
        branch.handle, branch.routines, place);
  }

  absl::StatusOr<Node> Add(const Loop& loop, const Place& place) {
    return AddConditional(CU_GRAPH_COND_TYPE_WHILE, loop.handle,
                          {&loop.body, 1}, place);
  }

  absl::StatusOr<Node> AddConditional(CUgraphConditionalNodeType type,
                                      Handle handle,
                                      absl::Span<const Routine> bodies,
                                      const Place& place) {
    CUgraphNodeParams parameters = BlankNode(CU_GRAPH_NODE_TYPE_CONDITIONAL);
    CUDA_CONDITIONAL_NODE_PARAMS& conditional = parameters.conditional;
    conditional.handle = handles_[handle.number];
    conditional.type = type;
    conditional.size = bodies.size();
    conditional.ctx = gpu_.context();
    SLUICE_ASSIGN_OR_RETURN(const Node node, AddNode(parameters, place));
    for (int i = 0; i < bodies.size(); ++i) {
      SLUICE_RETURN_IF_ERROR(Fill(conditional.phGraph_out[i], bodies[i]));
    }
    return node;
  }

  const Gpu& gpu_;
  const Bases& bases_;
  Captures& captures_;
  bool programmatic_edges_;
  std::vector<uint64_t> handles_;  // By number.
};

}  // namespace

absl::StatusOr<Owned<CUgraph>> RecordGraph(const Gpu& gpu,
                                           const Routine& routine,
                                           const Bases& bases,
                                           Captures& captures,
                                           bool programmatic_edges) {
  CUgraph graph = nullptr;
  SLUICE_RETURN_IF_ERROR(gpu.driver().GraphCreate(&graph, 0));
  Owned<CUgraph> owned = gpu.OwnGraph(graph);
  SLUICE_RETURN_IF_ERROR(
      Recorder(gpu, bases, captures, programmatic_edges).Fill(graph, routine));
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
