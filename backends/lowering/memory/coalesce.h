// Lets buffers share storage: removes copies, and computes in place.
//
// Two buffers are joined where one is last read by the step that first writes
// the other, and that step can overwrite as it goes. Buffers so joined form a
// chain with one unbroken lifetime. A destination has two chains, its old
// contents and its new ones, which must not overlap in time.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_COALESCE_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_COALESCE_H_

#include <cstdint>

#include "sluice/backends/lowering/select/buffer_table.h"
#include "sluice/backends/lowering/select/draft.h"

namespace sluice::lowering {

// Whether the step would still be right with `from` and `to`, of `bytes` each,
// at one address.
bool CanOverwrite(const Work& work, BufferId from, BufferId to, int64_t bytes);

// Places joined temporaries in `buffers`, turns needless copies into barriers
// and renames the draft's accesses. The steps remain correct in the draft's
// order.
void Coalesce(Draft& draft, BufferTable& buffers);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_COALESCE_H_
