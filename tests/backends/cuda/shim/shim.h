// Runs CUDA C on the host: g++ compiles the text that NVRTC would get.
//
// Blocks run one after another. The threads of a block are fibers, which take
// turns at barriers and shuffles. Launches are one-dimensional, and shuffles
// take the whole warp. This says nothing about speed or about how the device
// rounds transcendental functions.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_SHIM_SHIM_H_
#define SLUICE_TESTS_BACKENDS_CUDA_SHIM_SHIM_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"

namespace sluice::cuda {

// An atomic access to a word that a kernel shares with the host.
struct HostAccess {
  uint32_t* word = nullptr;
  bool ordered = false;            // An acquire or a release.
  std::optional<uint32_t> stored;  // None for a load.
};

struct HostLaunch {
  uint32_t blocks = 1;
  uint32_t threads = 1;
  // As for cuLaunchKernel: the address of each parameter's value. Device
  // pointers are host pointers.
  void* const* parameters = nullptr;
  // Runs blocks and threads from the last to the first. A missing barrier often
  // shows in only one of the orders.
  bool reverse = false;
  // Skips the blocks before this one, to try the end of a huge grid.
  uint32_t first_block = 0;
  // If set, is asked before each access that a generated kernel makes to global
  // memory. A refusal fails the launch.
  std::function<bool(const void* address, size_t bytes, bool write)> may_access;
  // If set, is also asked about each read that comes before AwaitInputs.
  std::function<bool(const void* address)> may_read_early;
  // Receives cudaGraphSetConditional. If unset, such a call fails the launch.
  std::function<void(uint64_t handle, uint32_t value)> set_conditional;
  // Performs such an access and gives the word's value, or fails the launch. If
  // unset, the word is ordinary memory.
  std::function<std::optional<uint32_t>(const HostAccess&)> reach_host;
};

// Stays valid until the process ends.
struct HostKernel {
  std::string name;
  std::vector<size_t> parameter_sizes;
  uint32_t max_threads = 1024;  // From __launch_bounds__.
  void (*entry)(void* const* parameters) = nullptr;

  // Fails on a launch beyond the limits, a deadlock, and a misaligned or
  // refused access. Launches from several threads take turns.
  absl::Status Run(const HostLaunch& launch) const;
};

// Every `extern "C" __global__` function of a translation unit. Each call of
// g++ costs about a tenth of a second, so large modules pay. Results are kept
// by source text, for the life of the process.
absl::StatusOr<const std::vector<HostKernel>*> CompileForHost(
    std::string_view source);

// A stand-in for NVRTC whose images are the source text, ending in a zero byte,
// for a simulated cuModuleLoadData to hand to CompileForHost. Its version
// differs from every real one, so the two never share a cache entry.
const Nvrtc& PassThroughNvrtc();
// How many modules it has been asked to compile in this process.
int64_t PassThroughCompilations();

}  // namespace sluice::cuda

#endif  // SLUICE_TESTS_BACKENDS_CUDA_SHIM_SHIM_H_
