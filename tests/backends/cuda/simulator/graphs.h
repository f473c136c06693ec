// The simulated driver's kernels, graphs and stream capture. Each function is
// the driver's of the same name with "cu" before it.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_GRAPHS_H_
#define SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_GRAPHS_H_

#include <cuda.h>

#include <cstddef>

#include "sluice/tests/backends/cuda/simulator/world.h"

namespace sluice::cuda::simulation {

// The work of a kernel, with a copy of its arguments. Empty if a rule is
// broken.
Task KernelTask(const CUDA_KERNEL_NODE_PARAMS_v2& launch);
// The work of a copy from mapped memory to the device. Likewise.
Task MappedCopyTask(CUdeviceptr target, CUdeviceptr source, size_t bytes);
// Whether the kernel may be at the end of a programmatic edge.
bool AwaitsInputs(CUfunction function);
bool GraphIsRunning();
// cudaGraphSetConditional.
void SetConditional(CUgraphConditionalHandle handle, unsigned value);

CUresult ModuleLoadData(CUmodule* module, const void* image);
CUresult ModuleUnload(CUmodule module);
CUresult ModuleGetFunction(CUfunction* function, CUmodule module,
                           const char* name);
CUresult LaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                      unsigned grid_z, unsigned block_x, unsigned block_y,
                      unsigned block_z, unsigned shared_bytes, CUstream stream,
                      void** parameters, void** extra);

CUresult StreamBeginCapture(CUstream handle, CUstreamCaptureMode mode);
CUresult StreamEndCapture(CUstream handle, CUgraph* graph);
CUresult GraphCreate(CUgraph* graph, unsigned flags);
CUresult GraphDestroy(CUgraph graph);
CUresult GraphAddNode(CUgraphNode* node, CUgraph graph,
                      const CUgraphNode* after, const CUgraphEdgeData* edges,
                      size_t count, CUgraphNodeParams* parameters);
CUresult GraphConditionalHandleCreate(CUgraphConditionalHandle* handle,
                                      CUgraph graph, CUcontext context,
                                      unsigned initial, unsigned flags);
CUresult GraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count);
CUresult GraphNodeGetType(CUgraphNode node, CUgraphNodeType* type);
CUresult GraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* child);
CUresult GraphDebugDotPrint(CUgraph graph, const char* path, unsigned flags);
CUresult GraphInstantiateWithParams(CUgraphExec* executable, CUgraph graph,
                                    CUDA_GRAPH_INSTANTIATE_PARAMS* parameters);
CUresult GraphExecDestroy(CUgraphExec executable);
CUresult GraphLaunch(CUgraphExec executable, CUstream stream);

}  // namespace sluice::cuda::simulation

#endif  // SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_GRAPHS_H_
