// Recompute against its definition, written out plainly, and against an
// exhaustive search.

#include "sluice/scheduler/recompute.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <queue>
#include <set>
#include <tuple>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/recomputing/checkpoints.h"
#include "sluice/scheduler/recomputing/repeats.h"
#include "sluice/tests/conformance/sanitized.h"
#include "sluice/tests/scheduler/oracle.h"

namespace sluice::scheduler {
namespace {

constexpr int32_t kAnyTime = std::numeric_limits<int32_t>::max();
constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

// Appends a step that makes a new value, which it returns.
int32_t AddValue(Computation& computation, int64_t bytes, double cost,
                 const Nodes& reads) {
  const auto value = static_cast<int32_t>(computation.value_bytes.size());
  computation.value_bytes.push_back(bytes);
  computation.steps.push_back(
      {.reads = reads, .writes = {value}, .cost = cost, .repeat_by = kAnyTime});
  return value;
}

// Fails the test unless the sequence is allowed and has the stated figures.
void ExpectValid(const Computation& computation, const Recomputation& result) {
  std::map<int32_t, Nodes> writers;
  for (int32_t i = 0; i < computation.steps.size(); ++i) {
    for (int32_t value : computation.steps[i].writes) {
      writers[value].push_back(i);
    }
  }
  struct Making {
    int64_t bytes;
    int64_t begin;
    int64_t end;
    Nodes written_by;
  };
  std::map<int32_t, std::vector<Making>> makings;
  std::vector<int64_t> live;
  int32_t next = 0;
  double cost = 0;
  for (int32_t index : result.sequence) {
    const Computation::Step& step = computation.steps[index];
    const int64_t now = std::ssize(live);
    live.push_back(step.workspace_bytes);
    ASSERT_LE(index, next);
    if (index == next) {
      ++next;
    } else {
      ASSERT_LE(next, step.repeat_by);
      ASSERT_EQ(step.writes.size(), 1);
      cost += step.cost;
    }
    for (int32_t value : step.reads) {
      if (writers[value].empty()) continue;
      ASSERT_EQ(makings[value].back().written_by, writers[value]);
      makings[value].back().end = value == step.overwrites ? now : now + 1;
    }
    for (int32_t value : step.writes) {
      if (index == writers[value][0]) {
        makings[value].push_back({computation.value_bytes[value], now});
      }
      makings[value].back().written_by.push_back(index);
      makings[value].back().end = now + 1;
    }
  }
  ASSERT_EQ(next, computation.steps.size());
  std::vector<int64_t> changes(live.size() + 1);
  for (const auto& [value, list] : makings) {
    for (const Making& making : list) {
      changes[making.begin] += making.bytes;
      changes[making.end] -= making.bytes;
    }
  }
  int64_t held = 0;
  int64_t peak = 0;
  for (int64_t i = 0; i < std::ssize(live); ++i) {
    held += changes[i];
    peak = std::max(peak, held + live[i]);
  }
  EXPECT_EQ(result.peak_bytes, peak);
  EXPECT_DOUBLE_EQ(result.cost, cost);
}

Recomputation Checked(const Computation& computation, int64_t limit) {
  Recomputation result = Recompute(computation, limit);
  ExpectValid(computation, result);
  return result;
}

// The plan from the structure alone. With no limit, the lowest.
Recomputation Checkpointed(const Computation& computation,
                           std::optional<int64_t> limit) {
  Budget budget(0);
  const Repeats repeats(computation, budget);
  const Checkpoints checkpoints(computation, repeats);
  const Candidate plan =
      limit ? checkpoints.Within(*limit) : checkpoints.Lowest();
  Recomputation result = {repeats.Sequence(plan.repeats), plan.peak, plan.cost};
  ExpectValid(computation, result);
  return result;
}

// The cheapest way to stay within `limit`, with repeats in any order: a
// shortest path over (steps done, values held). Step i must make value i.
std::optional<double> LeastCost(const Computation& computation, int64_t limit) {
  const auto count = static_cast<int32_t>(computation.steps.size());
  using State = std::tuple<double, int32_t, uint32_t>;
  std::priority_queue<State, std::vector<State>, std::greater<>> open;
  std::vector<bool> seen((count + 1) << count);
  for (open.emplace(0, 0, 0); !open.empty();) {
    const auto [cost, done, held] = open.top();
    open.pop();
    if (done == count) return cost;
    if (seen[(done << count) + held]) continue;
    seen[(done << count) + held] = true;
    int64_t held_bytes = 0;
    for (int32_t i = 0; i < done; ++i) {
      if ((held >> i & 1) != 0) held_bytes += computation.value_bytes[i];
    }
    for (int32_t i = 0; i <= done; ++i) {
      if ((held >> i & 1) != 0) {
        open.emplace(cost, done, held & ~(1U << i));
        continue;
      }
      const Computation::Step& step = computation.steps[i];
      uint32_t reads = 0;
      for (int32_t value : step.reads) reads |= 1U << value;
      if ((reads & ~held) != 0 || (i < done && done > step.repeat_by) ||
          held_bytes + computation.value_bytes[i] + step.workspace_bytes >
              limit) {
        continue;
      }
      open.emplace(cost + (i < done ? step.cost : 0), std::max(done, i + 1),
                   held | 1U << i);
    }
  }
  return std::nullopt;
}

// The second half reads the first, as a backward pass does.
Computation RandomComputation(Dice& dice, int count) {
  Computation computation;
  for (int i = 0; i < count; ++i) {
    std::set<int32_t> reads;
    if (i > 0 && dice.Roll(0, 5) > 0) reads.insert(i - 1);
    if (i > 0 && dice.Roll(0, 3) == 0) reads.insert(dice.Roll(0, i - 1));
    if (count - 1 - i < i) reads.insert(count - 1 - i);
    AddValue(computation, dice.Roll(1, 9), dice.Roll(1, 9),
             {reads.begin(), reads.end()});
    Computation::Step& step = computation.steps.back();
    if (dice.Roll(0, 4) == 0) step.workspace_bytes = dice.Roll(1, 5);
    if (dice.Roll(0, 4) == 0) step.repeat_by = dice.Roll(-1, count);
  }
  return computation;
}

// A chain of layers with the given costs, one byte each, and its way back.
Computation Training(const std::vector<double>& costs) {
  Computation computation;
  int32_t last = -1;
  for (double cost : costs) {
    last = AddValue(computation, 1, cost, last < 0 ? Nodes{} : Nodes{last});
  }
  for (int32_t layer = last - 1; layer >= 0; --layer) {
    last = AddValue(computation, 1, 1, {last, layer});
  }
  return computation;
}

// Layers that each make three values, of which only the last is passed on. Each
// reads a mask, and weights that are overwritten on the way back.
void AddResidualNet(Computation& computation, Dice& dice, int layers) {
  const int32_t mask = AddValue(computation, 3, 1, {});
  int32_t x = AddValue(computation, 4, 1, {});
  const auto first = static_cast<int32_t>(computation.steps.size());
  for (int i = 0; i < layers; ++i) {
    const int32_t wide = AddValue(computation, dice.Roll(4, 16), 10, {x});
    const int32_t masked = AddValue(computation, 4, 1, {wide, mask});
    x = AddValue(computation, 4, 10, {x, masked});
  }
  int32_t gradient = x;
  for (int i = layers - 1; i >= 0; --i) {
    x -= 3;
    const int32_t inner = AddValue(computation, 4, 20, {gradient, x + 2, mask});
    gradient = AddValue(computation, 4, 20, {gradient, inner, x + 1, x});
    computation.steps.back().overwrites = inner;
    computation.steps[first + 3 * i].repeat_by =
        static_cast<int32_t>(computation.steps.size()) - 1;
  }
}

// The fewest repeats for Training of so many equal layers within `limit`.
double BinomialRepeats(int layers, int limit) {
  // By layers: with one byte fewer than in the round. A step on the way back
  // touches two gradients beside its layer's result.
  std::vector<double> least(layers, std::numeric_limits<double>::infinity());
  for (int room = 1; room <= limit - 2; ++room) {
    const std::vector<double> fewer = least;
    for (int count = 0; count < layers; ++count) {
      if (count <= room) least[count] = 0;
      // The last of the first part is held until the rest is done.
      for (int first = 1; first < count && count > room; ++first) {
        least[count] = std::min(
            least[count], fewer[count - first] + first - 1 + least[first - 1]);
      }
      if (room == 1) least[count] = count * (count - 1) / 2.0;
    }
  }
  return least[layers - 1];
}

TEST(Recompute, IsCloseToAnExhaustiveSearch) {
  int possible = 0;
  int met = 0;
  int best = 0;
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Computation computation = RandomComputation(dice, dice.Roll(6, 10));
    const int64_t plain = Checked(computation, kNoLimit).peak_bytes;
    for (int64_t limit = plain - 1;; limit -= 3) {
      const std::optional<double> least = LeastCost(computation, limit);
      const Recomputation found = Checked(computation, limit);
      if (!least) {
        EXPECT_GT(found.peak_bytes, limit);
        break;
      }
      ++possible;
      if (found.peak_bytes > limit) continue;
      ++met;
      EXPECT_GE(found.cost, *least);
      best += found.cost == *least;
    }
  }
  std::printf("%d possible, %d met, %d at the least cost\n", possible, met,
              best);
  EXPECT_GT(possible, 60);
  EXPECT_GE(met, possible * 95 / 100);
  EXPECT_GE(best, met * 95 / 100);
}

TEST(Recompute, HandlesSharedWritesAndOverwriting) {
  int lowered = 0;
  for (int seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    Computation computation;
    for (Computation simple = RandomComputation(dice, 14);
         Computation::Step& step : simple.steps) {
      if (computation.steps.empty()) {
        computation.value_bytes = simple.value_bytes;
      }
      step.repeat_by = dice.Roll(0, 5) > 0 ? kAnyTime : dice.Roll(0, 20);
      if (dice.Roll(0, 4) == 0) computation.steps.push_back(step);
      if (!step.reads.empty() && dice.Roll(0, 2) == 0) {
        step.overwrites = step.reads.back();
      }
      if (dice.Roll(0, 9) == 0) {
        step.writes.push_back(
            static_cast<int32_t>(computation.value_bytes.size()));
        computation.value_bytes.push_back(2);
      }
      computation.steps.push_back(step);
    }
    const int64_t plain = Checked(computation, kNoLimit).peak_bytes;
    const Recomputation least = Checked(computation, 0);
    lowered += least.peak_bytes < plain;
    EXPECT_LE(least.peak_bytes, plain);
    EXPECT_LE(Checked(computation, least.peak_bytes).peak_bytes,
              least.peak_bytes);
  }
  EXPECT_GT(lowered, 6);
}

TEST(Recompute, RepeatsNothingWithinTheLimit) {
  const Computation computation = Training({1, 1, 1});
  EXPECT_THAT(Checked(computation, 4).sequence,
              testing::ElementsAre(0, 1, 2, 3, 4));
  EXPECT_EQ(Checked({}, 0).peak_bytes, 0);
}

TEST(Recompute, TakesTheCheapStepsFirst) {
  const Computation computation = Training({50, 1, 50, 1, 50, 1, 50, 50, 50});
  const Recomputation result = Checked(computation, 7);
  EXPECT_EQ(result.peak_bytes, 7);
  EXPECT_EQ(result.cost, 3);
}

// Each byte saved needs a repeat, and checkpoints make that enough.
TEST(Recompute, MakesAChainAgainFromCheckpoints) {
  const Recomputation result = Checked(Training(std::vector(40, 1.0)), 13);
  EXPECT_EQ(result.peak_bytes, 13);
  EXPECT_EQ(result.cost, 28);
  // Three are touched by each step on the way back.
  EXPECT_EQ(Checked(Training(std::vector(12, 1.0)), 0).peak_bytes, 3);
}

TEST(Checkpoints, CostAboutWhatTheOptimumDoesOnAChain) {
  constexpr int kLayers = 600;
  const Computation computation = Training(std::vector(kLayers, 1.0));
  for (const int limit : {9, 14, 25, 40}) {
    const Recomputation result = Checkpointed(computation, limit);
    const double least = BinomialRepeats(kLayers, limit);
    EXPECT_LE(result.peak_bytes, limit);
    EXPECT_GE(result.cost, least);
    EXPECT_LE(result.cost, least * (limit > 10 ? 1.05 : 1.2)) << limit;
  }
}

TEST(Checkpoints, AreFoundInEachOfSeveralNets) {
  constexpr int kLayers = 300;
  Dice dice(1);
  Computation computation;
  for (int i = 0; i < 3; ++i) AddResidualNet(computation, dice, kLayers);
  // Some 4 * 2 * sqrt(kLayers * 18 / 4 / 2) bytes allow one more run of each.
  const Recomputation result = Checkpointed(computation, 250);
  EXPECT_LE(result.peak_bytes, 250);
  EXPECT_LE(result.cost, 3 * 21 * kLayers);
  EXPECT_LE(Checkpointed(computation, std::nullopt).peak_bytes, 60);
}

TEST(Checkpoints, AreValidForAnyComputation) {
  int lowered = 0;
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Computation computation = RandomComputation(dice, dice.Roll(1, 80));
    const int64_t plain = Checked(computation, kNoLimit).peak_bytes;
    lowered += Checkpointed(computation, std::nullopt).peak_bytes < plain;
    EXPECT_LE(Checkpointed(computation, plain * 3 / 4).peak_bytes, plain);
  }
  EXPECT_GT(lowered, 20);
}

// Less than a hundredth of the plain peak, for one more run of each layer.
TEST(Recompute, StaysStrongAtTenThousandLayers) {
  const int layers = conformance::IsSanitized() ? 1'000 : 10'000;
  Dice dice(1);
  Computation computation;
  AddResidualNet(computation, dice, layers);
  const Recomputation result = Checked(computation, 1400);
  EXPECT_LE(result.peak_bytes, 1400);
  EXPECT_LE(result.cost, 21 * layers);
}

TEST(Recompute, TheLowestPeakIsTheLowestLimitThatIsMet) {
  Dice dice(1);
  Computation net;
  AddResidualNet(net, dice, 8);
  for (const Computation& computation : {net, RandomComputation(dice, 30)}) {
    const Recomputation lowest = Checked(computation, 0);
    EXPECT_LE(Checked(computation, lowest.peak_bytes).peak_bytes,
              lowest.peak_bytes);
    EXPECT_EQ(Checked(computation, lowest.peak_bytes - 1).sequence,
              lowest.sequence);
  }
}

}  // namespace
}  // namespace sluice::scheduler
