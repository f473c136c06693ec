// Collectives between GPUs. NCCL moves the bytes, and MPI introduces its
// members.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_COLLECTIVES_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_COLLECTIVES_H_

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "sluice/backends/collectives/peers.h"
#include "sluice/backends/collectives/watchdog.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/cuda/libraries/nccl.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cuda {

// Those of one plan.
class GpuCollectives {
 public:
  GpuCollectives(const Nccl& nccl, int gpu_index,
                 std::vector<ReplicaGroups> groups)
      : nccl_(nccl), gpu_index_(gpu_index), groups_(std::move(groups)) {}

  // It may be enqueued or captured only after Connect.
  std::shared_ptr<Algorithm> AlgorithmFor(
      const lowering::CollectiveStep& step) const;

  // On all replicas, with the GPU's context current.
  absl::Status Connect(collectives::Peers& peers) const;

  // NCCL's kernels would wait for a dead replica for ever. They are aborted if
  // `work`, which waits for the GPU, outlasts the timeout.
  absl::Status Watching(collectives::Watchdog& watchdog,
                        absl::FunctionRef<absl::Status()> work) const;

 private:
  const Nccl& nccl_;
  int gpu_index_;
  std::vector<ReplicaGroups> groups_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_COLLECTIVES_H_
