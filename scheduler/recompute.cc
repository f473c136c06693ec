// A few auctions from scratch give a first plan. Then parts of the best plan
// are torn out and bought again, for as long as that keeps paying. A limit that
// this does not meet is approached from above, by a path that is the same for
// every limit.

#include "sluice/scheduler/recompute.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/recomputing/auction.h"
#include "sluice/scheduler/recomputing/repeats.h"

namespace sluice::scheduler {
namespace {

// Allowances at the default effort; a unit takes a nanosecond or two.
constexpr int64_t kLeastWork = 300'000'000;
constexpr int64_t kWorkPerStep = 30'000;
constexpr int64_t kMostWork = 8'000'000'000;
constexpr int64_t kImprovingWork = 150'000'000;
constexpr int kPatience = 60;  // Tries in a row that gain nothing.
constexpr int kMaxEffortFactor = 10;

// What some step needs whatever is dropped.
int64_t Floor(const Computation& computation) {
  int64_t floor = 0;
  for (const Computation::Step& step : computation.steps) {
    int64_t bytes = step.workspace_bytes;
    for (int32_t value : step.writes) bytes += computation.value_bytes[value];
    for (int32_t value : step.reads) {
      if (value != step.overwrites) bytes += computation.value_bytes[value];
    }
    floor = std::max(floor, bytes);
  }
  return floor;
}

class Search {
 public:
  Search(const Computation& computation, Effort effort)
      : factor_(effort == Effort::kMax ? kMaxEffortFactor : 1),
        budget_(
            factor_ *
            std::min(kLeastWork + kWorkPerStep * std::ssize(computation.steps),
                     kMostWork)),
        repeats_(computation, budget_),
        auction_(computation, repeats_, budget_),
        best_{.peak = repeats_.profile().peak()} {}

  int64_t peak() const { return best_.peak; }

  void Start(int64_t limit) {
    const int64_t stop = budget_.left() - factor_ * kImprovingWork;
    for (const Auction::Style style :
         {Auction::Style{0, 0}, {0.5, 0}, {1, 0}, {0, 1}, {1, 1}}) {
      if (budget_.spent() || (peak() <= limit && budget_.left() < stop)) break;
      repeats_.Assign({});
      Complete(limit, style);
    }
  }

  void Improve(int64_t limit, int patience) {
    const int64_t stop =
        std::max<int64_t>(budget_.left() - factor_ * kImprovingWork, 0);
    for (int left = factor_ * patience; left > 0 && budget_.left() > stop;
         --left) {
      if (peak() <= limit && best_.cost == 0) return;
      repeats_.Assign(Ruined(best_.repeats));
      if (random_.Below(2) == 0) auction_.Disturb(limit);
      if (Complete(limit, {random_.Below(3) / 2.0, random_.Fraction()})) {
        left = factor_ * patience;
      }
    }
  }

  // Lowers the peak in stages, until it is within `limit` or no stage helps.
  void Descend(int64_t floor, int64_t limit) {
    // Each stage aims at least 1% lower.
    for (int64_t share = 2;
         share <= 128 && peak() > std::max(floor, limit) && !budget_.spent();) {
      const int64_t level =
          std::max(floor, peak() - std::max<int64_t>(peak() / share, 1));
      repeats_.Assign(best_.repeats);
      Complete(level, {1, 0});
      if (peak() > level && share == 2) Start(level);
      if (peak() > level && share >= 32) Improve(level, kPatience / 4);
      if (peak() > level) share *= 4;
    }
  }

  Recomputation Finish(int64_t limit) {
    repeats_.Assign(best_.repeats);
    auction_.Prune(std::max(limit, peak()), {});
    return {repeats_.Sequence(), repeats_.profile().peak(), repeats_.Cost()};
  }

 private:
  struct Candidate {
    std::vector<Repeat> repeats;
    int64_t peak = 0;
    double cost = 0;
  };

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

  // Finishes the current set, and says whether it is better than the best. An
  // equal one is taken too, so that the search wanders.
  bool Complete(int64_t limit, Auction::Style style) {
    auction_.Lower(limit, style);
    const int64_t reached = std::max(limit, repeats_.profile().peak());
    if (reached > std::max(limit, peak())) return false;
    auction_.Prune(reached, style);
    Candidate found = {repeats_.List(), repeats_.profile().peak(),
                       repeats_.Cost()};
    auto score = [&](const Candidate& candidate) {
      return std::pair(std::max(limit, candidate.peak), candidate.cost);
    };
    if (score(found) > score(best_)) return false;
    const bool is_better = score(found) < score(best_);
    best_ = std::move(found);
    return is_better;
  }

  int factor_;
  Budget budget_;
  Random random_{1};
  Repeats repeats_;
  Auction auction_;
  Candidate best_;
};

}  // namespace

Recomputation Recompute(const Computation& computation, int64_t limit_bytes,
                        Effort effort) {
  const int64_t floor = Floor(computation);
  if (limit_bytes >= floor) {
    Search search(computation, effort);
    search.Start(limit_bytes);
    search.Improve(limit_bytes, kPatience);
    if (search.peak() <= limit_bytes) return search.Finish(limit_bytes);
  }
  Search search(computation, effort);
  search.Descend(floor, limit_bytes);
  if (search.peak() <= limit_bytes) search.Improve(limit_bytes, kPatience);
  return search.Finish(limit_bytes);
}

}  // namespace sluice::scheduler
