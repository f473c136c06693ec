// Merges ops that compute the same (common subexpression elimination).

#ifndef SLUICE_TRANSFORMS_MERGE_H_
#define SLUICE_TRANSFORMS_MERGE_H_

#include "absl/functional/function_ref.h"
#include "sluice/ir/program.h"

namespace sluice::transforms {

class Rewriter;

// A pass that replaces an op by an earlier equal one. In creation order, the
// earlier result must still be needed at that point, so a tensor
// that is computed again to be dropped in between stays so. And merging must
// save an op that `is_costly`: a cheap op fuses into its reader and takes no
// memory, but with two readers it would. The exception is what costly ops read
// of weights, such as a transposed matrix: it is prepared once and kept, so it
// is merged at any distance.
void MergeEqualOps(Rewriter& rewriter,
                   absl::FunctionRef<bool(const Op&)> is_costly);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_MERGE_H_
