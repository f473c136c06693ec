// What the memory stage gives: ordered blocks, and a place for every temporary.
// The steps still name the buffers of the selection.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_PLACEMENT_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_PLACEMENT_H_

#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/select/buffer_table.h"
#include "sluice/backends/lowering/select/draft.h"
#include "sluice/backends/memory_report.h"

namespace sluice::lowering {

// What a block's temporaries need. See MemoryReport.
struct Footprint {
  int64_t arena_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t lower_bound_bytes = 0;
  int64_t creation_order_peak_bytes = 0;
  int64_t widest_step_bytes = 0;  // No recomputation gets below this.
  std::optional<PeakExplanation> explanation;
  Timelines timelines;
  // Of one run of the block, repeats included, as EstimatedCost counts.
  double cost = 0;
  std::vector<RecomputedTensor> recomputed;  // With costs in the same unit.

  // Makes room for another block that uses the same bytes at another time.
  void Share(const Footprint& other);
};

// One ordered block.
struct Arrangement {
  Block block;
  Footprint footprint;
  std::vector<Access>
      outer_accesses;            // Of buffers that are not the block's own.
  std::vector<OpId> origins;     // Of the steps, in order.
  std::vector<int32_t> sources;  // Where each step was in the draft.
  // For the arena of each control step: the bytes that this block needs
  // besides.
  std::vector<std::pair<BufferId, int64_t>> beside_bodies;
};

// How much of its arena a block took, for the search under a budget.
struct BlockUsage {
  BufferId arena;
  int64_t arena_bytes = 0;
  std::vector<std::pair<BufferId, int64_t>> beside_bodies;
};

struct Placement : Storage {
  // As in Selection.
  std::array<std::optional<Arrangement>, 3> contexts;
  Arrangement on_constants;
  Arrangement on_variables;
  std::vector<BlockUsage> usages;  // By Draft::number.
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_PLACEMENT_H_
