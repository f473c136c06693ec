// From the blocks of a plan to commands, with their kernels compiled and
// loaded.

#ifndef SLUICE_BACKENDS_CUDA_CODE_H_
#define SLUICE_BACKENDS_CUDA_CODE_H_

#include <cuda.h>

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/command.h"
#include "sluice/backends/cuda/gpu.h"
#include "sluice/backends/cuda/gpu_target.h"
#include "sluice/backends/cuda/kernels/nvrtc.h"
#include "sluice/backends/cuda/mailbox.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/kernel/kernel.h"
#include "sluice/backends/lowering/plan.h"

namespace sluice::cuda {

// As in kernels/control.h.
struct ControlKernels {
  const CUfunction* branch = nullptr;
  const CUfunction* enter_loop = nullptr;
  const CUfunction* continue_loop = nullptr;
  const CUfunction* ask = nullptr;
  const CUfunction* no_op = nullptr;
};

// It must not outlive the target that it was made for.
struct Code {
  std::vector<Owned<CUmodule>> modules;
  // By the name of a generated or a user's kernel. Calls point at the entries.
  std::map<std::string, CUfunction> functions;
  // Only graphs with a branch, a loop or a stream need these, so a driver that
  // will not load them can still run the program on a stream.
  absl::StatusOr<ControlKernels> control;
  MailboxLayout mailbox;

  Routine setup;
  Routine load;
  Routine run;
  Routine store;
};

// Also writes kernels.cu into options.dump_directory, if there is one.
absl::StatusOr<Code> Translate(const lowering::Plan& plan,
                               absl::Span<const sluice::Kernel> users_kernels,
                               GpuTarget& target, const Nvrtc& nvrtc,
                               const CudaOptions& options);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_CODE_H_
