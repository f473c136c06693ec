// Makes a routine cheaper to launch: joins neighbouring commands of one block
// each into one kernel (see kernels/shapes/chain.h), and drops the barriers and
// edges that others imply. No command finishes before one that it followed.

#ifndef SLUICE_BACKENDS_CUDA_COMMANDS_CHAINING_H_
#define SLUICE_BACKENDS_CUDA_COMMANDS_CHAINING_H_

#include "sluice/backends/cuda/commands/command.h"

namespace sluice::cuda {

Routine Chained(Routine routine, Functions& functions);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_COMMANDS_CHAINING_H_
