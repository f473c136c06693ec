// Splits the work on constants into independent parts, and describes each so
// that another plan's equal part can be recognised.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_PREPARATIONS_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_PREPARATIONS_H_

#include <vector>

#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/select/buffer_table.h"
#include "sluice/backends/lowering/select/draft.h"

namespace sluice::lowering {

// Their steps are positions in `on_constants`. Barriers are in none.
std::vector<Preparation> FindPreparations(const Draft& on_constants,
                                          const BufferTable& buffers);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_PREPARATIONS_H_
