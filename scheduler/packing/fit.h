// Complete search for a packing within a given capacity.
//
// Any packing can be pushed down until each block rests on another or on the
// ground, and such packings can be built from the bottom up. At a section in a
// valley of the skyline, either some block that fits the valley covers it at
// that height, or none does and its floor rises. A branch fails once some
// section's remaining blocks no longer fit above the lowest place that any of
// them can take. Each failure depends on a range of sections only, so the
// search jumps back over the choices made elsewhere.

#ifndef SLUICE_SCHEDULER_PACKING_FIT_H_
#define SLUICE_SCHEDULER_PACKING_FIT_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/packing/sections.h"

namespace sluice::scheduler {

struct FitRequest {
  int64_t capacity = 0;
  absl::Span<const int32_t> by_urgency;  // The order to try blocks in.
  // Whether blocks that leave the skyline fewer corners go ahead of that.
  bool flush_first = false;
  // Whether to fill the lowest valley first, or the most constrained.
  bool lowest_first = false;
  int64_t max_failures = 0;
};

struct FitResult {
  enum class Outcome { kFound, kImpossible, kUnknown };

  Outcome outcome = Outcome::kUnknown;
  std::vector<int64_t> offsets;  // If found.
};

// Gives up after `max_failures` dead ends or when the budget ends. `trouble`
// counts each section's failures over many calls; troubled ones go first.
FitResult Fit(const Sections& sections, const FitRequest& request,
              std::vector<int64_t>& trouble, Budget& budget);

// About the work of a search that meets no dead end.
int64_t FitWork(const Sections& sections);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_PACKING_FIT_H_
