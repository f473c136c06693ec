// The memory stage of lowering: recomputes, coalesces, orders and packs each
// block, bodies first, and finds the hazards between its steps.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_PLACE_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_PLACE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/memory/arrange.h"
#include "sluice/backends/lowering/memory/placement.h"
#include "sluice/backends/lowering/select/draft.h"

namespace sluice::lowering {

// `options.room` goes to the outermost blocks, and bodies are packed tightly.
// `allowances` is empty, or holds by Draft::number the arena that each block is
// to stay within, by recomputing. A block that cannot is made as small as it
// gets.
absl::StatusOr<Placement> Place(Selection selection,
                                const ArrangeOptions& options,
                                const std::vector<int64_t>& allowances = {});

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_PLACE_H_
