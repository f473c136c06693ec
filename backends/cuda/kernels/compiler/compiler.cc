#include "sluice/backends/cuda/kernels/compiler/compiler.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/kernels/compiler/disk_cache.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

absl::Status Check(const Nvrtc& nvrtc, nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("NVRTC failed with ", nvrtc.get_error_string(result)));
}

// The newest architecture that NVRTC knows and the device can run.
absl::StatusOr<int> NearestArchitecture(const Nvrtc& nvrtc, int device) {
  int count = 0;
  SLUICE_RETURN_IF_ERROR(Check(nvrtc, nvrtc.get_num_supported_archs(&count)));
  std::vector<int> known(count);
  SLUICE_RETURN_IF_ERROR(Check(nvrtc, nvrtc.get_supported_archs(known.data())));
  int nearest = 0;
  for (int architecture : known) {
    if (architecture <= device) nearest = std::max(nearest, architecture);
  }
  if (nearest > 0) return nearest;
  return FailedPrecondition("the GPU is too old: it is sm_", device,
                            ", and NVRTC compiles for sm_",
                            absl::StrJoin(known, ", sm_"));
}

absl::StatusOr<std::string> Fetch(const Nvrtc& nvrtc, nvrtcProgram program,
                                  decltype(Nvrtc::get_ptx_size) get_size,
                                  decltype(Nvrtc::get_ptx) get) {
  size_t size = 0;
  SLUICE_RETURN_IF_ERROR(Check(nvrtc, get_size(program, &size)));
  std::string bytes(size, '\0');
  SLUICE_RETURN_IF_ERROR(Check(nvrtc, get(program, bytes.data())));
  return bytes;
}

absl::StatusOr<std::string> Compile(const Nvrtc& nvrtc,
                                    const std::string& source,
                                    const std::vector<const char*>& flags,
                                    bool cubin) {
  nvrtcProgram program = nullptr;
  SLUICE_RETURN_IF_ERROR(
      Check(nvrtc, nvrtc.create_program(&program, source.c_str(), "kernels.cu",
                                        0, nullptr, nullptr)));
  const absl::Cleanup destroy = [&] { nvrtc.destroy_program(&program); };
  const absl::Status status =
      Check(nvrtc, nvrtc.compile_program(
                       program, static_cast<int>(flags.size()), flags.data()));
  if (!status.ok()) {
    const std::string log =
        Fetch(nvrtc, program, nvrtc.get_program_log_size, nvrtc.get_program_log)
            .value_or("");
    return absl::InternalError(
        absl::StrCat(status.message(), ":\n", log.substr(0, log.find('\0'))));
  }
  return cubin ? Fetch(nvrtc, program, nvrtc.get_cubin_size, nvrtc.get_cubin)
               : Fetch(nvrtc, program, nvrtc.get_ptx_size, nvrtc.get_ptx);
}

absl::StatusOr<std::vector<Kernel>> Distinct(absl::Span<const Kernel> kernels) {
  absl::flat_hash_map<std::string_view, std::string_view> sources;
  std::vector<Kernel> distinct;
  for (const Kernel& kernel : kernels) {
    const auto [found, fresh] = sources.try_emplace(kernel.name, kernel.source);
    if (fresh) distinct.push_back(kernel);
    if (found->second != kernel.source) {
      return absl::InternalError(
          absl::StrCat("two different kernels are called ", kernel.name));
    }
  }
  return distinct;
}

}  // namespace

std::filesystem::path DefaultCacheFolder() {
  using std::filesystem::path;
  if (const char* own = std::getenv("SLUICE_CACHE_DIR")) {
    return *own == '\0' ? path() : path(own) / "kernels";
  }
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "sluice/kernels"),
        std::pair("HOME", ".cache/sluice/kernels")}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder == '/') return path(folder) / below;
  }
  return {};
}

absl::StatusOr<CompiledModule> CompileModule(const Nvrtc& nvrtc,
                                             const std::string& source,
                                             const CompileOptions& options) {
  SLUICE_ASSIGN_OR_RETURN(const int architecture,
                          NearestArchitecture(nvrtc, options.architecture));
  const bool cubin = architecture == options.architecture;
  const std::string target = absl::StrCat(
      "--gpu-architecture=", cubin ? "sm_" : "compute_", architecture);
  const std::vector<const char*> flags = {
      target.c_str(),
      "--std=c++17",
      // A product is rounded before it is added, as on the CPU.
      "--fmad=false",
      // Leaves out textures and the device runtime.
      "--minimal",
      "--disable-warnings",
      // These keep NVRTC from starting the driver and from changing the limits
      // of the process.
      "--no-cache",
      "--modify-stack-limit=false",
  };

  int major = 0;
  int minor = 0;
  SLUICE_RETURN_IF_ERROR(Check(nvrtc, nvrtc.version(&major, &minor)));
  const std::string key = absl::StrCat("NVRTC ", major, ".", minor, " ",
                                       absl::StrJoin(flags, " "), "\n", source);
  const bool caches = !options.cache_folder.empty();
  if (caches) {
    if (std::optional<std::string> image =
            ReadCacheEntry(options.cache_folder, key)) {
      return CompiledModule{.image = *std::move(image), .from_cache = true};
    }
  }
  SLUICE_ASSIGN_OR_RETURN(std::string image,
                          Compile(nvrtc, source, flags, cubin));
  if (caches) WriteCacheEntry(options.cache_folder, key, image);
  return CompiledModule{.image = std::move(image)};
}

absl::StatusOr<std::vector<CompiledModule>> CompileKernels(
    const Nvrtc& nvrtc, absl::Span<const Kernel> kernels,
    const CompileOptions& options) {
  CHECK_GT(options.batch_size, 0);
  SLUICE_ASSIGN_OR_RETURN(const std::vector<Kernel> distinct,
                          Distinct(kernels));
  const size_t size = options.batch_size;
  const auto batch = [&](size_t i) {
    return absl::MakeConstSpan(distinct).subspan(i * size, size);
  };
  std::vector<absl::StatusOr<CompiledModule>> results(
      (distinct.size() + size - 1) / size);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < results.size(); i = next++) {
      results[i] = CompileModule(nvrtc, ModuleSource(batch(i)), options);
    }
  };
  {
    // NVRTC blocks for long and needs a deep stack, which suits no task pool.
    const size_t workers =
        std::min<size_t>(std::thread::hardware_concurrency(), results.size());
    std::vector<std::jthread> helpers;
    for (size_t i = 1; i < workers; ++i) helpers.emplace_back(work);
    work();
  }

  std::vector<CompiledModule> modules;
  for (size_t i = 0; i < results.size(); ++i) {
    SLUICE_ASSIGN_OR_RETURN(CompiledModule module, std::move(results[i]));
    for (const Kernel& kernel : batch(i)) {
      module.kernel_names.push_back(kernel.name);
    }
    modules.push_back(std::move(module));
  }
  return modules;
}

}  // namespace sluice::cuda
