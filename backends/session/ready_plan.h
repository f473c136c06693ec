// A plan with its code and its weights, which a session and its forks share.

#ifndef SLUICE_BACKENDS_SESSION_READY_PLAN_H_
#define SLUICE_BACKENDS_SESSION_READY_PLAN_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/allocator.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session/weight_store.h"
#include "sluice/ir/family_definition.h"

namespace sluice {

struct ReadyPlan {
  // What a session has yet to allocate once the weights are there.
  struct Later {
    bool arena = true;
    int64_t variable_bytes = 0;
  };

  // `plan` was lowered from `program` for the backend's target. The backend
  // must outlive the result.
  static absl::StatusOr<std::shared_ptr<ReadyPlan>> Create(
      Backend& backend, const Program& program, lowering::Plan plan,
      absl::Span<const Kernel> kernels, Later later,
      WeightGroup* group = nullptr);

  ReadyPlan(const Allocator& allocator, const lowering::Plan& plan);

  PlanSummary summary;
  std::vector<lowering::Port> variables;
  std::vector<HostStream> streams;
  bool has_probes;  // Among those.
  bool is_one_step = false;
  lowering::BufferId arena;

  // For a plan with collectives.
  struct Communication {
    int64_t digest = 0;  // Of its outline.
    std::vector<ReplicaGroups> groups;
  };
  std::optional<Communication> communication;

  // Results that are kept between blocks, and a GPU's copies of the inputs and
  // outputs.
  Pool rest;
  Weights weights;
  std::unique_ptr<CompiledPlan> code;

  // As in the FamilyStage that it was made from.
  std::optional<internal::FamilyStage::Sequel> sequel;
  SizeRange lengths;
  // It has left its cache, so those who still hold it are to let it go.
  mutable std::atomic<bool> is_evicted = false;
};

using ReadyPlanPtr = std::shared_ptr<const ReadyPlan>;

std::vector<NamedType> NamedTypes(absl::Span<const Graph::Data> variables);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_READY_PLAN_H_
