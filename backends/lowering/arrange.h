// Turns a draft into a block: orders its steps for the lowest peak, packs its
// temporaries, and adds the edges that reusing their bytes makes necessary.

#ifndef SLUICE_BACKENDS_LOWERING_ARRANGE_H_
#define SLUICE_BACKENDS_LOWERING_ARRANGE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/buffer_table.h"
#include "sluice/backends/lowering/draft.h"
#include "sluice/backends/lowering/lower.h"

namespace sluice::lowering {

struct Arrangement {
  // The arena of a control step, and what this block needs besides meanwhile.
  struct Body {
    BufferId arena;
    int64_t beside_bytes = 0;
  };

  Block block;
  Footprint footprint;
  std::vector<Touch> outer_touches;  // Of buffers that are not the block's own.
  std::vector<OpId> origins;         // Of the steps, in order.
  std::vector<int32_t> sources;      // Where each step was in the draft.
  std::vector<Body> bodies;
};

// Places the draft's temporaries inside `arena`. Room that the options' budget
// leaves goes to letting steps run side by side; the budget is not enforced
// here.
absl::StatusOr<Arrangement> Arrange(Draft draft, BufferId arena,
                                    int64_t alignment, BufferTable& buffers,
                                    const LowerOptions& options);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_ARRANGE_H_
