// Exhaustive search for a lower peak: depth first over the sets of nodes that
// have run, remembering the sets that lead nowhere. Two rules that lose nothing
// keep it small. Free steps are taken at once, and a node that needs nothing
// and frees nothing runs only when a successor is about to.

#ifndef SLUICE_SCHEDULER_ORDERING_EXHAUST_H_
#define SLUICE_SCHEDULER_ORDERING_EXHAUST_H_

#include <cstdint>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/ordering/dag.h"

namespace sluice::scheduler {

// Replaces `order` by orders of ever lower peak, until the peak is at most
// `goal` or the budget ends. True if it proved that none is lower.
bool Exhaust(const Dag& dag, int64_t goal, Sequence& order, Budget& budget);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_ORDERING_EXHAUST_H_
