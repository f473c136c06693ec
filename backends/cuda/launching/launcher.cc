#include "sluice/backends/cuda/launching/launcher.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/driver/queue.h"
#include "sluice/backends/cuda/launching/graph.h"
#include "sluice/backends/cuda/launching/stream.h"
#include "sluice/backends/cuda/libraries/capture.h"
#include "sluice/backends/trace.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

absl::Status Launcher::Prepare(const Bases& bases,
                               const std::string& dot_path) {
  own_.bases = bases;
  if (uses_graph_) Build(own_, own_captures_);
  if (dot_path.empty() || own_.source == nullptr) return absl::OkStatus();
  return Annotate(
      gpu_.driver().GraphDebugDotPrint(own_.source.get(), dot_path.c_str(),
                                       CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE),
      "cannot write ", Quoted(dot_path));
}

absl::StatusOr<bool> Launcher::Admit(const Bases& bases, Queue& queue,
                                     const Mailbox& mailbox,
                                     const HostLink& host) {
  const bool on_stream = own_.executable == nullptr ||
                         host.trace() != nullptr || !mailbox.CanAttend(host);
  if (on_stream || Find(bases) != nullptr) return true;
  if (!Repeats(bases) || runs_ < next_build_) return false;

  const bool is_full = callers_.size() == kKeptGraphs;
  const auto oldest = std::ranges::min_element(callers_, {}, &Graph::last_run);
  if (is_full && runs_ - oldest->last_run < idle_runs_) return false;
  Graph graph = {bases};
  // Only the calls that touch the caller's tensors are captured again.
  Captures captures = own_captures_;
  if (!Build(graph, captures)) return false;
  if (is_full) {
    // It may still be running, and needs its conditional handles.
    SLUICE_RETURN_IF_ERROR(queue.Wait());
    callers_.erase(oldest);
    idle_runs_ *= 2;
  }
  callers_.push_back(std::move(graph));
  return true;
}

absl::Status Launcher::Launch(const Bases& bases, Queue& queue,
                              Mailbox& mailbox, HostLink& host, Trace* trace) {
  ++runs_;
  Graph* graph = nullptr;
  if (uses_graph_ && trace == nullptr && mailbox.CanAttend(host)) {
    if (own_.executable == nullptr && runs_ > next_build_) {
      Build(own_, own_captures_);
    }
    graph = Find(bases);
  }
  if (graph == nullptr) {
    return RunOnStream(forms_.on_stream, bases, queue, mailbox, host, trace);
  }
  graph->last_run = runs_;
  return mailbox.Attend(queue, host, [&] {
    return gpu_.driver().GraphLaunch(graph->executable.get(), queue.stream());
  });
}

Launcher::Graph* Launcher::Find(const Bases& bases) {
  if (own_.executable == nullptr) return nullptr;
  if (bases == own_.bases) return &own_;
  const auto found = std::ranges::find(callers_, bases, &Graph::bases);
  return found == callers_.end() ? nullptr : &*found;
}

bool Launcher::Repeats(const Bases& bases) {
  const size_t hash = absl::HashOf(bases);
  if (std::ranges::find(seen_, hash) != seen_.end()) return true;
  std::shift_right(seen_.begin(), seen_.end(), 1);
  seen_.front() = hash;
  return false;
}

bool Launcher::Build(Graph& graph, Captures& captures) {
  constexpr int64_t kLongestPause = 1024;
  const auto build = [&](bool programmatic_edges) {
    SLUICE_ASSIGN_OR_RETURN(
        graph.source, RecordGraph(gpu_, forms_.in_graph, graph.bases, captures,
                                  programmatic_edges));
    SLUICE_ASSIGN_OR_RETURN(graph.executable,
                            Instantiate(gpu_, graph.source.get()));
    return absl::OkStatus();
  };
  const bool has_programmatic_edges = gpu_.info().architecture >= 90;
  absl::Status status = build(has_programmatic_edges);
  if (!status.ok() && has_programmatic_edges && build(false).ok()) {
    LOG(WARNING) << "a CUDA Graph was made only without programmatic edges: "
                 << status.message();
    status = absl::OkStatus();
  }
  if (status.ok()) {
    pause_ = 0;
    return true;
  }
  const bool is_own = &graph == &own_;
  if (pause_ == 0) {
    LOG(WARNING) << "cannot make a CUDA Graph, so "
                 << (is_own ? "the host will launch each step: "
                            : "the caller's tensors will be copied: ")
                 << status.message();
  }
  // Any other failure may pass.
  if (is_own && absl::IsUnimplemented(status)) uses_graph_ = false;
  pause_ = std::clamp<int64_t>(2 * pause_, 1, kLongestPause);
  next_build_ = runs_ + pause_;
  return false;
}

}  // namespace sluice::cuda
