// A routine as one CUDA Graph.
//
// A command's first node depends on the last node of each command in its
// `after`, and on nothing else, so independent steps overlap. An edge between
// two generated kernels may be programmatic: the second is then launched while
// the first runs, and waits for it on the device.

#ifndef SLUICE_BACKENDS_CUDA_LAUNCHING_GRAPH_H_
#define SLUICE_BACKENDS_CUDA_LAUNCHING_GRAPH_H_

#include <cuda.h>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/libraries/capture.h"

namespace sluice::cuda {

// `routine` has been Steered. Nothing runs, and no tensor is touched.
// Library calls are taken from `captures`, or added to it.
absl::StatusOr<Owned<CUgraph>> RecordGraph(const Gpu& gpu,
                                           const Routine& routine,
                                           const Bases& bases,
                                           Captures& captures,
                                           bool programmatic_edges);

// A graph may have only one of these at a time.
absl::StatusOr<Owned<CUgraphExec>> Instantiate(const Gpu& gpu, CUgraph graph);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LAUNCHING_GRAPH_H_
