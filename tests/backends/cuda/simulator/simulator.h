// A CUDA driver, cuBLASLt, cuDNN and NCCL that run on the host, for tests.
//
// They hold their caller to the documented rules, and are as unhelpful as those
// allow: a stream does nothing until it is waited for, a graph's
// nodes run in a random order that respects only its edges, and new memory and
// workspaces hold rubbish. Kernels run under the shim with every access
// checked, and library calls are computed from their descriptors alone. It says
// nothing about speed.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_SIMULATOR_H_
#define SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_SIMULATOR_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/toolkit.h"
#include "sluice/backends/kernel/loops.h"

namespace sluice::cuda {
namespace simulation {
struct World;
}  // namespace simulation

// The host cannot run a fatbin, so a test supplies each of its functions.
struct FatbinKernel {
  size_t parameter_bytes = 0;
  void (*run_thread)(const int64_t* words, internal::GridThread) = nullptr;
};

// The machine. Tests may change it between calls.
struct SimulatedMachine {
  int driver_version = 13000;
  int gpu_count = 1;
  int architecture = 90;
  Chip chip;
  int64_t memory_bytes = int64_t{1} << 30;
  std::map<std::string, FatbinKernel> fatbin_kernels;  // By function name.
  // A kernel that waits longer for the host is ended: by the watchdog, if there
  // is one, and otherwise so that a deadlock fails its test.
  absl::Duration patience = absl::Seconds(20);
  bool has_watchdog = false;

  // The call with this number, as fallible_calls() counts, fails.
  int64_t failing_call = -1;
  // Every call of this function ("cuInit") fails.
  std::string failing_function;
  // Under capture, a matrix product also records a node that no body may hold.
  bool captures_allocation = false;
  // The libraries offer algorithms of two ranks, and refuse this many of those
  // ranks when they are called.
  int refused_ranks = 0;
  // A matrix product fails under capture too if its result is not on the
  // device.
  bool checks_captured_addresses = false;
  bool refuses_programmatic_edges = false;
  // A collective waits, as for a replica that has died, until it is aborted.
  bool loses_peer = false;
  // What another thread does whenever a capture has begun.
  std::function<void()> while_capturing;

  // Faults that a backend might have, to show that they would be noticed.
  // Of the edges added from now on, the one with this number is lost.
  int64_t lost_edge = -1;
  bool misreads_transposition = false;  // Of a square first operand.
  bool ignores_memory_order = false;    // Acquires and releases are relaxed.
};

// Only one may exist at a time, and it must outlive what uses its toolkit.
class Simulator {
 public:
  explicit Simulator(uint32_t seed = 1);
  ~Simulator();

  SimulatedMachine& machine();
  Toolkit toolkit();

  // cuCtxSynchronize. While a stream is capturing, it fails and breaks that.
  bool WaitForDevice();
  // Whether a thread is inside cuModuleLoadData, where it waits for the device
  // to be idle and holds up every other call.
  bool is_loading_module() const;

  // By name ("cuGraphLaunch"), how often each function has been called.
  std::map<std::string, int64_t>& calls();
  // Of the functions that may fail: all but those that release something.
  int64_t fallible_calls() const;
  int64_t allocated_bytes() const;
  int64_t kernels_run() const;  // Other than the libraries'.
  // How often kernels have reached across the bus.
  int64_t host_accesses() const;

  // The rules broken since this was last called.
  std::vector<std::string> TakeViolations();
  // What has been created and not destroyed.
  std::vector<std::string> Leaks() const;

 private:
  std::unique_ptr<simulation::World> world_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_SIMULATOR_H_
