// Programs that need recomputation to fit a small budget, and such budgets.

#ifndef SLUICE_TESTS_CONFORMANCE_BUDGETS_H_
#define SLUICE_TESTS_CONFORMANCE_BUDGETS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sluice/backends/memory_report.h"
#include "sluice/tests/conformance/case.h"

namespace sluice::conformance {

// A chain of layers of every kind of step, whose results are read again in
// reverse while the weights are updated in place. By the seed, that is the main
// graph or the body of a Call, a Repeat, or an If in a Repeat. It is exact.
Case ThereAndBackCase(uint64_t seed);
// The same with fewer layers.
Case ShortThereAndBackCase(uint64_t seed);

// Steps of gradient descent on a random net. Nothing is expected yet, since the
// results depend on how the device rounds.
Case GradientCase(uint64_t seed);

// The gradient through a Repeat of many passes. It is exact.
Case LoopGradientCase(uint64_t seed);

using Planner = absl::FunctionRef<absl::StatusOr<MemoryReport>(
    std::optional<int64_t> budget)>;

// Up to `count` budgets below the plain arena, falling to the least that a
// refusal names. None if that is the plain arena.
std::vector<int64_t> FallingBudgets(Planner plan, int count);

}  // namespace sluice::conformance

#endif  // SLUICE_TESTS_CONFORMANCE_BUDGETS_H_
