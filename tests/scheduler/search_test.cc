// Each method on its own. Through Order and Pack, the first method to succeed
// on a small problem would hide the faults of the others.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/ordering/cut.h"
#include "sluice/scheduler/ordering/dag.h"
#include "sluice/scheduler/ordering/exhaust.h"
#include "sluice/scheduler/ordering/greedy.h"
#include "sluice/scheduler/ordering/part.h"
#include "sluice/scheduler/ordering/shift.h"
#include "sluice/scheduler/packing/fit.h"
#include "sluice/scheduler/packing/sections.h"
#include "sluice/scheduler/packing/skyline.h"
#include "sluice/scheduler/packing/wheel.h"
#include "sluice/scheduler/problem.h"
#include "sluice/tests/scheduler/oracle.h"

namespace sluice::scheduler {
namespace {

constexpr int64_t kAmple = std::numeric_limits<int64_t>::max();

struct Case {
  Case(int seed, int num_nodes) {
    Dice dice(seed);
    problem = seed % 2 == 0 ? RandomProblem(dice, num_nodes)
                            : RandomDataflow(dice, num_nodes, 3);
    dag = MakeDag(problem, CreationOrder(problem).value());
    created = Identity(num_nodes);
  }

  // The live bytes of an order of `dag`, which must be valid.
  std::vector<int64_t> Live(Sequence order) const {
    for (int32_t& node : order) node = dag.nodes[node].id;
    EXPECT_TRUE(IsValidOrder(problem, order));
    return PlainLiveBytes(problem, order);
  }
  int64_t Peak(const Sequence& order) const {
    return std::ranges::max(Live(order));
  }

  Problem problem;
  Dag dag;
  Sequence created;
};

TEST(Cut, FindsTheFewestBytesThatAnyOrderHasAtEachNode) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    const Case c(seed, 7);
    std::vector<int64_t> fewest(7, kAmple);
    ForEachOrder(c.problem, [&](const Nodes& order) {
      const std::vector<int64_t> live = PlainLiveBytes(c.problem, order);
      for (size_t i = 0; i < order.size(); ++i) {
        fewest[order[i]] = std::min(fewest[order[i]], live[i]);
      }
    });
    Budget budget(kAmple);
    for (int32_t node : c.created) {
      const Sequence order =
          LightestAt(c.dag, node, c.created, budget).value_or(Sequence());
      ASSERT_FALSE(order.empty());
      EXPECT_EQ(c.Live(order)[Inverse(order)[node]],
                fewest[c.dag.nodes[node].id]);
    }
    Part part(c.dag, c.created, 0);
    part.Cut(budget);
    EXPECT_EQ(part.bound(), std::ranges::max(fewest));
  }
}

TEST(Exhaust, ProvesTheLowestPeakInEitherDirection) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    const Case c(seed, 7);
    const int64_t lowest = std::get<0>(BestKeys(c.problem));
    Budget budget(kAmple);
    Sequence forwards = c.created;
    EXPECT_TRUE(Exhaust(c.dag, -1, forwards, budget));
    EXPECT_EQ(c.Peak(forwards), lowest);
    Sequence backwards = c.created;
    EXPECT_TRUE(Exhaust(Reversed(c.dag), -1, backwards, budget));
    EXPECT_EQ(c.Peak(Mirror(backwards)), lowest);
  }
}

TEST(Exhaust, NeverMistakesTheEndOfItsBudgetForAProof) {
  for (int seed = 0; seed < 20; ++seed) {
    const Case c(seed, 7);
    const int64_t lowest = std::get<0>(BestKeys(c.problem));
    for (int64_t work = 0; work < 3000; work += 37) {
      Budget budget(work);
      Sequence order = c.created;
      if (Exhaust(c.dag, -1, order, budget)) {
        EXPECT_EQ(c.Peak(order), lowest);
      }
    }
  }
}

TEST(Heuristics, GiveValidOrdersAndKeepTheirCaps) {
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    const Case c(seed, 40);
    for (const Sequence& order :
         {c.created, OnDemand(c.dag), LeastGrowthFirst(c.dag)}) {
      const int64_t peak = c.Peak(order);
      EXPECT_LE(c.Peak(Hasten(c.dag, order, peak)), peak);
      Record record{order, peak};
      Random random;
      Budget budget(50'000);
      const ShiftRules rules = {
          .squarings = 3, .temperature = 0.1, .cap = peak};
      const Sequence end = Shift(c.dag, order, rules, record, random, budget);
      EXPECT_NE(end, order);
      EXPECT_LE(c.Peak(end), peak);
      EXPECT_EQ(c.Peak(record.order), record.peak);
      EXPECT_LE(record.peak, c.Peak(end));
    }
  }
}

TEST(Anneal, ReachesMostOfTheOptimaThatGreedyOrdersMiss) {
  int greedy_misses = 0;
  int misses = 0;
  for (int seed = 0; seed < 80; seed += 2) {
    const Case c(seed, 20);
    Budget ample(kAmple);
    Sequence best = c.created;
    ASSERT_TRUE(Exhaust(c.dag, -1, best, ample));
    Part part(c.dag, c.created, c.Peak(best));
    part.TryGreedyOrders(ample);
    greedy_misses += part.peak() > c.Peak(best) ? 1 : 0;
    for (int attempt = 0; attempt < 10; ++attempt) {
      Budget budget(500'000);
      part.Anneal(attempt, budget);
    }
    misses += c.Peak(part.order()) > c.Peak(best) ? 1 : 0;
  }
  EXPECT_LT(5 * misses, greedy_misses);
}

// Every section is equally full, which leaves a search the least room.
std::vector<Lifetime> LevelLifetimes(Dice& dice, int load, size_t count) {
  std::vector<Lifetime> lifetimes;
  for (int time = 0; lifetimes.size() < count; ++time) {
    int room = load;
    for (const Lifetime& other : lifetimes) {
      if (other.end > time) room -= static_cast<int>(other.bytes);
    }
    while (room > 0 && lifetimes.size() < count) {
      const int bytes = std::min(room, dice.Roll(1, load * 2 / 3));
      lifetimes.push_back({time, time + dice.Roll(1, 3), bytes});
      room -= bytes;
    }
  }
  return lifetimes;
}

TEST(Fit, AgreesWithBruteForceOnWhatFits) {
  using enum FitResult::Outcome;
  int above_load = 0;
  for (int seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const auto lifetimes = LevelLifetimes(dice, dice.Roll(4, 9), 18);
    const Sections sections(lifetimes);
    const std::vector<int32_t> ranked = Identity(lifetimes.size());
    std::vector<int64_t> trouble(sections.size());
    Budget budget(kAmple);
    for (int64_t capacity = sections.max_load;; ++capacity) {
      const FitResult result = Fit(
          sections, {capacity, ranked, seed % 3 == 0, seed % 2 == 0, kAmple},
          trouble, budget);
      if (result.outcome == kFound) {
        EXPECT_TRUE(IsValidPacking(lifetimes, {result.offsets, capacity}));
        break;
      }
      ASSERT_EQ(result.outcome, kImpossible);
      ASSERT_FALSE(FitsByBruteForce(lifetimes, capacity));
      ++above_load;
    }
  }
  EXPECT_GE(above_load, 5);
}

TEST(Wheel, EveryTurnGivesAValidPacking) {
  Dice dice(1);
  std::vector<Lifetime> lifetimes;
  for (int i = 0; i < 60; ++i) {
    const int begin = dice.Roll(0, 30);
    lifetimes.push_back(
        {begin, begin + dice.Roll(1, 9), int64_t{1} << dice.Roll(0, 9)});
  }
  const Sections sections(lifetimes);
  Skyline skyline(sections);
  Wheel wheel(sections, skyline);
  Budget budget(kAmple);
  for (int turn = 0; turn < 150; ++turn) {
    const auto offsets =
        wheel.Turn(kAmple, budget).value_or(std::vector<int64_t>(60));
    EXPECT_TRUE(IsValidPacking(lifetimes, {offsets, sections.Height(offsets)}));
  }
}

}  // namespace
}  // namespace sluice::scheduler
