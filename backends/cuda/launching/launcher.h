// Starts one routine of one session: as a graph where it can, and otherwise,
// after logging why, on the stream.
//
// A graph holds fixed addresses, and takes far longer to make than a tensor
// takes to copy. So the graph for the session's own memory is always kept, and
// the caller's tensors get one only when their addresses repeat.

#ifndef SLUICE_BACKENDS_CUDA_LAUNCHING_LAUNCHER_H_
#define SLUICE_BACKENDS_CUDA_LAUNCHING_LAUNCHER_H_

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/commands/translate.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/driver/queue.h"
#include "sluice/backends/cuda/launching/mailbox.h"
#include "sluice/backends/cuda/libraries/capture.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/backends/trace.h"

namespace sluice::cuda {

class Launcher {
 public:
  static constexpr int kKeptGraphs = 4;  // Besides the session's own.
  // A graph gives way to another only when this many runs have not used it.
  static constexpr int kIdleRuns = 32;

  Launcher(const Gpu& gpu, const Forms& forms)
      : gpu_(gpu), forms_(forms), uses_graph_(!forms.in_graph.empty()) {}

  // Comes first. Makes the graph for the session's own addresses. Draws it into
  // the file `dot_path`, if one is given, even if the driver refuses it.
  absl::Status Prepare(const Bases& bases, const std::string& dot_path = "");

  // Whether the next launch should use these addresses, rather than the
  // session's own. It may make a graph for them.
  absl::StatusOr<bool> Admit(const Bases& bases, Queue& queue,
                             const Mailbox& mailbox, const HostLink& host);

  // Does not wait for the device, unless `host` must attend to it or it runs
  // on the stream. A traced run always does the latter, since a graph tells
  // nothing about its nodes' times.
  absl::Status Launch(const Bases& bases, Queue& queue, Mailbox& mailbox,
                      HostLink& host, Trace* trace = nullptr);

 private:
  struct Graph {
    Bases bases;
    Owned<CUgraph> source;  // Owns the conditional handles.
    Owned<CUgraphExec> executable;
    int64_t last_run = 0;
  };

  Graph* Find(const Bases& bases);
  // Whether these addresses were seen lately. Notes them if not.
  bool Repeats(const Bases& bases);
  bool Build(Graph& graph, Captures& captures);

  const Gpu& gpu_;
  const Forms& forms_;
  bool uses_graph_;
  int64_t runs_ = 0;

  Graph own_;  // Has no executable while the routine runs on the stream.
  Captures own_captures_;
  // After a failure nothing is built for some runs, twice as many each time.
  int64_t pause_ = 0;
  int64_t next_build_ = 0;

  std::list<Graph> callers_;
  // Doubles whenever a graph gives way, so that any cycle of addresses settles.
  int64_t idle_runs_ = kIdleRuns;
  std::array<size_t, 16> seen_ = {};  // Hashes of addresses, the latest first.
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LAUNCHING_LAUNCHER_H_
