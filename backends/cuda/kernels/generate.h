// From the steps of a plan to kernel launches.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_GENERATE_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_GENERATE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {

// Whether GenerateLaunches takes this step: any fused step, scan, sort, scatter
// or attention, and those products and convolutions that the libraries would do
// less well.
bool IsGenerated(const lowering::Work& work, bool allow_tf32);

// The launches that do such a step when they run one after another. `workspace`
// is aligned as a buffer is, and holds WorkspaceBytes. `constants` marks, by
// buffer, those that no kernel of the same graph writes.
absl::StatusOr<std::vector<KernelLaunch>> GenerateLaunches(
    const lowering::Work& work, lowering::Address workspace, const Chip& chip,
    const std::vector<bool>& constants = {});

// For lowering::Target.
int64_t WorkspaceBytes(const lowering::Work& work, const Chip& chip);
bool FusesRows(int64_t row_count, int64_t row_length, const Chip& chip);
bool TakesAttention(DType dtype, int64_t key_width, int64_t value_width);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_GENERATE_H_
