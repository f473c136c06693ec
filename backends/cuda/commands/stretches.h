// Cuts a routine with collectives into graphs.
//
// NCCL records nodes that no conditional body may hold, and the replicas must
// agree on each condition first. So the host drives the branches and loops that
// have a collective inside, and each stretch between those is a graph.

#ifndef SLUICE_BACKENDS_CUDA_COMMANDS_STRETCHES_H_
#define SLUICE_BACKENDS_CUDA_COMMANDS_STRETCHES_H_

#include "absl/functional/function_ref.h"
#include "sluice/backends/cuda/commands/command.h"

namespace sluice::cuda {

// The result has only stretches, and branches and loops whose bodies are alike.
Routine CutIntoStretches(Routine plain,
                         absl::FunctionRef<Forms(const Routine&)> forms_of);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_COMMANDS_STRETCHES_H_
