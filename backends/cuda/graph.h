// A routine as one CUDA Graph.
//
// A command's first node depends on the last node of each command in its
// `after`, and on nothing else, so independent steps overlap. A branch or a
// loop is a conditional node, and a one-thread kernel just before it sets its
// handle: nothing is left over from an earlier pass or launch, at any depth.

#ifndef SLUICE_BACKENDS_CUDA_GRAPH_H_
#define SLUICE_BACKENDS_CUDA_GRAPH_H_

#include <cuda.h>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/code.h"
#include "sluice/backends/cuda/command.h"
#include "sluice/backends/cuda/gpu.h"
#include "sluice/backends/cuda/libraries/capture.h"
#include "sluice/backends/cuda/memory.h"

namespace sluice::cuda {

// `routine` is one of those in `code`. Nothing runs, and no tensor is touched.
// Library calls are taken from `captures`, or added to it.
absl::StatusOr<Owned<CUgraph>> RecordGraph(const Gpu& gpu,
                                           const Routine& routine,
                                           const Code& code, const Bases& bases,
                                           Captures& captures);

// A graph may have only one of these at a time.
absl::StatusOr<Owned<CUgraphExec>> Instantiate(const Gpu& gpu, CUgraph graph);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_GRAPH_H_
