// Starts one routine of one session: as a graph where it can, and otherwise,
// after logging why, on the stream.
//
// A graph holds fixed addresses. A caller whose tensors move gets a new graph,
// and the last few are kept, so alternating between buffers costs nothing.

#ifndef SLUICE_BACKENDS_CUDA_LAUNCHER_H_
#define SLUICE_BACKENDS_CUDA_LAUNCHER_H_

#include <cuda.h>

#include <list>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/code.h"
#include "sluice/backends/cuda/command.h"
#include "sluice/backends/cuda/gpu.h"
#include "sluice/backends/cuda/mailbox.h"
#include "sluice/backends/cuda/memory.h"
#include "sluice/backends/cuda/queue.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/host_link.h"
#include "sluice/backends/trace.h"

namespace sluice::cuda {

class Launcher {
 public:
  static constexpr int kKeptGraphs = 4;

  // `routine` is one of those in `code`.
  Launcher(const Gpu& gpu, const Code& code, const Routine& routine,
           CudaOptions::Mode mode)
      : gpu_(gpu),
        code_(code),
        routine_(routine),
        uses_graph_(mode == CudaOptions::Mode::kGraph && !routine.empty()) {}

  // Makes the graph for these addresses ahead of its first launch. Draws it
  // into the file `dot_path`, if one is given, even if the driver refuses it.
  absl::Status Prepare(const Bases& bases, const std::string& dot_path = "");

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
  };

  void FallBack(const absl::Status& reason);

  const Gpu& gpu_;
  const Code& code_;
  const Routine& routine_;
  bool uses_graph_;
  std::list<Graph> graphs_;  // The last used first.
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LAUNCHER_H_
