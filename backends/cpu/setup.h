// Prepares a session's weights with one copy of them in memory.
//
// A source that is still in its file is read just before the first step that
// needs it, and let go after the last. The largest go first, while the memory
// of the other weights is still untouched.

#ifndef SLUICE_BACKENDS_CPU_SETUP_H_
#define SLUICE_BACKENDS_CPU_SETUP_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

// The kernel for `plan.setup`. It gives deferred setup sources their addresses,
// and reads each deferred constant to its address. `plan` must
// outlive it.
absl::StatusOr<KernelPtr> CompileSetup(const lowering::Plan& plan,
                                       Compilation& compilation);

// About the most that the weights and that kernel hold at once.
int64_t SetupPeakBytes(const lowering::Plan& plan);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_SETUP_H_
