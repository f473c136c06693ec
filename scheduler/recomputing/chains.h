// Reads a computation as chains of layers, which is all that the theory of
// checkpointing needs to know of it.
//
// Where live bytes rise to a turn and fall again, what is made on the way up is
// read on the way down, the latest first. So each point on the way up has a
// return, at which the way down is done with all that was made after it. The
// points where little else than that is needed cut the way up into stages.

#ifndef SLUICE_SCHEDULER_RECOMPUTING_CHAINS_H_
#define SLUICE_SCHEDULER_RECOMPUTING_CHAINS_H_

#include <cstdint>
#include <vector>

#include "sluice/scheduler/recompute.h"
#include "sluice/scheduler/recomputing/repeats.h"

namespace sluice::scheduler {

struct Stage {
  int32_t begin = 0;        // Its first step.
  int32_t return_slot = 0;  // Of that step.
  // What it and the later stages need of the earlier ones.
  int64_t checkpoint_bytes = 0;
  // The rest of what the earlier ones leave for the way down.
  int64_t droppable_bytes = 0;
  // The most that is live on its way up and down, if nothing is dropped.
  int64_t peak_bytes = 0;
  int64_t repeatable_steps = 0;  // In the earlier stages.

  bool operator==(const Stage&) const = default;
};

// The last stage only marks the turn.
using Chain = std::vector<Stage>;

// A chain for each rise and fall, once for each of a few ways to cut them.
// `plain` has no repeats.
std::vector<std::vector<Chain>> FindChains(const Computation& computation,
                                           const Repeats& plain);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_RECOMPUTING_CHAINS_H_
