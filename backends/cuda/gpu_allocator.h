// A GPU's memory, as a session allocates it.

#ifndef SLUICE_BACKENDS_CUDA_GPU_ALLOCATOR_H_
#define SLUICE_BACKENDS_CUDA_GPU_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/session/allocator.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

class GpuAllocator final : public Allocator {
 public:
  explicit GpuAllocator(std::shared_ptr<const Gpu> gpu)
      : gpu_(std::move(gpu)) {}

  const Gpu& gpu() const { return *gpu_; }

  const void* space() const override { return gpu_->context(); }
  int64_t alignment() const override { return kBufferAlignment; }

  absl::StatusOr<Allocation> Allocate(
      int64_t bytes, std::string_view /*purpose*/) const override {
    // Weights may outlast the session that made them, so they keep its Gpu.
    struct Held {
      std::shared_ptr<const Gpu> gpu;
      DeviceMemory memory;
    };
    const auto held = std::make_shared<Held>(Held{gpu_});
    SLUICE_RETURN_IF_ERROR(gpu_->Enter([&] {
      SLUICE_ASSIGN_OR_RETURN(held->memory, cuda::Allocate(*gpu_, bytes));
      return absl::OkStatus();
    }));
    return Allocation(held, static_cast<std::byte*>(held->memory.get()));
  }

  absl::Status CheckRoom(int64_t bytes) const override {
    return gpu_->Enter([&] { return cuda::CheckRoom(*gpu_, bytes); });
  }

 private:
  std::shared_ptr<const Gpu> gpu_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_GPU_ALLOCATOR_H_
