#include "sluice/tests/backends/cuda/kernels/program_kernels.h"

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/kernels/generate.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/lowering/plan.h"
#include "sluice/backends/lowering/target.h"
#include "sluice/ir/program.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

class AbsentGpu final : public lowering::Target {
 public:
  int64_t alignment() const override { return kBufferAlignment; }
  bool FusesRows(int64_t row_count, int64_t row_length) const override {
    return cuda::FusesRows(row_count, row_length, Chip());
  }
  std::optional<lowering::Needs> Query(const lowering::Work& work) override {
    const lowering::LibraryStep* step =
        std::get_if<lowering::MatMulStep>(&work);
    if (step == nullptr) step = std::get_if<lowering::ConvStep>(&work);
    if (step != nullptr && !IsFloat(step->output.dtype)) return std::nullopt;
    return lowering::Needs{.workspace_bytes = WorkspaceBytes(work, Chip())};
  }
};

}  // namespace

absl::StatusOr<std::vector<Kernel>> KernelsOf(const Program& program) {
  AbsentGpu target;
  SLUICE_ASSIGN_OR_RETURN(const lowering::Plan plan, Lower(program, target));
  std::vector<Kernel> kernels;
  std::vector<const lowering::Block*> blocks = {&plan.setup, &plan.load,
                                                &plan.run, &plan.store};
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (const lowering::Step& step : blocks[i]->steps) {
      if (const auto* branch = std::get_if<lowering::IfStep>(&step.work)) {
        blocks.insert(blocks.end(), {&branch->then_block, &branch->else_block});
      } else if (const auto* loop =
                     std::get_if<lowering::LoopStep>(&step.work)) {
        blocks.push_back(&loop->body);
      } else if (IsGenerated(step.work)) {
        SLUICE_ASSIGN_OR_RETURN(
            const std::vector<KernelLaunch> launches,
            GenerateLaunches(step.work, step.workspace, Chip()));
        for (const KernelLaunch& launch : launches) {
          kernels.push_back(launch.kernel);
        }
      }
    }
  }
  return kernels;
}

}  // namespace sluice::cuda
