#include "sluice/scheduler/hazards.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/scheduler/problem.h"
#include "sluice/tests/scheduler/oracle.h"

namespace sluice::scheduler {
namespace {

std::vector<Edge> EveryConflict(const std::vector<Access>& accesses) {
  std::vector<Edge> edges;
  for (const Access& a : accesses) {
    for (const Access& b : accesses) {
      if (a.node < b.node && a.space == b.space && (a.writes || b.writes) &&
          std::max(a.begin, b.begin) < std::min(a.end, b.end)) {
        edges.push_back({a.node, b.node});
      }
    }
  }
  return edges;
}

TEST(Hazards, ReadersShareAndTheNextWriterWaitsForThemAll) {
  EXPECT_EQ(Hazards({{0, 0, 0, 8, true},
                     {1, 0, 0, 4, false},
                     {2, 0, 2, 8, false},
                     {3, 1, 0, 8, true},
                     {4, 0, 8, 9, true},
                     {5, 0, 0, 8, true}}),
            (std::vector<Edge>{{0, 1}, {0, 2}, {1, 5}, {2, 5}}));
  EXPECT_TRUE(Hazards({}).empty());
}

TEST(Hazards, OrderExactlyTheConflictingPairs) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const int count = dice.Roll(1, seed % 10 == 0 ? 70 : 15);
    std::vector<Access> accesses;
    for (int node = 0; node < count; ++node) {
      for (int i = dice.Roll(0, 4); i > 0; --i) {
        const int begin = dice.Roll(0, 20);
        accesses.push_back({node, dice.Roll(-1, 0), begin,
                            begin + dice.Roll(0, 8), dice.Roll(0, 2) == 0});
      }
    }
    const std::vector<Edge> edges = Hazards(accesses);
    EXPECT_EQ(std::ranges::adjacent_find(edges, std::greater_equal<>()),
              edges.end());
    EXPECT_EQ(Closure(count, edges), Closure(count, EveryConflict(accesses)));
  }
}

TEST(Hazards, AChainKeepsNoDistantEdgeThatItImplies) {
  constexpr int32_t kCount = 2000;
  std::vector<Access> accesses = {{0, 0, 0, 8, true}, {0, 1, 0, 1, true}};
  std::vector<Edge> chain;
  for (int32_t node = 1; node < kCount; ++node) {
    accesses.push_back({node, 0, 0, 8, node == kCount - 1});
    accesses.push_back({node, 1, node - 1, node, false});
    accesses.push_back({node, 1, node, node + 1, true});
    chain.push_back({node - 1, node});
  }
  EXPECT_EQ(Hazards(accesses), chain);
}

}  // namespace
}  // namespace sluice::scheduler
