#include "sluice/scheduler/recomputing/binomial.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace sluice::scheduler {
namespace {

constexpr int kMostRuns = 32;

class Coverer {
 public:
  Coverer(const Chain& chain, int64_t limit)
      : chain_(chain),
        limit_(limit),
        turn_(static_cast<int32_t>(chain.size()) - 1) {}

  // Whether it is enough that the stages before `boundary` are repeated up to
  // `repeats` times, and the others once less.
  bool Covers(int repeats, int32_t boundary) {
    boundary_ = boundary;
    sweeps_.clear();
    repeated_steps_ = 0;
    return Cover(0, repeats, limit_) == turn_;
  }

  int32_t turn() const { return turn_; }
  int64_t repeated_steps() const { return repeated_steps_; }
  std::vector<Sweep> sweeps() && { return std::move(sweeps_); }

 private:
  // The end of the stages from `first` on that fit into `room` together.
  int32_t Fit(int32_t first, int64_t room) const {
    const int32_t last = first < boundary_ ? boundary_ : turn_;
    int32_t end = first;
    while (end < last &&
           chain_[end].peak_bytes - chain_[first].droppable_bytes <= room) {
      ++end;
    }
    return end;
  }

  // The end of the stages from `first` on that `repeats` more runs get done.
  int32_t Cover(int32_t first, int repeats, int64_t room) {
    if (repeats == 0) return Fit(first, room);
    int32_t end = Cover(first, repeats - 1, room);
    while (end > first && end < turn_ && (repeats > 1 || first < boundary_)) {
      room -= chain_[first].checkpoint_bytes;
      const int32_t next = Cover(end, repeats - 1, room);
      if (next == end) break;
      sweeps_.push_back(
          {chain_[first].begin, chain_[end].begin, chain_[end].return_slot});
      repeated_steps_ +=
          chain_[end].repeatable_steps - chain_[first].repeatable_steps;
      first = std::exchange(end, next);
    }
    return end;
  }

  const Chain& chain_;
  int64_t limit_;
  int32_t turn_;
  int32_t boundary_ = 0;
  std::vector<Sweep> sweeps_;
  int64_t repeated_steps_ = 0;
};

}  // namespace

std::optional<std::vector<Sweep>> BinomialSweeps(const Chain& chain,
                                                 int64_t limit,
                                                 int64_t most_steps) {
  Coverer coverer(chain, limit);
  int repeats = 0;
  while (!coverer.Covers(repeats, coverer.turn())) {
    if (++repeats > kMostRuns || coverer.repeated_steps() > 2 * most_steps)
      return std::nullopt;
  }
  int32_t enough = coverer.turn();
  for (int32_t too_few = 0; repeats > 0 && enough - too_few > 1;) {
    const int32_t middle = too_few + (enough - too_few) / 2;
    (coverer.Covers(repeats, middle) ? enough : too_few) = middle;
  }
  coverer.Covers(repeats, enough);
  if (coverer.repeated_steps() > most_steps) return std::nullopt;
  return std::move(coverer).sweeps();
}

}  // namespace sluice::scheduler
