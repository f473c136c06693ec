// The fewest bytes that any order has live at one node. Its ancestors run
// before it and its descendants after; every other node may take either side,
// and a buffer is live if it is touched on both. That is a minimum cut. The
// largest such cut bounds the peak from below.

#ifndef SLUICE_SCHEDULER_ORDERING_CUT_H_
#define SLUICE_SCHEDULER_ORDERING_CUT_H_

#include <cstdint>
#include <optional>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/ordering/dag.h"

namespace sluice::scheduler {

// An order with the fewest bytes live at `pivot`, in which each side keeps its
// sequence from `guide`. Nothing if the budget ends first.
std::optional<Sequence> LightestAt(const Dag& dag, int32_t pivot,
                                   const Sequence& guide, Budget& budget);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_ORDERING_CUT_H_
