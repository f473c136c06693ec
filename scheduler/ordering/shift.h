// Local search with one kind of move: delay a node past a later step. Its
// descendants must go along, and those of its ancestors follow that are better
// off later too. On a reversed Dag the same move brings nodes forward.
//
// The cost of an order is the sum over steps of a power of the live bytes. The
// first power is the objective's key 2. A high one stands in for the peak, and
// unlike the peak it rewards progress on one of many equally high steps.

#ifndef SLUICE_SCHEDULER_ORDERING_SHIFT_H_
#define SLUICE_SCHEDULER_ORDERING_SHIFT_H_

#include <cstdint>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/ordering/dag.h"

namespace sluice::scheduler {

struct ShiftRules {
  int squarings = 0;  // The power is 2 to this, which is at most 9.
  // A move may raise the cost's root by about this fraction.
  double temperature = 0;
  int64_t cap = 0;  // No move takes a step above this.
};

// The order of lowest peak seen so far.
struct Record {
  Sequence order;
  int64_t peak = 0;
};

// Makes random moves from `order` until the budget ends, and returns where
// they led. Updates `record` on the way.
Sequence Shift(const Dag& dag, Sequence order, const ShiftRules& rules,
               Record& record, Random& random, Budget& budget);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_ORDERING_SHIFT_H_
