// Sessions over a given backend, such as one that a test has made.

#ifndef SLUICE_BACKENDS_SESSION_FACTORY_H_
#define SLUICE_BACKENDS_SESSION_FACTORY_H_

#include <memory>

#include "absl/status/statusor.h"
#include "sluice/backends/executable.h"
#include "sluice/backends/session.h"
#include "sluice/ir/program.h"

namespace sluice {

struct SessionFactory {
  // As Session::Create. options.device must be the device of `backend`.
  static absl::StatusOr<Session> Create(const Program& program,
                                        const SessionOptions& options,
                                        std::shared_ptr<Backend> backend);

  // The plan behind Session::PlanMemory.
  static absl::StatusOr<lowering::Plan> Plan(const Program& program,
                                             const SessionOptions& options,
                                             bool explain);
  // The same for `target`, without opening options.device.
  static absl::StatusOr<lowering::Plan> Plan(const Program& program,
                                             const SessionOptions& options,
                                             bool explain,
                                             lowering::Target& target);
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_FACTORY_H_
