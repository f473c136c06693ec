// From the steps of a plan to kernels: what each needs, and its code.

#ifndef SLUICE_BACKENDS_CPU_COMPILE_H_
#define SLUICE_BACKENDS_CPU_COMPILE_H_

#include <optional>

#include "absl/status/statusor.h"
#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/backends/session/host_link.h"

namespace sluice::cpu {

// As lowering::Target::Query.
std::optional<lowering::Needs> QueryStep(const lowering::Work& work,
                                         int threads);

// `level` is that of the block's own loops.
absl::StatusOr<KernelPtr> CompileBlock(const lowering::Block& block,
                                       Compilation& compilation,
                                       LoopLevel level = LoopLevel::kOuter);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_COMPILE_H_
