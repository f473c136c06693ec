// Orders made in one near-linear pass. They seed the searches, and on the
// largest problems they are the answer.

#ifndef SLUICE_SCHEDULER_ORDERING_GREEDY_H_
#define SLUICE_SCHEDULER_ORDERING_GREEDY_H_

#include <cstdint>

#include "sluice/scheduler/ordering/dag.h"

namespace sluice::scheduler {

// Takes each final node in turn, running only what it needs, depth first.
Sequence OnDemand(const Dag& dag);

// Always runs the ready node that adds the fewest live bytes.
Sequence LeastGrowthFirst(const Dag& dag);

// Follows `guide`, but runs a node early if it is free and its own step
// stays within `cap`. No other step gets worse. On a reversed Dag this delays
// allocations instead.
Sequence Hasten(const Dag& dag, const Sequence& guide, int64_t cap);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_ORDERING_GREEDY_H_
