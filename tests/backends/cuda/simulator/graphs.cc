#include "sluice/tests/backends/cuda/simulator/graphs.h"

#include <cuda.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/tests/backends/cuda/simulator/engine.h"
#include "sluice/tests/backends/cuda/simulator/world.h"

namespace sluice::cuda::simulation {
namespace {

struct Graph;

struct Condition : Object {
  const Graph* graph = nullptr;
  bool has_node = false;
  // Nothing documents what is left after a node has tested it, so each test
  // must follow a new value.
  std::optional<unsigned> value;
};

struct Node : Object {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  const Graph* graph = nullptr;
  int index = 0;
  std::vector<int> after;
  Task task;
  // A child graph, or the bodies of a conditional node.
  std::vector<std::shared_ptr<Graph>> graphs;
  std::vector<CUgraph> graph_handles;
  std::shared_ptr<Condition> condition;
  bool repeats = false;
  bool is_switch = false;
};

struct Graph : Object {
  std::vector<std::shared_ptr<Node>> nodes;
  std::vector<CUgraphNode> node_handles;
  std::vector<std::shared_ptr<Condition>> conditions;
  std::weak_ptr<Object> executable;
};

struct Instance : Object {
  std::shared_ptr<Graph> graph;
};

bool graph_is_running = false;
int64_t handles_set = 0;

// Whether `test` holds for every node at every depth.
bool AllNodes(const Graph& graph, const auto& test) {
  for (const auto& node : graph.nodes) {
    if (!test(*node)) return false;
    for (const auto& inner : node->graphs) {
      if (!AllNodes(*inner, test)) return false;
    }
  }
  return true;
}

bool MayBeInChild(const Node& node) {
  return node.type != CU_GRAPH_NODE_TYPE_CONDITIONAL &&
         node.type != CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
         node.type != CU_GRAPH_NODE_TYPE_MEM_FREE;
}

bool MayBeInBody(const Node& node) {
  return std::set{CU_GRAPH_NODE_TYPE_KERNEL, CU_GRAPH_NODE_TYPE_MEMCPY,
                  CU_GRAPH_NODE_TYPE_MEMSET, CU_GRAPH_NODE_TYPE_EMPTY,
                  CU_GRAPH_NODE_TYPE_GRAPH,  CU_GRAPH_NODE_TYPE_CONDITIONAL}
      .contains(node.type);
}

CUresult Attach(CUgraphNode* handle, CUgraph graph_handle,
                const CUgraphNode* after, size_t count,
                const std::shared_ptr<Node>& node) {
  World& world = TheWorld();
  const auto graph = world.Find<Graph>(graph_handle);
  SLUICE_RULE(graph != nullptr);
  SLUICE_RULE(std::set(after, after + count).size() == count);
  for (size_t i = 0; i < count; ++i) {
    const auto earlier = world.Find<Node>(after[i]);
    SLUICE_RULE(earlier != nullptr && earlier->graph == graph.get());
    if (world.machine.lost_edge-- != 0) node->after.push_back(earlier->index);
  }
  node->graph = graph.get();
  node->index = static_cast<int>(graph->nodes.size());
  *handle = world.Add<CUgraphNode>(node, graph.get());
  graph->nodes.push_back(node);
  graph->node_handles.push_back(*handle);
  return CUDA_SUCCESS;
}

bool IsZero(const void* begin, const void* end) {
  return std::all_of(static_cast<const char*>(begin),
                     static_cast<const char*>(end),
                     [](char byte) { return byte == 0; });
}

CUresult CloneChild(CUgraph child, Node& node) {
  const auto original = TheWorld().Find<Graph>(child);
  SLUICE_RULE(original != nullptr && !original->nodes.empty());
  SLUICE_RULE(AllNodes(*original, MayBeInChild));
  node.graphs = {std::make_shared<Graph>()};
  node.graphs[0]->nodes = original->nodes;
  node.graph_handles = {TheWorld().Add<CUgraph>(node.graphs[0], &node)};
  return CUDA_SUCCESS;
}

CUresult MakeCopy(const CUDA_MEMCPY_NODE_PARAMS& parameters, Node& node) {
  const CUDA_MEMCPY3D& row = parameters.copyParams;
  SLUICE_RULE(parameters.flags == 0 && parameters.reserved == 0);
  SLUICE_RULE(!Contexts().empty() && parameters.copyCtx == Contexts().back());
  SLUICE_RULE(row.srcMemoryType == CU_MEMORYTYPE_UNIFIED &&
              row.dstMemoryType == CU_MEMORYTYPE_DEVICE);
  SLUICE_RULE(row.Height == 1 && row.Depth == 1);
  SLUICE_RULE(std::min(row.srcPitch, row.dstPitch) >= row.WidthInBytes);
  SLUICE_RULE(IsZero(&row.srcXInBytes, &row.srcMemoryType) &&
              IsZero(&row.dstXInBytes, &row.dstMemoryType));
  node.task = MappedCopyTask(row.dstDevice, row.srcDevice, row.WidthInBytes);
  SLUICE_RULE(node.task != nullptr);
  return CUDA_SUCCESS;
}

CUresult MakeBodies(CUgraph graph, CUDA_CONDITIONAL_NODE_PARAMS& conditional,
                    Node& node) {
  World& world = TheWorld();
  node.repeats = conditional.type == CU_GRAPH_COND_TYPE_WHILE;
  node.is_switch = conditional.type == CU_GRAPH_COND_TYPE_SWITCH;
  SLUICE_RULE(node.repeats || node.is_switch ||
              conditional.type == CU_GRAPH_COND_TYPE_IF);
  SLUICE_RULE(conditional.size >= 1);
  SLUICE_RULE(node.is_switch || conditional.size <= (node.repeats ? 1 : 2));
  SLUICE_RULE(!Contexts().empty() && conditional.ctx == Contexts().back());
  node.condition =
      world.Find<Condition>(std::bit_cast<const void*>(conditional.handle));
  SLUICE_RULE(node.condition != nullptr && !node.condition->has_node);
  SLUICE_RULE(node.condition->graph == world.Find<Graph>(graph).get());
  node.condition->has_node = true;
  for (unsigned i = 0; i < conditional.size; ++i) {
    node.graphs.push_back(std::make_shared<Graph>());
    node.graph_handles.push_back(world.Add<CUgraph>(node.graphs.back(), &node));
  }
  conditional.phGraph_out = node.graph_handles.data();
  return CUDA_SUCCESS;
}

CUresult CheckInstantiable(const Graph& graph) {
  for (const auto& condition : graph.conditions) {
    SLUICE_RULE(condition->has_node);
  }
  for (const auto& node : graph.nodes) {
    if (node->condition == nullptr) continue;
    for (const auto& body : node->graphs) {
      SLUICE_RULE(AllNodes(*body, MayBeInBody));
      SLUICE_RULE(!AllNodes(*body, [](const Node& inner) {
        return inner.type == CU_GRAPH_NODE_TYPE_EMPTY;
      }));
      if (CheckInstantiable(*body) != CUDA_SUCCESS) return kRejected;
    }
  }
  return CUDA_SUCCESS;
}

bool Execute(const Graph& graph);

bool Execute(const Node& node) {
  if (node.task) return node.task();
  if (node.condition == nullptr) {
    return node.graphs.empty() || Execute(*node.graphs[0]);
  }
  while (true) {
    const auto value = std::exchange(node.condition->value, std::nullopt);
    if (!value.has_value()) {
      Violate("a conditional node", "its handle was not set");
      return false;
    }
    const size_t body = node.is_switch ? *value : *value != 0 ? 0 : 1;
    if (body >= node.graphs.size()) return true;
    if (!Execute(*node.graphs[body])) return false;
    if (!node.repeats) return true;
  }
}

bool Execute(const Graph& graph) {
  auto& random = TheWorld().random;
  std::vector<std::vector<int>> followers(graph.nodes.size());
  std::vector<size_t> waiting;
  std::vector<int> ready;
  for (const auto& node : graph.nodes) {
    for (const int earlier : node->after) {
      followers[earlier].push_back(node->index);
    }
    waiting.push_back(node->after.size());
    if (node->after.empty()) ready.push_back(node->index);
  }
  // By node: how many of the calls to set a handle its edges put before it.
  std::vector<int64_t> follows(graph.nodes.size(), handles_set);
  // Even chances seldom let a node overtake a distant one.
  const bool latest_first = random() % 2 == 0;
  while (!ready.empty()) {
    const auto next =
        latest_first
            ? std::ranges::max_element(ready)
            : ready.begin() + static_cast<int64_t>(random() % ready.size());
    const int index = *next;
    ready.erase(next);
    const int64_t before = handles_set;
    if (!Execute(*graph.nodes[index])) return false;
    if (handles_set != before) {
      if (follows[index] != before) {
        Violate("cudaGraphSetConditional", "two calls may race");
      }
      follows[index] = handles_set;
    }
    for (const int follower : followers[index]) {
      follows[follower] = std::max(follows[follower], follows[index]);
      if (--waiting[follower] == 0) ready.push_back(follower);
    }
  }
  return true;
}

bool IsValidMappedCopy(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
  return bytes > 0 && TheWorld().OnDevice(ToPointer(target), bytes) &&
         IsMapped(ToPointer(source), bytes);
}

bool CopyFromMapped(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
  constexpr bool kRejected = false;
  SLUICE_RULE(IsValidMappedCopy(target, source, bytes));
  TheWorld().AllocationAt(ToPointer(target)).written_in =
      TheWorld().graph_launches;
  std::memcpy(ToPointer(target), ToPointer(source), bytes);
  return true;
}

}  // namespace

Task MappedCopyTask(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
  if (!IsValidMappedCopy(target, source, bytes)) return nullptr;
  return [=] { return CopyFromMapped(target, source, bytes); };
}

void SetConditional(CUgraphConditionalHandle handle, unsigned value) {
  const auto condition =
      TheWorld().Find<Condition>(std::bit_cast<const void*>(handle));
  if (condition == nullptr || !graph_is_running) {
    Violate("cudaGraphSetConditional", "no such handle in a running graph");
    return;
  }
  condition->value = value;
  ++handles_set;
}

bool GraphIsRunning() { return graph_is_running; }

bool Submit(CUstream handle, Task task, CUgraphNodeType type) {
  const auto stream = TheWorld().Find<Stream>(handle);
  if (stream == nullptr || Contexts().empty()) {
    Violate("a stream's work", "no such stream, or no current context");
    return false;
  }
  if (stream->capture == nullptr) {
    stream->pending.push_back(std::move(task));
    return true;
  }
  if (stream->capture_is_broken) return false;
  auto node = std::make_shared<Node>();
  node->type = type;
  node->task = std::move(task);
  const auto after = std::exchange(stream->capture_tail, {nullptr});
  return Attach(stream->capture_tail.data(), stream->capture, after.data(),
                after.size(), node) == CUDA_SUCCESS;
}

CUresult StreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  const auto stream = TheWorld().Find<Stream>(handle);
  SLUICE_RULE(stream != nullptr && stream->capture == nullptr);
  // That would forbid other threads to allocate.
  SLUICE_RULE(mode != CU_STREAM_CAPTURE_MODE_GLOBAL);
  stream->capture_tail.clear();
  GraphCreate(&stream->capture, 0);
  if (const auto meanwhile = TheWorld().machine.while_capturing) {
    TheWorld().mutex.unlock();
    meanwhile();
    TheWorld().mutex.lock();
  }
  return CUDA_SUCCESS;
}

CUresult StreamEndCapture(CUstream handle, CUgraph* graph) {
  const auto stream = TheWorld().Find<Stream>(handle);
  SLUICE_RULE(stream != nullptr && stream->capture != nullptr);
  *graph = std::exchange(stream->capture, nullptr);
  if (!std::exchange(stream->capture_is_broken, false)) return CUDA_SUCCESS;
  GraphDestroy(std::exchange(*graph, nullptr));
  return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult GraphCreate(CUgraph* graph, unsigned flags) {
  SLUICE_RULE(flags == 0);
  *graph = TheWorld().Add<CUgraph>(std::make_shared<Graph>());
  return CUDA_SUCCESS;
}

CUresult GraphDestroy(CUgraph graph) {
  SLUICE_RULE(TheWorld().Destroy<Graph>(graph));
  return CUDA_SUCCESS;
}

CUresult GraphAddNode(CUgraphNode* node, CUgraph graph,
                      const CUgraphNode* after, const CUgraphEdgeData* edges,
                      size_t count, CUgraphNodeParams* parameters) {
  SLUICE_RULE(IsZero(parameters->reserved0, std::end(parameters->reserved0)));
  auto added = std::make_shared<Node>();
  added->type = parameters->type;
  const void* used = &parameters->kernel;
  if (added->type == CU_GRAPH_NODE_TYPE_KERNEL) {
    used = &parameters->kernel + 1;
    added->task = KernelTask(
        std::bit_cast<CUDA_KERNEL_NODE_PARAMS_v2>(parameters->kernel));
    SLUICE_RULE(added->task != nullptr);
  } else if (added->type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    used = &parameters->memcpy + 1;
    if (MakeCopy(parameters->memcpy, *added) != CUDA_SUCCESS) return kRejected;
  } else if (added->type == CU_GRAPH_NODE_TYPE_GRAPH) {
    used = &parameters->graph.ownership;
    if (CloneChild(parameters->graph.graph, *added) != CUDA_SUCCESS)
      return kRejected;
  } else if (added->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    used = &parameters->conditional + 1;
    if (MakeBodies(graph, parameters->conditional, *added) != CUDA_SUCCESS)
      return kRejected;
  } else {
    SLUICE_RULE(added->type == CU_GRAPH_NODE_TYPE_EMPTY);
  }
  SLUICE_RULE(IsZero(used, parameters + 1));
  for (size_t i = 0; edges != nullptr && i < count; ++i) {
    if (IsZero(edges + i, edges + i + 1)) continue;
    SLUICE_RULE(edges[i].type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC &&
                edges[i].from_port == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
    SLUICE_RULE(TheWorld().machine.architecture >= 90);
    if (TheWorld().machine.refuses_programmatic_edges)
      return CUDA_ERROR_NOT_SUPPORTED;
    SLUICE_RULE(TheWorld().Find<Node>(after[i])->type ==
                CU_GRAPH_NODE_TYPE_KERNEL);
    SLUICE_RULE(added->type == CU_GRAPH_NODE_TYPE_KERNEL &&
                AwaitsInputs(parameters->kernel.func));
  }
  return Attach(node, graph, after, count, added);
}

CUresult GraphConditionalHandleCreate(CUgraphConditionalHandle* handle,
                                      CUgraph graph, CUcontext context,
                                      unsigned /*initial*/, unsigned flags) {
  const auto owner = TheWorld().Find<Graph>(graph);
  SLUICE_RULE(owner != nullptr && flags == 0);
  SLUICE_RULE(!Contexts().empty() && context == Contexts().back());
  auto condition = std::make_shared<Condition>();
  condition->graph = owner.get();
  owner->conditions.push_back(condition);
  *handle = std::bit_cast<CUgraphConditionalHandle>(
      TheWorld().Add<void*>(condition, owner.get()));
  return CUDA_SUCCESS;
}

CUresult GraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  const auto found = TheWorld().Find<Graph>(graph);
  SLUICE_RULE(found != nullptr);
  if (nodes != nullptr) {
    SLUICE_RULE(*count == found->node_handles.size());
    std::ranges::copy(found->node_handles, nodes);
  }
  *count = found->node_handles.size();
  return CUDA_SUCCESS;
}

CUresult GraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  const auto found = TheWorld().Find<Node>(node);
  SLUICE_RULE(found != nullptr);
  *type = found->type;
  return CUDA_SUCCESS;
}

CUresult GraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* child) {
  const auto found = TheWorld().Find<Node>(node);
  SLUICE_RULE(found != nullptr && found->type == CU_GRAPH_NODE_TYPE_GRAPH);
  *child = found->graph_handles[0];
  return CUDA_SUCCESS;
}

CUresult GraphDebugDotPrint(CUgraph graph, const char* path,
                            unsigned /*flags*/) {
  const auto found = TheWorld().Find<Graph>(graph);
  SLUICE_RULE(found != nullptr);
  std::ofstream file(path);
  file << "digraph {\n";
  for (const auto& node : found->nodes) {
    for (const int earlier : node->after) {
      file << earlier << " -> " << node->index << "\n";
    }
  }
  file << "}\n";
  return file.good() ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult GraphInstantiateWithParams(CUgraphExec* executable, CUgraph graph,
                                    CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  auto instance = std::make_shared<Instance>();
  instance->graph = TheWorld().Find<Graph>(graph);
  SLUICE_RULE(!Contexts().empty() && parameters->flags == 0);
  SLUICE_RULE(instance->graph != nullptr && !instance->graph->is_part);
  SLUICE_RULE(instance->graph->executable.expired());
  if (CheckInstantiable(*instance->graph) != CUDA_SUCCESS) return kRejected;
  instance->graph->executable = instance;
  *executable = TheWorld().Add<CUgraphExec>(instance);
  return CUDA_SUCCESS;
}

CUresult GraphExecDestroy(CUgraphExec executable) {
  SLUICE_RULE(TheWorld().Destroy<Instance>(executable));
  return CUDA_SUCCESS;
}

CUresult GraphLaunch(CUgraphExec executable, CUstream stream) {
  const auto instance = TheWorld().Find<Instance>(executable);
  SLUICE_RULE(instance != nullptr);
  const auto run = [graph = instance->graph] {
    graph_is_running = true;
    ++TheWorld().graph_launches;
    const bool succeeded = Execute(*graph);
    graph_is_running = false;
    return succeeded;
  };
  return Submit(stream, run) ? CUDA_SUCCESS : kRejected;
}

}  // namespace sluice::cuda::simulation
