#include "sluice/backends/cuda/kernels/generate.h"

#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/launch_list.h"
#include "sluice/backends/cuda/kernels/rewrite.h"
#include "sluice/backends/cuda/kernels/shapes.h"
#include "sluice/backends/lowering/fused_step.h"
#include "sluice/backends/lowering/plan.h"
#include "sluice/backends/lowering/view.h"
#include "sluice/ir/errors.h"

namespace sluice::cuda {
namespace {

using lowering::FusedStep;
using lowering::ScanStep;
using lowering::ScatterStep;

// Some drivers crash on a kernel node with 4 KB of parameters or more.
constexpr int kMaxPointers = 511;

LaunchList Generate(const lowering::Work& work, lowering::Address workspace,
                    const Chip& chip) {
  LaunchList list(workspace, chip);
  if (const auto* scan = std::get_if<ScanStep>(&work)) {
    AddScan(*scan, list);
  } else if (const auto* scatter = std::get_if<ScatterStep>(&work)) {
    AddScatter(*scatter, list);
  } else if (const auto& step = std::get<FusedStep>(work);
             step.reduced_rank > 0) {
    AddReduction(step, list);
  } else {
    const FusedStep map = NormalizedMap(step);
    if (!AddTranspose(map, list)) AddMap(map, list);
  }
  return list;
}

}  // namespace

bool IsGenerated(const lowering::Work& work) {
  return std::holds_alternative<FusedStep>(work) ||
         std::holds_alternative<ScanStep>(work) ||
         std::holds_alternative<ScatterStep>(work);
}

absl::StatusOr<std::vector<KernelLaunch>> GenerateLaunches(
    const lowering::Work& work, lowering::Address workspace, const Chip& chip) {
  CHECK(IsGenerated(work));
  std::vector<KernelLaunch> launches = Generate(work, workspace, chip).Take();
  for (const KernelLaunch& launch : launches) {
    if (launch.arguments.size() > kMaxPointers) {
      return ResourceExhausted("a fused step has ", launch.arguments.size(),
                               " operands, and a kernel takes at most ",
                               kMaxPointers);
    }
  }
  return launches;
}

int64_t WorkspaceBytes(const lowering::Work& work, const Chip& chip) {
  const auto* fused = std::get_if<FusedStep>(&work);
  const bool may_split = fused != nullptr
                             ? fused->reduced_rank > 0
                             : std::holds_alternative<ScanStep>(work);
  return may_split ? Generate(work, {}, chip).workspace_bytes() : 0;
}

bool FusesRows(int64_t row_count, int64_t row_length, const Chip& chip) {
  // One block gets through such a row sooner than several launches would.
  constexpr int64_t kShortRow = int64_t{1} << 15;
  return row_length <= kShortRow || 2 * row_count >= chip.multiprocessors;
}

}  // namespace sluice::cuda
