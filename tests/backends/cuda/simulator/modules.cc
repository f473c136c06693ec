// Modules hold CUDA C text, and their kernels run under the shim.

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "sluice/tests/backends/cuda/shim/shim.h"
#include "sluice/tests/backends/cuda/simulator/engine.h"
#include "sluice/tests/backends/cuda/simulator/graphs.h"
#include "sluice/tests/backends/cuda/simulator/world.h"

namespace sluice::cuda::simulation {
namespace {

struct Module : Object {
  std::string source;
  bool is_fatbin = false;
};

struct Function : Object {
  std::string name;
  // For a fatbin's function: its limits, and what runs in its place.
  HostKernel declared;
  FatbinKernel stand_in;
};

// A kernel's name holds a digest of its text, so one serves every module. The
// host's compiler is slow to start, so it waits until a kernel is needed, and
// then gets all that have been loaded.
class HostCode {
 public:
  void Add(std::string_view module) {
    constexpr std::string_view kHead = "extern \"C\" __global__";
    const std::vector<std::string_view> pieces = absl::StrSplit(module, kHead);
    for (size_t i = 1; i < pieces.size(); ++i) {
      const std::string_view kernel = absl::StripAsciiWhitespace(pieces[i]);
      if (!seen_.emplace(kernel).second) continue;
      absl::StrAppend(&by_prelude_[std::string(pieces[0])], kHead, pieces[i]);
    }
  }

  // Null if it does not compile.
  const HostKernel* Find(const std::string& name) {
    if (compiled_.contains(name)) return compiled_[name];
    for (const auto& [prelude, text] : std::exchange(by_prelude_, {})) {
      const auto kernels = CompileForHost(prelude + text);
      if (!kernels.ok()) {
        Violate(name, kernels.status().message());
        continue;
      }
      for (const HostKernel& kernel : **kernels)
        compiled_[kernel.name] = &kernel;
    }
    return compiled_[name];
  }

 private:
  std::set<std::string> seen_;
  std::map<std::string, std::string> by_prelude_;
  std::map<std::string, const HostKernel*> compiled_;
};

HostCode& TheHostCode() {
  static absl::NoDestructor<HostCode> code;
  return *code;
}

const HostKernel* KernelOf(CUfunction handle) {
  const auto function = TheWorld().Find<Function>(handle);
  if (function == nullptr) return nullptr;
  if (function->stand_in.run_thread != nullptr) return &function->declared;
  return TheHostCode().Find(function->name);
}

CUresult CheckLaunch(const CUDA_KERNEL_NODE_PARAMS_v2& launch) {
  SLUICE_RULE(!Contexts().empty());
  const HostKernel* kernel = KernelOf(launch.func);
  SLUICE_RULE(kernel != nullptr);
  SLUICE_RULE(launch.gridDimX >= 1 && launch.gridDimX <= INT32_MAX);
  SLUICE_RULE(launch.blockDimX >= 1 && launch.blockDimX <= kernel->max_threads);
  // The shim does no more.
  SLUICE_RULE(launch.gridDimY == 1 && launch.gridDimZ == 1);
  SLUICE_RULE(launch.blockDimY == 1 && launch.blockDimZ == 1);
  SLUICE_RULE(launch.sharedMemBytes == 0 && launch.extra == nullptr);
  size_t parameter_bytes = 0;
  for (const size_t size : kernel->parameter_sizes) {
    parameter_bytes += size;
  }
  SLUICE_RULE(parameter_bytes <= 4096);
  SLUICE_RULE(parameter_bytes == 0 || launch.kernelParams != nullptr);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult ModuleLoadData(CUmodule* module, const void* image) {
  SLUICE_RULE(!Contexts().empty());
  AwaitIdleDevice();
  auto loaded = std::make_shared<Module>();
  loaded->is_fatbin = std::memcmp(image, "\x50\xed\x55\xba", 4) == 0;
  if (loaded->is_fatbin) {
    SLUICE_RULE(reinterpret_cast<uintptr_t>(image) % 8 == 0);
    // The header of 16 bytes ends with the size of the rest.
    loaded->source.assign(static_cast<const char*>(image),
                          16 + static_cast<const uint64_t*>(image)[1]);
  } else {
    loaded->source = static_cast<const char*>(image);
    TheHostCode().Add(loaded->source);
  }
  *module = TheWorld().Add<CUmodule>(loaded);
  return CUDA_SUCCESS;
}

CUresult ModuleUnload(CUmodule module) {
  SLUICE_RULE(!Contexts().empty());
  SLUICE_RULE(TheWorld().Destroy<Module>(module));
  return CUDA_SUCCESS;
}

CUresult ModuleGetFunction(CUfunction* function, CUmodule module,
                           const char* name) {
  const auto loaded = TheWorld().Find<Module>(module);
  SLUICE_RULE(loaded != nullptr);
  SLUICE_RULE(absl::StrContains(loaded->source, absl::StrCat(name, "(")));
  auto found = std::make_shared<Function>();
  found->name = name;
  if (loaded->is_fatbin) {
    SLUICE_RULE(TheWorld().machine.fatbin_kernels.contains(name));
    found->stand_in = TheWorld().machine.fatbin_kernels[name];
    found->declared = {name, {found->stand_in.parameter_bytes}};
    // As its PTX declares the parameter.
    SLUICE_RULE(absl::StrContains(
        loaded->source,
        absl::StrCat(name, "_param_0[", found->stand_in.parameter_bytes, "]")));
  }
  *function = TheWorld().Add<CUfunction>(found, loaded.get());
  return CUDA_SUCCESS;
}

bool AwaitsInputs(CUfunction function) {
  return TheWorld().Find<Function>(function)->stand_in.run_thread == nullptr;
}

Task KernelTask(const CUDA_KERNEL_NODE_PARAMS_v2& launch) {
  if (CheckLaunch(launch) != CUDA_SUCCESS) return nullptr;
  const HostKernel* kernel = KernelOf(launch.func);
  std::vector<std::vector<std::byte>> values;
  for (const size_t size : kernel->parameter_sizes) {
    const auto* value =
        static_cast<const std::byte*>(launch.kernelParams[values.size()]);
    values.emplace_back(value, value + size);
  }
  return [launch, kernel, values]() mutable {
    World& world = TheWorld();
    const auto function = world.Find<Function>(launch.func);
    if (function == nullptr) {
      Violate("a kernel", "its module was unloaded before it ran");
      return false;
    }
    ++world.kernels_run;
    if (const auto run_thread = function->stand_in.run_thread) {
      for (uint32_t block = launch.gridDimX; block-- > 0;) {
        for (uint32_t thread = 0; thread < launch.blockDimX; ++thread) {
          run_thread(reinterpret_cast<const int64_t*>(values[0].data()),
                     {block, launch.gridDimX, thread, launch.blockDimX});
        }
      }
      return true;
    }
    std::vector<void*> parameters;
    parameters.reserve(values.size());
    for (auto& value : values) parameters.push_back(value.data());
    const absl::Time start = absl::Now();
    const absl::Status status =
        kernel->Run({.blocks = launch.gridDimX,
                     .threads = launch.blockDimX,
                     .parameters = parameters.data(),
                     .reverse = world.random() % 2 == 0,
                     .may_access =
                         [&](const void* address, size_t bytes, bool write) {
                           if (!world.OnDevice(address, bytes))
                             return IsMapped(address, bytes);
                           if (write)
                             world.AllocationAt(address).written_in =
                                 world.graph_launches;
                           return true;
                         },
                     // Any earlier kernel of a graph may still be running.
                     .may_read_early =
                         [&](const void* address) {
                           return !GraphIsRunning() ||
                                  (world.OnDevice(address, 1) &&
                                   world.AllocationAt(address).written_in !=
                                       world.graph_launches);
                         },
                     .set_conditional = SetConditional,
                     .reach_host =
                         [&](const HostAccess& access) {
                           ++world.host_accesses;
                           return ReachHost(access, start);
                         }});
    if (!status.ok()) Violate(kernel->name, status.message());
    return status.ok();
  };
}

CUresult LaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                      unsigned grid_z, unsigned block_x, unsigned block_y,
                      unsigned block_z, unsigned shared_bytes, CUstream stream,
                      void** parameters, void** extra) {
  Task task = KernelTask({function, grid_x, grid_y, grid_z, block_x, block_y,
                          block_z, shared_bytes, parameters, extra});
  return task && Submit(stream, std::move(task)) ? CUDA_SUCCESS : kRejected;
}

}  // namespace sluice::cuda::simulation
