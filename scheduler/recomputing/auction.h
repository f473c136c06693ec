// Buys bytes at a rising price until the peak is within a limit.
//
// What is for sale is a gap: a stretch between two uses of a value that has a
// moment above the limit. Dropping the value there frees its bytes at the
// fullest such moment, less those of the operands that must now wait instead.
// Those may be made again too, and so on backwards, as far as pays.

#ifndef SLUICE_SCHEDULER_RECOMPUTING_AUCTION_H_
#define SLUICE_SCHEDULER_RECOMPUTING_AUCTION_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/recompute.h"
#include "sluice/scheduler/recomputing/profile.h"
#include "sluice/scheduler/recomputing/repeats.h"

namespace sluice::scheduler {

class Auction {
 public:
  // How to choose among purchases of about the same price.
  struct Style {
    // How far other moments may rise, from the limit (0) to the one that is
    // being lowered (1). When nothing more is for sale, it becomes 1.
    double tolerance = 0;
    // At 0 the longest gaps come first and the dearest repeats go first. More
    // than that disturbs both orders and the prices.
    double noise = 0;
  };

  Auction(const Computation& computation, Repeats& repeats, Budget& budget);

  // Never raises the peak. Stops early if the budget is spent.
  void Lower(int64_t limit, Style style);
  // Removes repeats for as long as the peak stays within `limit`.
  void Prune(int64_t limit, Style style);
  // Drops a value in one random gap above the limit, whatever that does.
  void Disturb(int64_t limit);

 private:
  struct Gap {
    int32_t value = 0;
    Moment begin = 0;
    int32_t slot = 0;  // Where the value would be made again.
    double rank = 0;
  };

  // Whether `bytes` are worth `cost` now. If not, remembers when they would be.
  bool Affords(double cost, int64_t bytes);
  std::vector<Gap> Gaps(double noise);
  Profile::Top TopOf(const Gap& gap) const;
  bool Buy(const Gap& gap, double tolerance);
  // The values to make again for the most bytes at `top` for their cost; none
  // if the price is too low. `may_shift` lets operands stay longer, or be made
  // sooner, at no charge wherever that does not affect `top`.
  std::vector<int32_t> Choose(const Gap& gap, Profile::Top top, bool may_shift);
  // The slot after `slot` in which `value` is next made, or -1.
  int32_t NextSlot(int32_t value, int32_t slot) const;

  const Computation& computation_;
  Repeats& repeats_;
  const std::vector<Repeats::Value>& values_;
  Budget& budget_;
  Random random_;
  int64_t limit_ = 0;
  size_t longest_chain_ = 0;
  double price_ = 0;           // Cost for each byte.
  double next_price_ = 0;      // The lowest that would have changed a decision.
  std::vector<int64_t> seen_;  // By value: the last choice that looked at it.
  int64_t choices_ = 0;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_RECOMPUTING_AUCTION_H_
