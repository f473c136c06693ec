#include "sluice/tests/backends/cuda/kernels/program_kernels.h"

#include <memory>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/chip_target.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/commands/translate.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/ir/program.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

absl::StatusOr<std::vector<Kernel>> KernelsOf(const Program& program,
                                              const Chip& chip) {
  ChipTarget target(chip, /*allow_tf32=*/false);
  SLUICE_ASSIGN_OR_RETURN(const lowering::Plan plan, Lower(program, target));
  const auto no_algorithm = [](const lowering::Work&) {
    return std::shared_ptr<Algorithm>();
  };
  SLUICE_ASSIGN_OR_RETURN(Translation translation,
                          Translate(plan, target, no_algorithm));
  std::vector<Kernel> kernels;
  for (Forms* forms : translation.all_forms()) {
    ForEachCommand(forms->in_graph, [&](Command& command) {
      const auto* calls = std::get_if<KernelCalls>(&command.action);
      if (calls == nullptr) return;
      for (const KernelCall& call : *calls) {
        if (!call.function->is_users) kernels.push_back(call.function->kernel);
      }
    });
  }
  return kernels;
}

}  // namespace sluice::cuda
