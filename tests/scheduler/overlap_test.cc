#include "sluice/scheduler/overlap.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/scheduler/oracle.h"

namespace sluice::scheduler {
namespace {

TEST(OverlapTest, PutsWorkInsideATransferAsFarAsThereIsRoom) {
  // Nodes 0 and 1 are the transfer. The others each have a buffer to
  // themselves.
  const Problem problem = {.num_nodes = 4,
                           .edges = {{0, 1}, {2, 3}},
                           .buffers = {{10, {0, 1}}, {5, {2}}, {8, {3}}}};
  const auto within = [&](int64_t limit, double cost) {
    return Overlap(problem, {0, 1, 2, 3}, {{0, 1, cost}}, {0, 0, 1, 1}, limit);
  };
  EXPECT_EQ(within(18, 9), (Nodes{0, 2, 3, 1}));
  EXPECT_EQ(within(17, 9), (Nodes{0, 2, 1, 3}));
  EXPECT_EQ(within(14, 9), (Nodes{0, 1, 2, 3}));
  EXPECT_EQ(within(18, 1), (Nodes{0, 2, 1, 3}));
}

TEST(OverlapTest, TransfersDoNotAllHideBehindTheSameWork) {
  // Nodes 0 to 3 are a chain of work, and two transfers follow it.
  const Problem problem = {
      .num_nodes = 8,
      .edges = {{0, 1}, {1, 2}, {2, 3}, {4, 5}, {4, 6}, {6, 7}}};
  EXPECT_EQ(Overlap(problem, {0, 1, 2, 3, 4, 5, 6, 7}, {{4, 5, 1}, {6, 7, 2}},
                    {1, 1, 1, 1, 0, 0, 0, 0}, 0),
            (Nodes{0, 4, 1, 6, 2, 3, 5, 7}));
}

TEST(OverlapTest, AWaitAllowsForTheTransfersAheadOfIt) {
  // Both transfers send what node 0 makes. Nodes 5 to 8 are a chain of work.
  const Problem problem = {
      .num_nodes = 9,
      .edges = {{0, 1}, {1, 2}, {1, 3}, {3, 4}, {5, 6}, {6, 7}, {7, 8}}};
  EXPECT_EQ(Overlap(problem, {0, 1, 2, 3, 4, 5, 6, 7, 8},
                    {{1, 2, 1}, {3, 4, 2}}, {1, 0, 0, 0, 0, 1, 1, 1, 1}, 0),
            (Nodes{0, 1, 3, 5, 2, 6, 7, 4, 8}));
}

TEST(OverlapTest, EachLayerWaitsOnlyForItsOwnWeights) {
  // Layer 6 + i needs the transfer from node i to node 3 + i.
  const Problem problem = {.num_nodes = 9,
                           .edges = {{0, 1},
                                     {1, 2},
                                     {0, 3},
                                     {1, 4},
                                     {2, 5},
                                     {3, 6},
                                     {4, 7},
                                     {5, 8},
                                     {6, 7},
                                     {7, 8}}};
  EXPECT_EQ(Overlap(problem, {0, 1, 2, 5, 4, 3, 6, 7, 8},
                    {{0, 3, 9}, {1, 4, 9}, {2, 5, 9}},
                    {0, 0, 0, 0, 0, 0, 1, 1, 1}, 0),
            (Nodes{0, 1, 2, 3, 6, 4, 7, 5, 8}));
}

TEST(OverlapTest, KeepsEveryEdgeAndThePeak) {
  int changed = 0;
  for (int seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    const Problem problem = RandomDataflow(dice, 24, 8);
    const Nodes order = CreationOrder(problem).value();
    std::vector<Transfer> transfers;
    std::vector<bool> is_end(order.size());
    for (const auto [start, finish] : problem.edges) {
      if (is_end[start] || is_end[finish] || dice.Roll(0, 2) > 0) continue;
      is_end[start] = is_end[finish] = true;
      transfers.push_back({start, finish, 1.0 * dice.Roll(1, 9)});
    }
    const int64_t limit =
        std::ranges::max(PlainLiveBytes(problem, order)) + dice.Roll(0, 9);
    const Nodes moved = Overlap(problem, order, transfers,
                                std::vector(order.size(), 1.0), limit);
    ASSERT_TRUE(IsValidOrder(problem, moved)) << seed;
    ASSERT_LE(std::ranges::max(PlainLiveBytes(problem, moved)), limit) << seed;
    changed += moved != order;
  }
  EXPECT_GT(changed, 150);
}

}  // namespace
}  // namespace sluice::scheduler
