// What `schedule` says about a program on a GPU, which need not be there.

#ifndef SLUICE_TOOLS_CLI_GPU_PLAN_H_
#define SLUICE_TOOLS_CLI_GPU_PLAN_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/commands/launch_counts.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/memory_report.h"
#include "sluice/backends/session_options.h"
#include "sluice/ir/program.h"
#include "sluice/tools/cli/json.h"

namespace sluice::cli {

struct GpuPlan {
  std::string gpu;
  bool is_described = false;
  MemoryReport memory;
  std::vector<cuda::LaunchCounts> counts;  // As CountLaunches gives them.

  // Both leave out the memory.
  Json ToJson() const;
  std::string ToText() const;
};

// For options.device, or for a described H100 if the machine has no GPU.
absl::StatusOr<GpuPlan> PlanForGpu(const Program& program,
                                   const SessionOptions& options,
                                   const lowering::LowerOptions& how);

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_GPU_PLAN_H_
