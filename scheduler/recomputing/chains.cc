#include "sluice/scheduler/recomputing/chains.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>
#include <numeric>
#include <vector>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/recomputing/profile.h"

namespace sluice::scheduler {
namespace {

// How many bytes of earlier stages a cut gives up to make its checkpoint a byte
// smaller. Little suits a few checkpoints, and much suits many.
constexpr std::array<double, 3> kReaches = {0.5, 4, 64};

// The steps [begin, end), of which those before `turn` are the way up.
struct Hill {
  int32_t begin = 0;
  int32_t turn = 0;
  int32_t end = 0;
};

// Parts the steps at valleys that are deeper than `depth` on both sides.
std::vector<Hill> FindHills(const std::vector<int64_t>& live, int64_t depth) {
  std::vector<Hill> hills;
  int32_t begin = 0;
  int32_t top = 0;
  int32_t valley = 0;
  for (int32_t i = 0; i < live.size(); ++i) {
    if (std::min(live[top], live[i]) - live[valley] > depth) {
      hills.push_back({begin, top + 1, valley});
      begin = valley;
      top = valley = i;
    }
    if (live[i] > live[top]) top = valley = i;
    if (live[i] < live[valley]) valley = i;
  }
  hills.push_back({begin, top + 1, static_cast<int32_t>(live.size())});
  return hills;
}

// Amounts that hold over ranges of [begin, end].
class Totals {
 public:
  Totals(int32_t begin, int32_t end) : begin_(begin), at_(end - begin + 2) {}

  void Add(int32_t first, int32_t last, int64_t amount) {
    if (first > last) return;
    at_[first - begin_] += amount;
    at_[last + 1 - begin_] -= amount;
  }
  // Comes between the last Add and the first look.
  void Close() { std::partial_sum(at_.begin(), at_.end(), at_.begin()); }
  int64_t operator[](int32_t at) const { return at_[at - begin_]; }

 private:
  int32_t begin_;
  std::vector<int64_t> at_;
};

class Cutter {
 public:
  Cutter(const Computation& computation, const Repeats& plain,
         const std::vector<int64_t>& live, Hill hill)
      : steps_(computation.steps),
        values_(plain.values()),
        live_(live),
        hill_(hill),
        checkpoint_(hill.begin, hill.turn),
        droppable_(hill.begin, hill.turn),
        repeatable_(hill.begin, hill.turn),
        own_(hill.begin, hill.end) {
    FindReturns();
    AddUp();
  }

  Chain Cut(double reach) const {
    Chain chain;
    for (const int32_t cut : Cuts(reach)) {
      if (!chain.empty())
        chain.back().peak_bytes = Peak(chain.back().begin, cut);
      chain.push_back({.begin = cut,
                       .return_slot = ReturnOf(cut),
                       .checkpoint_bytes = checkpoint_[cut],
                       .droppable_bytes = droppable_[cut],
                       .repeatable_steps = repeatable_[cut]});
    }
    return chain;
  }

 private:
  using Value = Repeats::Value;

  static int32_t LastRead(const Value& value) {
    return SlotOf(value.uses.back());
  }
  auto FirstUseAfterTurn(const Value& value) const {
    return std::ranges::lower_bound(value.uses, MomentOf(hill_.turn, 0));
  }
  int32_t ReturnOf(int32_t step) const { return returns_[step - hill_.begin]; }

  // Whether it is made on the way up, and could be made again on the way down.
  bool IsOwn(const Value& value) const {
    if (value.bytes == 0 || value.uses.empty() ||
        value.writers.front() < hill_.begin ||
        value.writers.back() >= hill_.turn || LastRead(value) >= hill_.end) {
      return false;
    }
    return value.last_slot >= hill_.turn;
  }

  // Calls `visit` for each such value that `step` completes.
  void ForEachMade(int32_t step, auto visit) const {
    for (const int32_t index : steps_[step].writes) {
      const Value& value = values_[index];
      if (value.writers.back() == step && IsOwn(value)) visit(value);
    }
  }

  // The return of a step is where the fewest bytes are on the wrong side: made
  // before the step but read before the return, or after it and read after.
  void FindReturns() {
    Budget unlimited(std::numeric_limits<int64_t>::max());
    // The bytes on the right side, less a constant. Time runs backwards here,
    // so that the latest of equal returns is found.
    Profile right(hill_.end - hill_.turn + 1, unlimited);
    const auto before = [&](int32_t step) {
      return MomentOf(hill_.end - step, 0);
    };
    const auto count_early = [&](const Value& value, int sign) {
      const auto use = FirstUseAfterTurn(value);
      if (use != value.uses.end())
        right.Apply({before(SlotOf(*use)), sign * value.bytes});
    };
    for (int32_t step = hill_.begin; step < hill_.turn; ++step)
      ForEachMade(step, [&](const Value& value) { count_early(value, 1); });

    returns_.assign(hill_.turn - hill_.begin + 1, hill_.turn);
    for (int32_t step = hill_.turn - 1; step >= hill_.begin; --step) {
      // What the way up reads later is needed whatever the return.
      for (const int32_t index : steps_[step].reads) {
        const Value& value = values_[index];
        if (IsOwn(value) && SlotOf(FirstUseAfterTurn(value)[-1]) == step)
          count_early(value, -1);
      }
      ForEachMade(step, [&](const Value& value) {
        if (FirstUseAfterTurn(value) == value.uses.begin())
          count_early(value, -1);
        if (LastRead(value) >= hill_.turn)
          right.Apply({before(LastRead(value)), -value.bytes});
      });
      const Moment best = right.Highest(0, before(ReturnOf(step + 1)) + 1).at;
      returns_[step - hill_.begin] = hill_.end - SlotOf(best);
    }
  }

  // The last step whose stretch up to its return reads the value.
  int32_t LastNeeding(const Value& value) const {
    int32_t last = value.writers.back();
    const auto use = FirstUseAfterTurn(value);
    if (use != value.uses.begin()) last = SlotOf(use[-1]);
    if (use == value.uses.end()) return last;
    const auto returned =
        std::ranges::lower_bound(returns_, SlotOf(*use), std::greater());
    return std::max(
        last,
        hill_.begin + static_cast<int32_t>(returned - returns_.begin()) - 1);
  }

  void AddUp() {
    // What many stages need, such as a mask, is kept once and not with each.
    const int32_t longest = std::max((hill_.turn - hill_.begin) / 4, 32);
    for (int32_t step = hill_.begin; step < hill_.turn; ++step) {
      ForEachMade(step, [&](const Value& value) {
        repeatable_.Add(step + 1, hill_.turn, std::ssize(value.writers));
        const int32_t last = LastNeeding(value);
        if (last - step > longest) return;
        checkpoint_.Add(value.writers.front() + 1, last, value.bytes);
        own_.Add(value.writers.front(), LastRead(value), value.bytes);
        if (LastRead(value) >= hill_.turn)
          droppable_.Add(last + 1, hill_.turn, value.bytes);
      });
    }
    for (Totals* totals : {&checkpoint_, &droppable_, &repeatable_, &own_})
      totals->Close();
  }

  // The ends of the way up, and the points with no smaller checkpoint in reach.
  std::vector<int32_t> Cuts(double reach) const {
    std::vector<bool> is_beaten(hill_.turn - hill_.begin);
    const int32_t count = hill_.turn - hill_.begin - 1;
    for (const int direction : {1, -1}) {
      double least = std::numeric_limits<double>::infinity();
      for (int32_t i = 0; i < count; ++i) {
        const int32_t cut =
            direction > 0 ? hill_.begin + 1 + i : hill_.turn - 1 - i;
        const double height =
            reach * static_cast<double>(checkpoint_[cut]) -
            direction * static_cast<double>(droppable_[cut] + checkpoint_[cut]);
        if (height > least) is_beaten[cut - hill_.begin] = true;
        least = std::min(least, height);
      }
    }
    std::vector<int32_t> cuts = {hill_.begin};
    for (int32_t cut = hill_.begin + 1; cut < hill_.turn; ++cut) {
      if (!is_beaten[cut - hill_.begin] && ReturnOf(cut) < hill_.end &&
          repeatable_[cut] > repeatable_[cuts.back()]) {
        cuts.push_back(cut);
      }
    }
    cuts.push_back(hill_.turn);
    return cuts;
  }

  // Of the steps [begin, end): their first run, a repeat at their return, and
  // their part of the way down.
  int64_t Peak(int32_t begin, int32_t end) const {
    const int32_t slot = ReturnOf(end);
    int64_t waiting = 0;  // For the way down to go on.
    if (slot < hill_.end) {
      waiting = live_[slot] - own_[slot] - steps_[slot].workspace_bytes;
      for (const int32_t made : steps_[slot].writes) {
        if (values_[made].writers.front() == slot)
          waiting -= values_[made].bytes;
      }
      const int32_t overwritten = steps_[slot].overwrites;
      if (overwritten >= 0 && LastRead(values_[overwritten]) == slot)
        waiting += values_[overwritten].bytes;
    }
    int64_t peak = 0;
    for (int32_t step = begin; step < end; ++step) {
      peak = std::max(peak, live_[step]);
      if (end == hill_.turn) continue;
      int64_t again = own_[step] + steps_[step].workspace_bytes + waiting;
      const int32_t overwritten = steps_[step].overwrites;
      if (overwritten >= 0 && LastRead(values_[overwritten]) == step)
        again -= values_[overwritten].bytes;
      peak = std::max(peak, again);
    }
    const int32_t done = begin == hill_.begin ? hill_.end : ReturnOf(begin);
    for (int32_t step = slot; step < done; ++step)
      peak = std::max(peak, live_[step]);
    return peak;
  }

  const std::vector<Computation::Step>& steps_;
  const std::vector<Value>& values_;
  const std::vector<int64_t>& live_;
  Hill hill_;
  std::vector<int32_t> returns_;  // From the hill's first step on. Descending.
  // As in Stage, for a stage that begins at each step.
  Totals checkpoint_;
  Totals droppable_;
  Totals repeatable_;
  Totals own_;  // The live bytes of the values that may be dropped.
};

}  // namespace

std::vector<std::vector<Chain>> FindChains(const Computation& computation,
                                           const Repeats& plain) {
  const std::vector<int64_t> live = plain.LiveBytes({});
  // A layer's own ups and downs are no more than a few steps need.
  const int64_t depth =
      std::max(std::min(Floor(computation), kMaxTotalBytes / 4) * 4,
               plain.profile().peak() / 64);
  std::vector<std::vector<Chain>> ways(kReaches.size());
  for (const Hill& hill : FindHills(live, depth)) {
    const Cutter cutter(computation, plain, live, hill);
    for (int i = 0; i < kReaches.size(); ++i)
      ways[i].push_back(cutter.Cut(kReaches[i]));
  }
  return ways;
}

}  // namespace sluice::scheduler
