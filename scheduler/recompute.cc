// Whether a limit is met is decided by a descent that is the same for every
// limit, and stops once it is within it. So the lowest peak that it reaches is
// exactly the lowest limit that is met. A limit that is met is then met more
// cheaply: by checkpoints, by a few auctions from scratch, and by tearing out
// parts of the best plan and buying them again.

#include "sluice/scheduler/recompute.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/recomputing/auction.h"
#include "sluice/scheduler/recomputing/checkpoints.h"
#include "sluice/scheduler/recomputing/repeats.h"

namespace sluice::scheduler {
namespace {

// Allowances at the default effort; a unit takes a nanosecond or two.
constexpr int64_t kDescendingWork = 140'000'000;
constexpr int64_t kStartingWork = 100'000'000;
constexpr int64_t kStartingWorkPerStep = 8'000;
constexpr int64_t kMostStartingWork = 2'000'000'000;
constexpr int64_t kImprovingWork = 60'000'000;
constexpr int kPatience = 60;  // Tries in a row that gain nothing.
constexpr int kMaxEffortFactor = 10;

class Search {
 public:
  Search(const Computation& computation, Effort effort)
      : computation_(computation),
        factor_(effort == Effort::kMax ? kMaxEffortFactor : 1),
        repeats_(computation, budget_),
        auction_(computation, repeats_, budget_),
        best_{.peak = repeats_.profile().peak()} {}

  Recomputation Run(int64_t limit) {
    if (peak() > std::max<int64_t>(limit, 0)) {
      const Checkpoints checkpoints(computation_, repeats_);
      Reach(checkpoints, limit);
      if (peak() <= limit) Cheapen(checkpoints, limit);
    }
    return {repeats_.Sequence(best_.repeats), best_.peak, best_.cost};
  }

 private:
  int64_t peak() const { return best_.peak; }
  void Allow(int64_t work) { budget_.Spend(budget_.left() - factor_ * work); }

  // Nothing but the moment of stopping may depend on `limit`.
  void Reach(const Checkpoints& checkpoints, int64_t limit) {
    Candidate lowest = checkpoints.Lowest();
    if (lowest.peak > limit) Descend(limit, kDescendingWork);
    Offer(std::move(lowest), 0);
    Descend(limit, kDescendingWork / 2);
    if (peak() <= limit) return;
    Allow(kImprovingWork);
    Resume(peak());
  }

  // Lowers the peak in stages, until it is within `limit` or no stage helps.
  void Descend(int64_t limit, int64_t work) {
    Allow(work);
    const int64_t floor = Floor(computation_);
    // Each stage aims at least 1% lower.
    for (int64_t share = 2;
         share <= 128 && peak() > std::max(floor, limit) && !budget_.spent();) {
      const int64_t level =
          std::max(floor, peak() - std::max<int64_t>(peak() / share, 1));
      Resume(level);
      if (peak() > level && share == 2) Start(level, budget_.left() / 2);
      if (peak() > level && share >= 32) Improve(level, kPatience / 4);
      if (peak() > level) share *= 4;
    }
  }

  void Cheapen(const Checkpoints& checkpoints, int64_t limit) {
    Offer(checkpoints.Within(limit), limit);
    Allow(std::min(
        kStartingWork + kStartingWorkPerStep * std::ssize(computation_.steps),
        kMostStartingWork));
    Start(limit, budget_.left() / 2);
    Allow(kImprovingWork);
    Resume(limit);
    Allow(kImprovingWork);
    Improve(limit, kPatience);
  }

  // Runs auctions from scratch, and begins none after `work` is spent.
  void Start(int64_t limit, int64_t work) {
    const int64_t stop = budget_.left() - work;
    for (const Auction::Style style :
         {Auction::Style{0, 0}, {0.5, 0}, {1, 0}, {0, 1}, {1, 1}}) {
      if (budget_.left() <= stop) break;
      repeats_.Assign({});
      Complete(limit, style);
    }
  }

  void Resume(int64_t limit) {
    repeats_.Assign(best_.repeats);
    Complete(limit, {1, 0});
  }

  void Improve(int64_t limit, int patience) {
    for (int left = factor_ * patience; left > 0 && !budget_.spent(); --left) {
      if (peak() <= limit && best_.cost == 0) return;
      repeats_.Assign(Ruined(best_.repeats));
      if (random_.Below(2) == 0) auction_.Disturb(limit);
      if (Complete(limit, {random_.Below(3) / 2.0, random_.Fraction()})) {
        left = factor_ * patience;
      }
    }
  }

  // Without a few repeats: those of neighbouring slots, or any.
  std::vector<Repeat> Ruined(std::vector<Repeat> repeats) {
    if (repeats.empty()) return repeats;
    const auto count = static_cast<int32_t>(repeats.size());
    const int32_t share = 1 << random_.Below(6);
    if (random_.Below(2) == 0) {
      const int32_t first = repeats[random_.Below(count)].slot;
      const int32_t last = first + random_.Below(2 * share);
      std::erase_if(repeats, [&](Repeat repeat) {
        return repeat.slot >= first && repeat.slot <= last;
      });
    } else {
      std::erase_if(repeats,
                    [&](Repeat) { return random_.Below(count) < share; });
    }
    return repeats;
  }

  // Finishes the current set, and says whether it is better than the best.
  bool Complete(int64_t limit, Auction::Style style) {
    auction_.Lower(limit, style);
    const int64_t reached = std::max(limit, repeats_.profile().peak());
    if (reached > std::max(limit, peak())) return false;
    auction_.Prune(reached, style);
    return Offer({repeats_.List(), repeats_.profile().peak(), repeats_.Cost()},
                 limit);
  }

  // An equal one is taken too, so that the search wanders.
  bool Offer(Candidate found, int64_t limit) {
    if (found.Score(limit) > best_.Score(limit)) return false;
    const bool is_better = found.Score(limit) < best_.Score(limit);
    best_ = std::move(found);
    return is_better;
  }

  const Computation& computation_;
  int factor_;
  Budget budget_{0};
  Random random_{1};
  Repeats repeats_;
  Auction auction_;
  Candidate best_;
};

}  // namespace

Recomputation Recompute(const Computation& computation, int64_t limit_bytes,
                        Effort effort) {
  return Search(computation, effort).Run(limit_bytes);
}

}  // namespace sluice::scheduler
