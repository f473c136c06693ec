// Constants that stay in pinned host memory, where the GPU can reach them.

#ifndef SLUICE_BACKENDS_CUDA_HOST_WEIGHTS_H_
#define SLUICE_BACKENDS_CUDA_HOST_WEIGHTS_H_

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/allocator.h"

namespace sluice::cuda {

class HostWeights {
 public:
  // Copies the data of the plan's buffers of this kind.
  static absl::StatusOr<HostWeights> Pin(const Gpu& gpu,
                                         const lowering::Plan& plan,
                                         lowering::Buffer::Kind kind);

  // Gives those buffers the addresses at which the device sees them.
  void Place(Addresses& addresses) const;

 private:
  Owned<void*> memory_;
  std::vector<std::pair<int, std::byte*>> places_;  // With their buffers.
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_HOST_WEIGHTS_H_
