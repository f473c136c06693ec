// All that a session holds on its device, in separate parts:
//
//   weights     shared with every session that has the same (weight_store.h)
//   code        shared with its forks
//   variables   its own (variable_store.h)
//   the arena   its own, or the caller's
//   the rest    results kept between blocks, and a GPU's copies of the inputs
//               and outputs

#ifndef SLUICE_BACKENDS_SESSION_INSTANCE_H_
#define SLUICE_BACKENDS_SESSION_INSTANCE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/kernel/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/allocator.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session/variable_store.h"

namespace sluice {

class Instance {
 public:
  // `plan` was lowered for the backend's target, and `kernels` has one that
  // fits each LaunchStep. `arena` is null, or the caller's memory on this
  // device: large enough for Plan::arena, and aligned as the target asks. The
  // backend must outlive the result and its forks.
  static absl::StatusOr<std::unique_ptr<Instance>> Create(
      Backend& backend, lowering::Plan plan, absl::Span<const Kernel> kernels,
      void* arena);

  // It may run beside this one and outlive it. Its variables are undefined.
  absl::StatusOr<std::unique_ptr<Instance>> Fork(void* arena) const;

  Executable& executable() { return *executable_; }

 private:
  struct Shared;

  static absl::StatusOr<std::unique_ptr<Instance>> Start(
      std::shared_ptr<const Shared> shared, void* arena);

  std::shared_ptr<const Shared> shared_;
  VariableStore variables_;
  Allocation arena_;
  Allocation rest_;
  std::unique_ptr<Executable>
      executable_;  // Goes first: it may still be running.
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_INSTANCE_H_
