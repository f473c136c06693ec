// The kernels that steer conditional graph nodes. Each is launched as one
// thread. Every parameter has 8 bytes, and a handle is a
// CUgraphConditionalHandle.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_CONTROL_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_CONTROL_H_

#include "sluice/backends/cuda/kernels/kernel.h"

namespace sluice::cuda {

// (handle, const uint8_t* condition). Runs before an IF node.
Kernel BranchKernel();

// (handle, const uint8_t* condition, int64_t* trips, int64_t max_trips). Both
// set the handle to whether another pass is due. `condition` is null for a loop
// without one, and `trips` for a loop without a limit.
Kernel EnterLoopKernel();     // Runs before a WHILE node.
Kernel ContinueLoopKernel();  // Runs last in its body.

// No parameters. Pads a body that would be empty.
Kernel NoOpKernel();

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_CONTROL_H_
