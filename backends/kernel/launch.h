// The op that runs a user's kernel.

#ifndef SLUICE_BACKENDS_KERNEL_LAUNCH_H_
#define SLUICE_BACKENDS_KERNEL_LAUNCH_H_

#include <cstdint>

#include "sluice/backends/kernel/kernel.h"  // IWYU pragma: export
#include "sluice/ir/tensor_type.h"
#include "sluice/ops/tensor.h"

namespace sluice {

// These shape the CUDA grid. They change no result, and the CPU ignores them.
struct LaunchOptions {
  int64_t max_blocks = 0;  // A cap, if positive.
  int64_t block_size = 256;
};

// Runs the kernel once for each coordinate of `extents`. It updates, in place,
// the operands that the body can write; those that it only reads show it the
// tensors as they were before the launch. A literal becomes a constant of its
// parameter's dtype.
Operation Launch(const Kernel& kernel, const Shape& extents,
                 const Operands& operands, const LaunchOptions& options = {},
                 Location where = Location::current());

}  // namespace sluice

#endif  // SLUICE_BACKENDS_KERNEL_LAUNCH_H_
