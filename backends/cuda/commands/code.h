// A translated plan, with its kernels compiled and loaded.

#ifndef SLUICE_BACKENDS_CUDA_COMMANDS_CODE_H_
#define SLUICE_BACKENDS_CUDA_COMMANDS_CODE_H_

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/commands/kernel_loader.h"
#include "sluice/backends/cuda/commands/translate.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/kernel/kernel.h"

namespace sluice::cuda {

// It must not outlive the target that it was made for.
struct Code : Translation {
  absl::flat_hash_set<SharedModule> modules;
};

// In stream mode, it drops the forms for graphs. It also writes kernels.cu into
// options.dump_directory, if there is one.
absl::StatusOr<Code> LoadCode(Translation translation,
                              absl::Span<const sluice::Kernel> users_kernels,
                              KernelLoader& loader, const CudaOptions& options);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_COMMANDS_CODE_H_
