// Runs a family in one session: finds the plan for each run's sizes, and
// follows it through any later stages.
//
// One thread uses it at a time.

#ifndef SLUICE_BACKENDS_SESSION_FAMILY_FAMILY_RUNNER_H_
#define SLUICE_BACKENDS_SESSION_FAMILY_FAMILY_RUNNER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/backends/session/family/cached_runs.h"
#include "sluice/backends/session/instance.h"
#include "sluice/backends/session/named_tensors.h"
#include "sluice/backends/session/shared_session.h"

namespace sluice {

class FamilyRunner {
 public:
  // All three must outlive this.
  FamilyRunner(const SharedSession& shared, const SizeSpace& space,
               Instance& instance);

  absl::Status Run(absl::Span<const NamedView> inputs, PlaceOutputs place,
                   const RunOptions& options);

  absl::StatusOr<PlanSummary> Prepare(const Sizes& given,
                                      std::string_view entry_point);

  // Null unless the family has caches.
  CachedRuns* caches() { return caches_ ? &*caches_ : nullptr; }

 private:
  struct Stage {
    std::string key;
    ReadyPlanPtr plan;
  };

  absl::StatusOr<Stage> Find(const internal::FamilyRequest& request,
                             std::string_view entry_point);
  // Null if the family has no caches, or they are not to be variables.
  absl::StatusOr<ReadyPlanPtr> FindCached(const Sizes& sizes);
  absl::Status CheckInputs(absl::Span<const NamedView> inputs,
                           std::string_view entry_point) const;
  absl::Status RunStages(Stage stage, NamedTensors& tensors, PlaceOutputs place,
                         const RunOptions& options);

  const SharedSession& shared_;
  const SizeSpace& space_;
  Instance& instance_;
  std::optional<CachedRuns> caches_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_FAMILY_FAMILY_RUNNER_H_
