// Turns a draft into a block: orders its steps for the lowest peak, packs its
// temporaries, and adds the edges that reusing their bytes makes necessary.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_ARRANGE_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_ARRANGE_H_

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "sluice/backends/lowering/memory/placement.h"
#include "sluice/backends/lowering/select/buffer_table.h"
#include "sluice/backends/lowering/select/draft.h"
#include "sluice/scheduler/problem.h"

namespace sluice::lowering {

struct ArrangeOptions {
  int64_t alignment = 1;
  scheduler::Effort effort = scheduler::Effort::kDefault;
  // What the arena does not need of this lets steps run side by side. It is not
  // enforced.
  std::optional<int64_t> room;
  bool explain = false;   // Fills in the explanation and the timelines.
  bool is_brief = false;  // Spends little on the order of a large block.
  // Puts Arrangement::sources into the order from which to recompute.
  bool for_recomputation = false;
};

// By the arena of a control step: what its blocks need.
using BodyFootprints = absl::flat_hash_map<BufferId, Footprint>;

// Places the draft's temporaries inside its arena. Its control steps must hold
// their blocks by now.
absl::StatusOr<Arrangement> Arrange(Draft draft, const BodyFootprints& bodies,
                                    BufferTable& buffers,
                                    const ArrangeOptions& options);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_ARRANGE_H_
