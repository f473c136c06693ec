// From a session's options to its plans, and to the memory that they need
// together.

#ifndef SLUICE_BACKENDS_SESSION_PLANNING_H_
#define SLUICE_BACKENDS_SESSION_PLANNING_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/lower_options.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/family/sizes.h"

namespace sluice {

// `how` gets its effort and its budgets from `options`.
absl::StatusOr<lowering::Plan> LowerFor(lowering::Target& target,
                                        const Program& program,
                                        const SessionOptions& options,
                                        lowering::LowerOptions how = {});

// Plans that take turns in one session.
struct PlanSet {
  std::vector<lowering::Plan> plans;
  // The figures of the plan with the largest arena, with the bytes of all.
  MemoryReport memory;
  lowering::Replication replication;
};

// The program's own plan, and then those of its entry points.
absl::StatusOr<PlanSet> LowerEntryPoints(lowering::Target& target,
                                         const Program& program,
                                         const SessionOptions& options,
                                         lowering::LowerOptions how = {});

// One of a family's many plans. It is made quickly, and takes no more arena
// than it must. `arena_limit` is a further budget.
absl::StatusOr<lowering::Plan> LowerOneSize(
    lowering::Target& target, const Program& program,
    const SessionOptions& options, std::optional<int64_t> arena_limit,
    const lowering::LowerOptions& how = {});

// What a session of the family may hold: see Session::memory().
absl::StatusOr<MemoryReport> MemoryOfFamily(
    lowering::Target& target, const SizeSpace& space,
    const SessionOptions& options, const lowering::LowerOptions& how = {});

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_PLANNING_H_
