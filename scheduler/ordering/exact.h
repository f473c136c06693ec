// Exact ordering of small problems. What is live between two steps depends
// only on the set of nodes that have run, so dynamic programming over those
// sets visits each once, however many orders lead to it.

#ifndef SLUICE_SCHEDULER_ORDERING_EXACT_H_
#define SLUICE_SCHEDULER_ORDERING_EXACT_H_

#include <cstdint>
#include <optional>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/ordering/dag.h"

namespace sluice::scheduler {

// Of the orders whose peak is at most `cap`, of which there must be one, the
// best by the objective's keys 2, 3 and 4. Gives up if there are more than 64
// nodes or the budget ends.
std::optional<Sequence> ExactTieBreak(const Dag& dag, int64_t cap,
                                      Budget& budget);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_ORDERING_EXACT_H_
