// The bytes live over time, while repeats come and go.
//
// Slot p holds the repeats that run just before step p, by ascending number,
// and then step p itself. So a moment is a slot and a step, and adding a repeat
// renumbers nothing. A tree over the slots sums the changes of live bytes.

#ifndef SLUICE_SCHEDULER_RECOMPUTING_PROFILE_H_
#define SLUICE_SCHEDULER_RECOMPUTING_PROFILE_H_

#include <cstdint>
#include <vector>

#include "sluice/scheduler/budget.h"

namespace sluice::scheduler {

using Moment = int64_t;

constexpr Moment MomentOf(int32_t slot, int32_t step) {
  return (Moment{slot} << 32) + step;
}
constexpr int32_t SlotOf(Moment moment) {
  return static_cast<int32_t>(moment >> 32);
}

// From this moment on, so many more bytes are live.
struct Change {
  Moment at = 0;
  int64_t bytes = 0;
};

class Profile {
 public:
  struct Top {
    Moment at = 0;
    int64_t bytes = 0;
  };

  Profile(int32_t slots, Budget& budget);

  void Apply(Change change);

  // The first of the fullest moments in [begin, end), which is not empty.
  Top Highest(Moment begin, Moment end) const;
  int64_t peak() const { return tree_[1].top.bytes; }

 private:
  // Of a stretch of time, counted from the level at which it starts.
  struct Summary {
    int64_t sum = 0;
    Top top;  // That level itself, unless a higher one follows.

    void Append(const Summary& next);
  };

  // The changes in [begin, end), where both lie in one slot.
  void AppendPart(Moment begin, Moment end, Summary& summary) const;
  void AppendSlots(int32_t begin, int32_t end, Summary& summary) const;
  void Append(Moment begin, Moment end, Summary& summary) const;

  Budget& budget_;
  int32_t leaves_;
  std::vector<std::vector<Change>> slots_;  // Each ascending.
  std::vector<Summary> tree_;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_RECOMPUTING_PROFILE_H_
