// The select stage of lowering: fuses ops, and chooses their layouts and the
// steps that compute them. Work on weights is moved out of the run.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_SELECT_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_SELECT_H_

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/backends/lowering/select/draft.h"

namespace sluice::lowering {

struct SelectOptions {
  // Adds the barriers that keep recomputed steps within the ordering edges.
  bool for_recomputation = false;
};

// The result points into the Program that `program` was made from.
Selection Select(const FlatProgram& program, Target& target,
                 const SelectOptions& options = {});

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_SELECT_H_
