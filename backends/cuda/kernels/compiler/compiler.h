// From kernels to images that cuModuleLoadData takes.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_COMPILER_COMPILER_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_COMPILER_COMPILER_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/backends/cuda/kernels/kernel.h"

namespace sluice::cuda {

// $SLUICE_CACHE_DIR/kernels, or else sluice/kernels in $XDG_CACHE_HOME or in
// ~/.cache. Empty if SLUICE_CACHE_DIR is set but empty, or there is no home.
std::filesystem::path DefaultCacheFolder();

struct CompileOptions {
  // The device's compute capability: 90 for 9.0.
  int architecture = 90;
  // Empty for no cache. Trouble with the cache is never an error.
  std::filesystem::path cache_folder;
  // Kernels in one module. Starting NVRTC costs more than a small kernel does,
  // but only different modules compile side by side.
  int batch_size = 8;
};

struct CompiledModule {
  // A cubin, or PTX for a device that this NVRTC does not know.
  std::string image;
  std::vector<std::string> kernel_names;
  bool from_cache = false;
};

// Each distinct kernel is in exactly one of the modules.
absl::StatusOr<std::vector<CompiledModule>> CompileKernels(
    const Nvrtc& nvrtc, absl::Span<const Kernel> kernels,
    const CompileOptions& options);

// The same for a whole translation unit. `kernel_names` stays empty.
absl::StatusOr<CompiledModule> CompileModule(const Nvrtc& nvrtc,
                                             const std::string& source,
                                             const CompileOptions& options);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_COMPILER_COMPILER_H_
