// A block whose steps are chosen, but not yet ordered or placed.

#ifndef SLUICE_BACKENDS_LOWERING_DRAFT_H_
#define SLUICE_BACKENDS_LOWERING_DRAFT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sluice/backends/lowering/plan.h"
#include "sluice/backends/memory_report.h"

namespace sluice::lowering {

// The bytes [begin, end) of a buffer.
struct Touch {
  BufferId buffer;
  int64_t begin = 0;
  int64_t end = 0;
  bool writes = false;

  auto operator<=>(const Touch&) const = default;
};

// What a block's temporaries need. See MemoryReport.
struct Footprint {
  int64_t arena_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t lower_bound_bytes = 0;
  int64_t creation_order_peak_bytes = 0;
  std::optional<PeakExplanation> explanation;
  Timelines timelines;
  // Of one run of the block, repeats included, as EstimatedCost counts.
  double cost = 0;
  std::vector<RecomputedTensor> recomputed;  // With costs in the same unit.

  // Makes room for another block that uses the same bytes at another time.
  void Share(const Footprint& other);
};

struct Draft {
  struct Entry {
    Step step;
    std::vector<Touch> touches;  // Those of its blocks included.
    std::vector<OpId> origins;
    // The program asked for this step to overwrite its operand.
    bool in_place = false;
    // A barrier for which all ops wait that are ordered after this step's. Set
    // only when steps may be repeated, since repeats must precede it too.
    int32_t gate = -1;
  };

  struct Temporary {
    BufferId buffer;
    std::optional<TensorType> type;         // None for a workspace.
    std::shared_ptr<const Footprint> body;  // Set for a control step's arena.

    std::string What() const { return type ? type->ToString() : "workspace"; }
  };

  // In an order that would work. Step::after holds data and ordering edges;
  // those between writers of one buffer are left to the hazard analysis.
  std::vector<Entry> steps;
  std::vector<Temporary> temporaries;
  // Outer buffers, each overwritten by one copy after all of its reads.
  std::vector<BufferId> destinations;
  std::vector<RecomputedTensor> recomputed;  // What the steps make again.
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_DRAFT_H_
