// What a session and its forks have in common.

#ifndef SLUICE_BACKENDS_SESSION_SHARED_SESSION_H_
#define SLUICE_BACKENDS_SESSION_SHARED_SESSION_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/replicas/replication.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session/family/plan_cache.h"
#include "sluice/backends/session/family/sizes.h"
#include "sluice/backends/session/instance.h"
#include "sluice/backends/session/ready_plan.h"

namespace sluice {

struct SharedSession {
  struct Created {
    std::shared_ptr<SharedSession> shared;
    std::vector<Graph::Data> variables;  // As they start.
  };

  static absl::StatusOr<Created> Create(const Program& program,
                                        SessionOptions options,
                                        std::shared_ptr<Backend> backend);
  static absl::StatusOr<Created> Create(const ProgramFamily& family,
                                        SessionOptions options,
                                        std::shared_ptr<Backend> backend);

  // For a Program.
  absl::StatusOr<const ReadyPlanPtr*> PlanOf(
      std::string_view entry_point) const;

  // For a family.
  absl::StatusOr<absl::Span<const NamedType>> InputsOf(
      std::string_view entry_point) const;

  // The variables as this replica holds them.
  std::vector<NamedType> StoredVariables() const;

  std::shared_ptr<Backend> backend;  // Outlives the plans.
  Device device = Device::Cpu();
  PlanSummary summary;  // As the session's accessors give it.
  std::vector<NamedType> variables;
  std::vector<std::string> entry_points;
  Instance::Room room;

  lowering::Replication replication;
  absl::Duration replica_timeout;
  int64_t program_digest = 0;  // Of a family, at one size for all replicas.
  // The entry points, and the program itself under "", that have collectives.
  std::set<std::string, std::less<>> communicating;

  // A Program has a plan for each entry point, and its own under "". A family
  // has only that one, which has the variables and no ops.
  std::map<std::string, ReadyPlanPtr, std::less<>> plans;

  // For a family.
  std::optional<SizeSpace> space;
  std::unique_ptr<PlanCache> cache;
  // By entry point, and its own under "". Only their names hold at every size.
  std::map<std::string, std::vector<NamedType>, std::less<>> inputs;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_SHARED_SESSION_H_
