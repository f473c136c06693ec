// From the blocks of a plan to commands. It needs no GPU, and compiles nothing.

#ifndef SLUICE_BACKENDS_CUDA_COMMANDS_TRANSLATE_H_
#define SLUICE_BACKENDS_CUDA_COMMANDS_TRANSLATE_H_

#include <array>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/chip_target.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/launching/mailbox.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cuda {

struct Translation {
  Functions functions;
  MailboxLayout mailbox;

  Forms setup;
  Forms load;
  Forms run;
  Forms store;

  std::array<Forms*, 4> all_forms() { return {&setup, &load, &run, &store}; }
};

// Gives the algorithm of a step that goes to a library, or null if it will
// never run.
using AlgorithmOf =
    absl::FunctionRef<absl::StatusOr<std::shared_ptr<Algorithm>>(
        const lowering::Work&)>;

absl::StatusOr<Translation> Translate(const lowering::Plan& plan,
                                      const ChipTarget& target,
                                      AlgorithmOf algorithm_of);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_COMMANDS_TRANSLATE_H_
