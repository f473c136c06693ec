// The passes of transforms/ that every program goes through before it is
// flattened.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_SIMPLIFY_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_SIMPLIFY_H_

#include "absl/status/statusor.h"
#include "sluice/ir/program.h"
#include "sluice/transforms/rewritten.h"

namespace sluice::lowering {

// Folds constants, merges equal ops and drops dead ones. Refuses a program that
// does not verify.
absl::StatusOr<transforms::Rewritten> Simplify(const Program& program);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_SIMPLIFY_H_
