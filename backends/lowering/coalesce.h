// Lets buffers share storage: removes copies, and computes in place.
//
// Two buffers are joined where one is last read by the step that first writes
// the other, and that step can overwrite as it goes. Buffers so joined form a
// chain with one unbroken lifetime. A destination has two chains, its old
// contents and its new ones, which must not overlap in time.

#ifndef SLUICE_BACKENDS_LOWERING_COALESCE_H_
#define SLUICE_BACKENDS_LOWERING_COALESCE_H_

#include "sluice/backends/lowering/buffer_table.h"
#include "sluice/backends/lowering/draft.h"

namespace sluice::lowering {

// Places joined temporaries in `buffers`, turns needless copies into barriers
// and renames the draft's touches. The steps remain correct in the draft's
// order.
void Coalesce(Draft& draft, BufferTable& buffers);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_COALESCE_H_
