#include "sluice/backends/cuda/libraries/capture.h"

#include <cuda.h>

#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "sluice/backends/cuda/driver/driver.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

absl::StatusOr<Recording> CaptureOnce(const Gpu& gpu, Algorithm& algorithm,
                                      const LibraryPointers& pointers) {
  const Driver& driver = gpu.driver();
  SLUICE_ASSIGN_OR_RETURN(const Owned<CUstream> stream,
                          gpu.CreateStream(CU_STREAM_NON_BLOCKING));
  // First, so that no capture is open while this waits.
  const std::scoped_lock lock(algorithm.mutex());
  // Relaxed, so that a library may load its kernels on first use, and other
  // threads may go on allocating.
  SLUICE_RETURN_IF_ERROR(
      driver.StreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED));
  absl::Status answer = algorithm.Enqueue(pointers, stream.get());
  CUgraph graph = nullptr;
  // A library reports a broken capture as some failure of its own, so the
  // driver's word counts first.
  SLUICE_RETURN_IF_ERROR(driver.StreamEndCapture(stream.get(), &graph));
  return Recording{std::move(answer), gpu.OwnGraph(graph)};
}

// The driver would report a forbidden node only when the whole graph is
// instantiated, and without naming it.
absl::Status CheckEmbeddable(const Driver& driver, CUgraph graph) {
  size_t count = 0;
  SLUICE_RETURN_IF_ERROR(driver.GraphGetNodes(graph, nullptr, &count));
  if (count == 0) return absl::InternalError("the library recorded nothing");
  std::vector<CUgraphNode> nodes(count);
  SLUICE_RETURN_IF_ERROR(driver.GraphGetNodes(graph, nodes.data(), &count));
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type = {};
    SLUICE_RETURN_IF_ERROR(driver.GraphNodeGetType(node, &type));
    if (type == CU_GRAPH_NODE_TYPE_GRAPH) {
      CUgraph child = nullptr;
      SLUICE_RETURN_IF_ERROR(driver.GraphChildGraphNodeGetGraph(node, &child));
      SLUICE_RETURN_IF_ERROR(CheckEmbeddable(driver, child));
    } else if (type != CU_GRAPH_NODE_TYPE_KERNEL &&
               type != CU_GRAPH_NODE_TYPE_MEMCPY &&
               type != CU_GRAPH_NODE_TYPE_MEMSET &&
               type != CU_GRAPH_NODE_TYPE_EMPTY) {
      return absl::UnimplementedError(
          absl::StrCat("the library recorded a node of CUgraphNodeType ",
                       static_cast<int>(type), ", which cannot be embedded"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Recording> Capture(const Gpu& gpu, Algorithm& algorithm,
                                  const LibraryPointers& pointers) {
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<Recording> recording = CaptureOnce(gpu, algorithm, pointers);
    if (!absl::IsAborted(recording.status()) || attempt == kCaptureAttempts) {
      return recording;
    }
    // Lets the other thread finish what it is doing.
    absl::SleepFor(absl::Microseconds(50 << attempt));
  }
}

absl::StatusOr<CUgraph> Captures::GraphOf(const Gpu& gpu, Algorithm& algorithm,
                                          const LibraryPointers& pointers) {
  auto& graph = graphs_[Call(&algorithm, pointers)];
  if (graph == nullptr) {
    SLUICE_ASSIGN_OR_RETURN(Recording recording,
                            Capture(gpu, algorithm, pointers));
    SLUICE_RETURN_IF_ERROR(recording.answer);
    if (!algorithm.communicates())
      SLUICE_RETURN_IF_ERROR(
          CheckEmbeddable(gpu.driver(), recording.graph.get()));
    graph = std::move(recording.graph);
  }
  return graph.get();
}

}  // namespace sluice::cuda
