#include "sluice/backends/cuda/launcher.h"

#include <cuda.h>

#include <algorithm>
#include <string>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/gpu.h"
#include "sluice/backends/cuda/graph.h"
#include "sluice/backends/cuda/memory.h"
#include "sluice/backends/cuda/queue.h"
#include "sluice/backends/cuda/stream.h"
#include "sluice/backends/trace.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

absl::Status Launcher::Prepare(const Bases& bases,
                               const std::string& dot_path) {
  if (!uses_graph_) return absl::OkStatus();
  const auto known = std::ranges::find(graphs_, bases, &Graph::bases);
  if (known != graphs_.end()) {
    graphs_.splice(graphs_.begin(), graphs_, known);
    return absl::OkStatus();
  }

  auto source = RecordGraph(gpu_, routine_, code_, bases);
  if (!source.ok()) {
    FallBack(source.status());
    return absl::OkStatus();
  }
  if (!dot_path.empty()) {
    SLUICE_RETURN_IF_ERROR(Annotate(
        gpu_.driver().GraphDebugDotPrint(source->get(), dot_path.c_str(),
                                         CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE),
        "cannot write ", Quoted(dot_path)));
  }
  auto executable = Instantiate(gpu_, source->get());
  if (!executable.ok()) {
    FallBack(executable.status());
    return absl::OkStatus();
  }
  graphs_.push_front({bases, *std::move(source), *std::move(executable)});
  return absl::OkStatus();
}

void Launcher::FallBack(const absl::Status& reason) {
  LOG(WARNING) << "cannot make a CUDA Graph, so the host will launch each "
                  "step: "
               << reason.message();
  uses_graph_ = false;
}

absl::Status Launcher::Launch(const Bases& bases, Queue& queue,
                              Mailbox& mailbox, HostLink& host, Trace* trace) {
  if (trace == nullptr) SLUICE_RETURN_IF_ERROR(Prepare(bases));
  if (trace != nullptr || !uses_graph_) {
    return RunOnStream(routine_, bases, queue, mailbox, host, trace);
  }
  if (graphs_.size() > kKeptGraphs) {
    // The oldest may still be running, and needs its conditional handles.
    SLUICE_RETURN_IF_ERROR(queue.Wait());
    graphs_.pop_back();
  }
  return mailbox.Attend(queue, host, [&] {
    return gpu_.driver().GraphLaunch(graphs_.front().executable.get(),
                                     queue.stream());
  });
}

}  // namespace sluice::cuda
