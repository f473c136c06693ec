// How a session is to be made.

#ifndef SLUICE_BACKENDS_SESSION_OPTIONS_H_
#define SLUICE_BACKENDS_SESSION_OPTIONS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "sluice/backends/buffer_view.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/device.h"
#include "sluice/backends/kernel/kernel.h"
#include "sluice/backends/replicas.h"
#include "sluice/ir/program_family.h"
#include "sluice/scheduler/problem.h"

namespace sluice {

struct SessionOptions {
  Device device = Device::Cpu();
  // The most CPU threads that work on a run, the caller's among them. 0 means
  // one for each core that the process may use.
  int threads = 0;
  // How hard to search for the order and the arena with the fewest bytes.
  scheduler::Effort effort = scheduler::Effort::kDefault;
  // The bytes that the arena may take. Below what ordering alone reaches, some
  // ops are split into slices, and some tensors are computed again instead of
  // kept. A program that still cannot fit is refused before anything is
  // allocated.
  std::optional<int64_t> memory_budget;
  // The caller's memory to use as the arena: of any type, on `device`, aligned
  // to 64 bytes on the CPU and 256 on a GPU. Its size is also a budget. It
  // keeps nothing between calls, so sessions that take turns may share one.
  std::optional<BufferView> arena;
  // The code of the users' kernels that the program launches.
  std::vector<Kernel> kernels;
  CudaOptions cuda;

  // Caps MemoryReport::session_bytes(): all that the session holds on its
  // device. Weights that do not fit are read in each run as they are needed,
  // from their file on the CPU and from host memory on a GPU.
  std::optional<int64_t> total_memory = std::nullopt;

  // Whether ops may run over slices of their tensors to meet a budget, which
  // can change the last bits of their results.
  bool allow_splitting = true;

  // For a ProgramFamily: {{"length", {1, 512}}}. A run outside them is refused.
  // If every size has an upper bound, Session::memory() holds for all runs.
  std::map<std::string, SizeRange> bounds = {};

  // For a ProgramFamily: how many plans a session and its forks keep. The one
  // that has gone unused for longest makes way.
  int max_cached_plans = 64;

  // For debugging. Both make runs slower and need more memory.

  // A run stops at the first op that makes a NaN or an infinity from finite
  // operands, or gets an index out of range. It fails with the op's name.
  bool check = false;
  // The tensors that Session::Watched is to give: ops as a listing names them,
  // scopes for their last op, inputs or weights. "GRAPH:NAME" chooses a graph.
  std::vector<std::string> watch = {};

  // For a program with collectives.

  // 0 means all the processes that were launched, and 1 this one alone. Only
  // planning takes a number that was not launched.
  int replicas = 0;
  Sharding sharding = Sharding::kNone;
  // How long to wait for another replica before giving it up for dead.
  absl::Duration replica_timeout = kReplicaTimeout;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_OPTIONS_H_
