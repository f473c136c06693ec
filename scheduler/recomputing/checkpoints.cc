#include "sluice/scheduler/recomputing/checkpoints.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

namespace sluice::scheduler {

Checkpoints::Checkpoints(const Computation& computation, const Repeats& repeats)
    : computation_(computation),
      repeats_(repeats),
      plain_peak_(repeats.profile().peak()),
      ways_(FindChains(computation, repeats)) {
  ways_.erase(std::unique(ways_.begin(), ways_.end()), ways_.end());
}

Candidate Checkpoints::Lowest() const {
  Candidate best = {.peak = plain_peak_};
  for (const std::vector<Chain>& chains : ways_) {
    std::vector<Sweep> lowest;
    // To within a part in a thousand.
    for (int64_t low = 0, high = plain_peak_; high - low > 1 + high / 1024;) {
      const int64_t middle = low + (high - low) / 2;
      auto sweeps = SweepsWithin(chains, middle);
      (sweeps ? high : low) = middle;
      if (sweeps) lowest = *std::move(sweeps);
    }
    Candidate found = Realised(std::move(lowest));
    if (found.Score(0) < best.Score(0)) best = std::move(found);
  }
  return best;
}

// The stages only estimate a plan's peak, so each miss corrects the next aim.
Candidate Checkpoints::Within(int64_t limit) const {
  constexpr int kMostAims = 5;
  Candidate best = {.peak = plain_peak_};
  for (const std::vector<Chain>& chains : ways_) {
    int64_t aim = limit;
    for (int i = 1; i <= kMostAims; ++i) {
      auto sweeps = SweepsWithin(chains, aim);
      if (!sweeps) break;
      Candidate found = Realised(*std::move(sweeps));
      const int64_t excess = found.peak - limit;
      if (found.Score(limit) < best.Score(limit)) best = std::move(found);
      if (excess <= 0 || excess > aim / i) break;
      aim -= excess * i;
    }
  }
  return best;
}

std::optional<std::vector<Sweep>> Checkpoints::SweepsWithin(
    const std::vector<Chain>& chains, int64_t limit) const {
  int64_t all_steps = 1;
  for (const Chain& chain : chains) all_steps += chain.back().repeatable_steps;
  std::vector<Sweep> all;
  for (const Chain& chain : chains) {
    const auto sweeps = BinomialSweeps(
        chain, limit,
        repeats_.most_steps() * chain.back().repeatable_steps / all_steps);
    if (!sweeps) return std::nullopt;
    all.insert(all.end(), sweeps->begin(), sweeps->end());
  }
  return all;
}

Candidate Checkpoints::Realised(std::vector<Sweep> sweeps) const {
  const auto& steps = computation_.steps;
  // Sweeps in one slot follow each other, and are met from the last.
  std::ranges::sort(sweeps, std::greater(), [](const Sweep& sweep) {
    return std::pair(sweep.slot, sweep.end);
  });
  Candidate plan;
  std::vector<bool> is_awaited(repeats_.values().size());
  const auto await_operands = [&](int32_t step) {
    for (const int32_t read : steps[step].reads) is_awaited[read] = true;
  };
  auto unseen = static_cast<int32_t>(steps.size());
  int32_t unswept = 0;
  for (const auto [begin, end, slot] : sweeps) {
    unswept = unseen > slot ? end : std::min(unswept, end);
    while (unseen > slot) await_operands(--unseen);
    while (unswept > begin) {
      const Computation::Step& step = steps[--unswept];
      if (step.writes.size() != 1 || !is_awaited[step.writes[0]]) continue;
      const Repeats::Value& value = repeats_.values()[step.writes[0]];
      if (value.writers.back() != unswept || value.last_slot < slot ||
          value.bytes == 0) {
        continue;
      }
      is_awaited[step.writes[0]] = false;
      std::ranges::for_each(value.writers, await_operands);
      plan.repeats.push_back({step.writes[0], slot});
      plan.cost += value.cost;
    }
  }
  plan.peak = std::ranges::max(repeats_.LiveBytes(plan.repeats));
  std::ranges::sort(plan.repeats);
  return plan;
}

}  // namespace sluice::scheduler
