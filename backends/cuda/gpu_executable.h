// A plan with its device memory.
//
// A session holds three allocations, all made before its first run: the
// weights, which its forks share; the arena; and its state, which is the
// variables and a device copy of each input and output.

#ifndef SLUICE_BACKENDS_CUDA_GPU_EXECUTABLE_H_
#define SLUICE_BACKENDS_CUDA_GPU_EXECUTABLE_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/commands/code.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/executable.h"

namespace sluice::cuda {

// A caller's device tensor of this size may be used where it lies, if it is
// aligned as a buffer must be. Copying a smaller one takes microseconds, which
// no graph of its own would repay.
inline constexpr int64_t kInPlaceBytes = 1 << 20;

// That the device has the memory for a session. `arena` is the caller's or
// null.
absl::Status CheckRoomFor(const Gpu& gpu, const lowering::Plan& plan,
                          const void* arena);

// As Backend::Compile. `options` must outlive the result and its forks.
absl::StatusOr<std::unique_ptr<Executable>> CreateExecutable(
    const Gpu& gpu, const CudaOptions& options, lowering::Plan plan, Code code,
    void* arena, bool allow_threads);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_GPU_EXECUTABLE_H_
