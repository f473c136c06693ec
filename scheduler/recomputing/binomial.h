// Binomial checkpointing of a chain whose stages differ in size.
//
// A stretch of stages is done in r runs of each if it falls into parts that are
// done in r - 1, while the checkpoints of the parts before them are held
// (Griewank's recurrence). Making each part as long as it can be, from the
// first on, takes time in the number of stages.

#ifndef SLUICE_SCHEDULER_RECOMPUTING_BINOMIAL_H_
#define SLUICE_SCHEDULER_RECOMPUTING_BINOMIAL_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/scheduler/recomputing/chains.h"

namespace sluice::scheduler {

// Whichever of the steps [begin, end) are needed run again in `slot`.
struct Sweep {
  int32_t begin = 0;
  int32_t end = 0;
  int32_t slot = 0;
};

// The sweeps that keep the chain within `limit`, as far as its stages tell, and
// repeat the least. None if they would repeat more than `most_steps`.
std::optional<std::vector<Sweep>> BinomialSweeps(const Chain& chain,
                                                 int64_t limit,
                                                 int64_t most_steps);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_RECOMPUTING_BINOMIAL_H_
