// Matches the launches of a program with the kernels that were supplied.

#ifndef SLUICE_BACKENDS_KERNEL_BINDING_H_
#define SLUICE_BACKENDS_KERNEL_BINDING_H_

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "sluice/backends/kernel/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/program.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::internal {

// That the kernel takes these extents and operands, and writes just the ones
// that the launch says. The error names the kernel.
absl::Status CheckSignature(const Kernel& kernel, const prim::Launch& launch,
                            TypeSpan operands);

// That each launch in the main graph of a verified program, or in a graph that
// it calls, has one kernel of its name, which fits it. The error lists all that
// are missing.
absl::Status CheckKernels(const Program& program,
                          absl::Span<const Kernel> kernels);

// In a verified program, gives each composite the ops of its kernel, if all
// that those launch are among `kernels` and have code for the device.
absl::Status ChooseKernels(Program& program, absl::Span<const Kernel> kernels,
                           bool for_cuda);

// The kernel must be there.
const KernelCode& FindKernel(absl::Span<const Kernel> kernels,
                             std::string_view name);

// The words of loops.h, with addresses that are yet to be resolved.
using LaunchWord = std::variant<uint64_t, lowering::Address>;
std::vector<LaunchWord> LaunchWords(const lowering::LaunchStep& step);

// The size of the CUDA grid. With fewer threads than items, each takes several.
uint32_t BlockCount(const prim::Launch& launch);

}  // namespace sluice::internal

#endif  // SLUICE_BACKENDS_KERNEL_BINDING_H_
