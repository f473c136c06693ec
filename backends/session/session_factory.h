// Sessions over a given backend, such as one that a test has made.

#ifndef SLUICE_BACKENDS_SESSION_SESSION_FACTORY_H_
#define SLUICE_BACKENDS_SESSION_SESSION_FACTORY_H_

#include <memory>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/executable.h"
#include "sluice/ir/program.h"

namespace sluice {

struct SessionFactory {
  // As Session::Create. options.device must be the device of `backend`.
  static absl::StatusOr<Session> Create(const Program& program,
                                        const SessionOptions& options,
                                        std::shared_ptr<Backend> backend);

  static absl::StatusOr<Session> Create(const ProgramFamily& family,
                                        const SessionOptions& options,
                                        std::shared_ptr<Backend> backend);

  // The plan behind Session::PlanMemory. `how` gets its effort and its budget
  // from `options`. With a `target`, options.device is not opened.
  static absl::StatusOr<lowering::Plan> Plan(
      const Program& program, const SessionOptions& options,
      lowering::LowerOptions how, lowering::Target* target = nullptr);
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_SESSION_FACTORY_H_
