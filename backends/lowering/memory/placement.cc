#include "sluice/backends/lowering/memory/placement.h"

#include <algorithm>
#include <cstdint>

namespace sluice::lowering {

void Footprint::Share(const Footprint& other) {
  if (other.peak_bytes > peak_bytes || !explanation) {
    explanation = other.explanation;
  }
  timelines.insert(timelines.end(), other.timelines.begin(),
                   other.timelines.end());
  for (int64_t Footprint::* figure :
       {&Footprint::arena_bytes, &Footprint::peak_bytes,
        &Footprint::lower_bound_bytes, &Footprint::creation_order_peak_bytes,
        &Footprint::widest_step_bytes}) {
    this->*figure = std::max(this->*figure, other.*figure);
  }
  cost += other.cost;
  recomputed.insert(recomputed.end(), other.recomputed.begin(),
                    other.recomputed.end());
}

}  // namespace sluice::lowering
