// Exact ordering of small problems. What is live between two steps depends
// only on the set of nodes that have run, so dynamic programming over those
// sets visits each once, however many orders lead to it.
//
// Both functions give up if there are more than 64 nodes or the budget ends.

#ifndef SLUICE_SCHEDULER_EXACT_H_
#define SLUICE_SCHEDULER_EXACT_H_

#include <cstdint>
#include <optional>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/dag.h"

namespace sluice::scheduler {

inline constexpr int32_t kMaxExactNodes = 64;

// An order with the lowest peak, given that some order meets `cap`.
std::optional<Sequence> ExactLowestPeak(const Dag& dag, int64_t cap,
                                        Budget& budget);

// Of the orders whose peak is at most `cap`, of which there must be one, the
// best by the objective's keys 2, 3 and 4.
std::optional<Sequence> ExactTieBreak(const Dag& dag, int64_t cap,
                                      Budget& budget);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_EXACT_H_
