#include "sluice/tests/backends/cuda/simulator/graphs.h"

#include <cuda.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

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
    const size_t body = *value != 0 ? 0 : 1;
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
  // Even chances seldom let a node overtake a distant one.
  const bool latest_first = random() % 2 == 0;
  while (!ready.empty()) {
    const auto next =
        latest_first
            ? std::ranges::max_element(ready)
            : ready.begin() + static_cast<int64_t>(random() % ready.size());
    const int index = *next;
    ready.erase(next);
    if (!Execute(*graph.nodes[index])) return false;
    for (const int follower : followers[index]) {
      if (--waiting[follower] == 0) ready.push_back(follower);
    }
  }
  return true;
}

}  // namespace

void SetConditional(CUgraphConditionalHandle handle, unsigned value) {
  const auto condition =
      TheWorld().Find<Condition>(std::bit_cast<const void*>(handle));
  if (condition == nullptr || !graph_is_running) {
    Violate("cudaGraphSetConditional", "no such handle in a running graph");
    return;
  }
  condition->value = value;
}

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
  World& world = TheWorld();
  SLUICE_RULE(edges == nullptr);
  SLUICE_RULE(parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL);
  const auto is_zero = [](auto value) { return value == 0; };
  const auto* unused =
      reinterpret_cast<const char*>(&parameters->conditional + 1);
  SLUICE_RULE(std::ranges::all_of(parameters->reserved0, is_zero));
  SLUICE_RULE(std::all_of(unused, reinterpret_cast<const char*>(parameters + 1),
                          is_zero));

  CUDA_CONDITIONAL_NODE_PARAMS& conditional = parameters->conditional;
  auto added = std::make_shared<Node>();
  added->type = parameters->type;
  added->repeats = conditional.type == CU_GRAPH_COND_TYPE_WHILE;
  SLUICE_RULE(added->repeats || conditional.type == CU_GRAPH_COND_TYPE_IF);
  SLUICE_RULE(conditional.size == 1 ||
              (conditional.size == 2 && !added->repeats));
  SLUICE_RULE(!Contexts().empty() && conditional.ctx == Contexts().back());
  added->condition =
      world.Find<Condition>(std::bit_cast<const void*>(conditional.handle));
  SLUICE_RULE(added->condition != nullptr && !added->condition->has_node);
  SLUICE_RULE(added->condition->graph == world.Find<Graph>(graph).get());
  added->condition->has_node = true;
  for (unsigned i = 0; i < conditional.size; ++i) {
    added->graphs.push_back(std::make_shared<Graph>());
    added->graph_handles.push_back(
        world.Add<CUgraph>(added->graphs.back(), added.get()));
  }
  conditional.phGraph_out = added->graph_handles.data();
  return Attach(node, graph, after, count, added);
}

CUresult GraphAddKernelNode(CUgraphNode* node, CUgraph graph,
                            const CUgraphNode* after, size_t count,
                            const CUDA_KERNEL_NODE_PARAMS_v2* launch) {
  auto added = std::make_shared<Node>();
  added->type = CU_GRAPH_NODE_TYPE_KERNEL;
  added->task = KernelTask(*launch);
  return added->task ? Attach(node, graph, after, count, added) : kRejected;
}

CUresult GraphAddEmptyNode(CUgraphNode* node, CUgraph graph,
                           const CUgraphNode* after, size_t count) {
  return Attach(node, graph, after, count, std::make_shared<Node>());
}

CUresult GraphAddChildGraphNode(CUgraphNode* node, CUgraph graph,
                                const CUgraphNode* after, size_t count,
                                CUgraph child) {
  const auto original = TheWorld().Find<Graph>(child);
  SLUICE_RULE(original != nullptr && !original->nodes.empty());
  SLUICE_RULE(AllNodes(*original, MayBeInChild));
  auto added = std::make_shared<Node>();
  added->type = CU_GRAPH_NODE_TYPE_GRAPH;
  added->graphs = {std::make_shared<Graph>()};
  added->graphs[0]->nodes = original->nodes;
  added->graph_handles = {
      TheWorld().Add<CUgraph>(added->graphs[0], added.get())};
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
    const bool succeeded = Execute(*graph);
    graph_is_running = false;
    return succeeded;
  };
  return Submit(stream, run) ? CUDA_SUCCESS : kRejected;
}

}  // namespace sluice::cuda::simulation
