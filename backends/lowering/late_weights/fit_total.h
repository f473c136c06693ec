// Meets a cap on all that a session holds, by dividing it between the weights
// and the arena.

#ifndef SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_FIT_TOTAL_H_
#define SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_FIT_TOTAL_H_

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/lower_options.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"

namespace sluice::lowering {

// Plans a program within a budget for the arena, if one is given. A budget that
// it cannot meet is no error, but gives a larger plan: for a budget of 0, the
// smallest that it finds.
using FitArena = absl::FunctionRef<absl::StatusOr<Plan>(
    const FlatProgram&, std::optional<int64_t> arena_budget)>;

// The cheapest plan found whose session_bytes() are within the total_memory of
// `options`, and whose arena is within any budget. `plain` is what `fit` gives
// for `program` without one. A refusal names a total that is always met.
absl::StatusOr<Plan> FitTotalMemory(const FlatProgram& program,
                                    const Plan& plain, const Target& target,
                                    const LowerOptions& options, FitArena fit);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_FIT_TOTAL_H_
