// One independent part of a problem, the best order known for it, and the
// methods that improve that order, from the cheapest to the dearest.

#ifndef SLUICE_SCHEDULER_ORDERING_PART_H_
#define SLUICE_SCHEDULER_ORDERING_PART_H_

#include <cstdint>
#include <tuple>

#include "absl/numeric/int128.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/ordering/dag.h"
#include "sluice/scheduler/ordering/shift.h"

namespace sluice::scheduler {

class Part {
 public:
  // `bound` is a lower bound on the whole problem's peak: nothing is gained by
  // going below it. The methods raise it where they can.
  Part(const Dag& dag, Sequence order, int64_t bound);

  const Sequence& order() const { return order_; }
  int64_t peak() const { return peak_; }
  int64_t bound() const { return bound_; }

  void TryGreedyOrders(Budget& budget);
  // Computes the minimum cut at every node that could raise the bound.
  void Cut(Budget& budget);
  void SearchExhaustively(Budget& budget);
  // One cooling. Every third attempt starts from the best order, and the others
  // from the greedy ones in turn, which often lie in other basins.
  void Anneal(int attempt, Budget& budget);
  // Improves keys 2 to 4 by local changes that stay within the bound.
  void Polish(Budget& budget);

 private:
  // The first three keys; peaks below the bound count as equal.
  using Keys = std::tuple<int64_t, absl::int128, absl::int128>;

  bool Finished(const Budget& budget) const {
    return peak_ <= bound_ || budget.spent();
  }
  Sequence Seed(int index) const;
  Keys KeysOf(const Timeline& timeline) const;
  // Keeps the order if it is the best so far.
  void Offer(Sequence order, Budget& budget);
  // Frees early and allocates late, without raising the peak.
  Sequence Tidy(Sequence order, Budget& budget) const;
  // A spell of moves in each direction of time.
  Sequence ShiftBothWays(Sequence order, const ShiftRules& rules,
                         Record& record, Random& random, Budget& budget) const;
  // Orders exactly each run of a few steps, counting from step `first`.
  void SolveWindows(int32_t first, Budget& budget);

  const Dag& dag_;
  Dag reversed_;
  Sequence order_;
  int64_t peak_ = 0;
  int64_t bound_;
  Keys keys_;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_ORDERING_PART_H_
