// What the graph of a run is made of. Counting needs no GPU.

#ifndef SLUICE_BACKENDS_CUDA_COMMANDS_LAUNCH_COUNTS_H_
#define SLUICE_BACKENDS_CUDA_COMMANDS_LAUNCH_COUNTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/chip_target.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cuda {

// Every body counts once, however often it runs.
struct LaunchCounts {
  std::string name;  // Of the loop. It holds users' text.
  int64_t kernels = 0;
  int64_t library_calls = 0;
  int64_t conditional_nodes = 0;
};

// Those of the whole run, and then those of each loop's body.
absl::StatusOr<std::vector<LaunchCounts>> CountLaunches(
    const lowering::Plan& plan, const ChipTarget& target);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_COMMANDS_LAUNCH_COUNTS_H_
