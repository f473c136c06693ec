// The rules of plan.h and fused_step.h that can be checked without running.

#ifndef SLUICE_TESTS_REFERENCE_PLAN_RULES_H_
#define SLUICE_TESTS_REFERENCE_PLAN_RULES_H_

#include <vector>

#include "absl/status/status.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/ir/program.h"

namespace sluice::reference {

// result[i][j]: step j of the block must finish before step i starts.
std::vector<std::vector<bool>> Ancestors(const lowering::Block& block);

// Every step of every block is well formed.
absl::Status CheckSteps(const lowering::Plan& plan);

// Wherever ordering edges lead from one op of a graph to another, each step
// that computes the first finishes before any that computes the second starts.
absl::Status CheckOrderingEdges(const Program& program,
                                const lowering::Plan& plan);

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_PLAN_RULES_H_
