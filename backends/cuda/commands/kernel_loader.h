// Compiles and loads the kernels of one backend, and keeps the latest of them
// for the plans that follow.
//
// Whoever gets a kernel shares in its module. So the loader may forget any
// kernel, and a module is unloaded only when no plan needs it either.

#ifndef SLUICE_BACKENDS_CUDA_COMMANDS_KERNEL_LOADER_H_
#define SLUICE_BACKENDS_CUDA_COMMANDS_KERNEL_LOADER_H_

#include <cuda.h>

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/kernels/compiler/compiler.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/recently_used.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/kernel/code.h"

namespace sluice::cuda {

using SharedModule = std::shared_ptr<CUmod_st>;

struct LoadedKernel {
  CUfunction handle = nullptr;
  SharedModule module;
};

// For one thread at a time, inside Gpu::Enter.
class KernelLoader {
 public:
  static constexpr size_t kKeptKernels = 1024;

  // It keeps `kept` generated kernels, or all that were last asked for if those
  // are more.
  KernelLoader(const Gpu& gpu, const Nvrtc& nvrtc, const CudaOptions& options,
               size_t kept = kKeptKernels);

  // One for each of `kernels`, which must differ.
  absl::StatusOr<std::vector<LoadedKernel>> Generated(
      absl::Span<const Kernel> kernels);

  absl::StatusOr<LoadedKernel> Users(const internal::KernelCode& kernel);

 private:
  struct Known {
    std::string source;
    LoadedKernel loaded;
  };

  // Makes them all known.
  absl::Status CompileAndLoad(absl::Span<const Kernel> kernels);
  // `image` is a cubin, a fatbin or PTX.
  absl::StatusOr<SharedModule> LoadModule(const void* image) const;

  const Gpu& gpu_;
  const Nvrtc& nvrtc_;
  CompileOptions how_;
  size_t kept_;
  RecentlyUsed<std::string, Known> generated_;  // By name.
  // By image. Those are part of the executable, and so are few.
  std::map<const void*, SharedModule> users_modules_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_COMMANDS_KERNEL_LOADER_H_
