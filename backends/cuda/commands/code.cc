#include "sluice/backends/cuda/commands/code.h"

#include <cuda.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/kernels/compiler/compiler.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/kernel/binding.h"
#include "sluice/backends/kernel/code.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

absl::Status DumpSource(const std::filesystem::path& folder,
                        absl::Span<const Kernel> kernels) {
  std::error_code ignored;  // Writing then fails too.
  std::filesystem::create_directories(folder, ignored);
  const std::filesystem::path path = folder / "kernels.cu";
  std::ofstream file(path);
  file << ModuleSource(kernels);
  file.close();
  if (file.good()) return absl::OkStatus();
  return InvalidArgument("cannot write ", Quoted(path.string()));
}

// Each once, in order of first use. The links of a chain are not among them.
std::vector<Function*> CalledFunctions(Translation& translation) {
  std::vector<Function*> functions;
  absl::flat_hash_set<Function*> seen;
  const auto note = [&](const KernelCalls& calls) {
    for (const KernelCall& call : calls) {
      if (seen.insert(call.function).second) functions.push_back(call.function);
    }
  };
  for (Forms* forms : translation.all_forms()) {
    for (Routine* routine : {&forms->on_stream, &forms->in_graph}) {
      ForEachCommand(*routine, [&](Command& command) {
        if (const auto* calls = std::get_if<KernelCalls>(&command.action)) {
          note(*calls);
        } else if (const auto* loop = std::get_if<Loop>(&command.action)) {
          note(loop->feed.after);
          if (loop->numbers_slice != nullptr) note({{loop->numbers_slice}});
        } else if (const auto* transfer =
                       std::get_if<Transfer>(&command.action)) {
          note(transfer->before);
          note(transfer->after);
        }
      });
    }
  }
  return functions;
}

class Loader {
 public:
  Loader(const Gpu& gpu, std::vector<Owned<CUmodule>>& modules)
      : gpu_(gpu), modules_(modules) {}

  absl::Status LoadGenerated(absl::Span<Function* const> functions,
                             const Nvrtc& nvrtc, const CudaOptions& options) {
    std::vector<Kernel> kernels;
    kernels.reserve(functions.size());
    for (Function* function : functions)
      kernels.push_back(std::move(function->kernel));
    if (!options.dump_directory.empty()) {
      SLUICE_RETURN_IF_ERROR(DumpSource(options.dump_directory, kernels));
    }
    const CompileOptions how = {
        .architecture = gpu_.info().architecture,
        .cache_folder = options.cache_directory.has_value()
                            ? std::filesystem::path(*options.cache_directory)
                            : DefaultCacheFolder()};
    SLUICE_ASSIGN_OR_RETURN(const std::vector<CompiledModule> modules,
                            CompileKernels(nvrtc, kernels, how));
    const auto* next = functions.begin();
    for (const CompiledModule& module : modules) {
      SLUICE_ASSIGN_OR_RETURN(CUmodule loaded, Load(module.image.c_str()));
      for (const std::string& name : module.kernel_names) {
        SLUICE_RETURN_IF_ERROR(gpu_.driver().ModuleGetFunction(
            &(*next++)->handle, loaded, name.c_str()));
      }
    }
    return absl::OkStatus();
  }

  absl::Status LoadUsers(const internal::KernelCode& kernel,
                         Function& function) {
    if (kernel.cuda_image == nullptr) {
      return InvalidArgument("it was built without CUDA");
    }
    CUmodule& module = users_modules_[kernel.cuda_image];
    if (module == nullptr) {
      SLUICE_ASSIGN_OR_RETURN(module, Load(kernel.cuda_image));
    }
    return gpu_.driver().ModuleGetFunction(&function.handle, module,
                                           kernel.cuda_entry);
  }

 private:
  // `image` is a cubin, a fatbin or PTX.
  absl::StatusOr<CUmodule> Load(const void* image) {
    CUmodule module = nullptr;
    SLUICE_RETURN_IF_ERROR(gpu_.driver().ModuleLoadData(&module, image));
    modules_.push_back(gpu_.Own(module, [&gpu = gpu_](CUmodule owned) {
      return gpu.driver().ModuleUnload(owned);
    }));
    return module;
  }

  const Gpu& gpu_;
  std::vector<Owned<CUmodule>>& modules_;
  std::map<const void*, CUmodule> users_modules_;  // By image.
};

}  // namespace

absl::StatusOr<Code> LoadCode(Translation translation,
                              absl::Span<const sluice::Kernel> users_kernels,
                              const Gpu& gpu, const Nvrtc& nvrtc,
                              const CudaOptions& options) {
  Code code = {std::move(translation)};
  if (options.mode == CudaOptions::Mode::kStream) {
    for (Forms* forms : code.all_forms()) forms->in_graph.clear();
  }
  Loader loader(gpu, code.modules);
  std::vector<Function*> generated;
  for (Function* function : CalledFunctions(code)) {
    if (!function->is_users) {
      generated.push_back(function);
      continue;
    }
    const std::string& name = function->kernel.name;
    SLUICE_RETURN_IF_ERROR(Annotate(
        loader.LoadUsers(internal::FindKernel(users_kernels, name), *function),
        "kernel ", Quoted(name)));
  }
  SLUICE_RETURN_IF_ERROR(loader.LoadGenerated(generated, nvrtc, options));
  return code;
}

}  // namespace sluice::cuda
