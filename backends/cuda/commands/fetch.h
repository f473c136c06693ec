// Fetch steps, which read late constants from pinned host memory.

#ifndef SLUICE_BACKENDS_CUDA_COMMANDS_FETCH_H_
#define SLUICE_BACKENDS_CUDA_COMMANDS_FETCH_H_

#include <optional>

#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cuda {

// For adjacent bytes at a place that is known before the run.
std::optional<HostCopy> AsHostCopy(const lowering::FetchStep& step);

// For any fetch: a kernel that reads across the bus.
lowering::FusedStep AsFusedStep(const lowering::FetchStep& step);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_COMMANDS_FETCH_H_
