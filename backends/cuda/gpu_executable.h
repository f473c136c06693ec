// Runs a plan's code on a GPU, over the memory that a session gives it.

#ifndef SLUICE_BACKENDS_CUDA_GPU_EXECUTABLE_H_
#define SLUICE_BACKENDS_CUDA_GPU_EXECUTABLE_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/commands/code.h"
#include "sluice/backends/cuda/gpu_allocator.h"
#include "sluice/backends/cuda/libraries/collectives.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/executable.h"

namespace sluice::cuda {

// A caller's device tensor of this size may be used where it lies, if it is
// aligned as a buffer must be. Copying a smaller one takes microseconds, which
// no graph of its own would repay.
inline constexpr int64_t kInPlaceBytes = 1 << 20;

// `code` was made from `plan`. `allocator` and `options` must outlive the
// result.
absl::StatusOr<std::unique_ptr<CompiledPlan>> MakeCompiledPlan(
    const GpuAllocator& allocator, const CudaOptions& options,
    const lowering::Plan& plan, Code code,
    const std::optional<GpuCollectives>& collectives, bool allow_threads);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_GPU_EXECUTABLE_H_
