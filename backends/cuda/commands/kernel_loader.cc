#include "sluice/backends/cuda/commands/kernel_loader.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/kernels/compiler/compiler.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/kernel/code.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

KernelLoader::KernelLoader(const Gpu& gpu, const Nvrtc& nvrtc,
                           const CudaOptions& options, size_t kept)
    : gpu_(gpu),
      nvrtc_(nvrtc),
      how_{.architecture = gpu.info().architecture,
           .cache_folder = options.cache_directory.has_value()
                               ? std::filesystem::path(*options.cache_directory)
                               : DefaultCacheFolder()},
      kept_(kept) {}

absl::StatusOr<std::vector<LoadedKernel>> KernelLoader::Generated(
    absl::Span<const Kernel> kernels) {
  const absl::Cleanup forget = [&] {
    generated_.KeepLatest(std::max(kept_, kernels.size()));
  };
  std::vector<Kernel> missing;
  for (const Kernel& kernel : kernels) {
    const Known* known = generated_.Find(kernel.name);
    if (known == nullptr) {
      missing.push_back(kernel);
    } else if (known->source != kernel.source) {
      return absl::InternalError(
          absl::StrCat("two different kernels are called ", kernel.name));
    }
  }
  SLUICE_RETURN_IF_ERROR(CompileAndLoad(missing));
  std::vector<LoadedKernel> loaded;
  loaded.reserve(kernels.size());
  for (const Kernel& kernel : kernels) {
    loaded.push_back(generated_.Find(kernel.name)->loaded);
  }
  return loaded;
}

absl::Status KernelLoader::CompileAndLoad(absl::Span<const Kernel> kernels) {
  SLUICE_ASSIGN_OR_RETURN(const std::vector<CompiledModule> modules,
                          CompileKernels(nvrtc_, kernels, how_));
  const Kernel* next = kernels.begin();
  for (const CompiledModule& module : modules) {
    LoadedKernel loaded;
    SLUICE_ASSIGN_OR_RETURN(loaded.module, LoadModule(module.image.c_str()));
    for (const std::string& name : module.kernel_names) {
      SLUICE_RETURN_IF_ERROR(gpu_.driver().ModuleGetFunction(
          &loaded.handle, loaded.module.get(), name.c_str()));
      generated_.Add(name, {(next++)->source, loaded});
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<LoadedKernel> KernelLoader::Users(
    const internal::KernelCode& kernel) {
  if (kernel.cuda_image == nullptr) {
    return InvalidArgument("it was built without CUDA");
  }
  SharedModule& module = users_modules_[kernel.cuda_image];
  if (module == nullptr) {
    SLUICE_ASSIGN_OR_RETURN(module, LoadModule(kernel.cuda_image));
  }
  LoadedKernel loaded = {.module = module};
  SLUICE_RETURN_IF_ERROR(gpu_.driver().ModuleGetFunction(
      &loaded.handle, module.get(), kernel.cuda_entry));
  return loaded;
}

absl::StatusOr<SharedModule> KernelLoader::LoadModule(const void* image) const {
  CUmodule module = nullptr;
  SLUICE_RETURN_IF_ERROR(gpu_.driver().ModuleLoadData(&module, image));
  return SharedModule(gpu_.Own(module, [&gpu = gpu_](CUmodule owned) {
    return gpu.driver().ModuleUnload(owned);
  }));
}

}  // namespace sluice::cuda
