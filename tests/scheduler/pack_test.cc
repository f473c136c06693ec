#include "sluice/scheduler/pack.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/problem.h"
#include "sluice/tests/scheduler/oracle.h"

namespace sluice::scheduler {
namespace {

std::vector<Lifetime> RandomLifetimes(Dice& dice, int count, int longest,
                                      int64_t unit) {
  std::vector<Lifetime> lifetimes;
  for (int i = 0; i < count; ++i) {
    const int begin = dice.Roll(-1, count / 2);
    lifetimes.push_back(
        {begin, begin + dice.Roll(0, longest), unit * dice.Roll(0, 9)});
  }
  return lifetimes;
}

TEST(Pack, ManyBuffersOfOneSizeTakeNoMoreThanAreLiveAtOnce) {
  Dice dice(1);
  std::vector<Lifetime> lifetimes = RandomLifetimes(dice, 12'000, 40, 1);
  for (Lifetime& lifetime : lifetimes) lifetime.bytes = 64;
  const Packing packing = Pack(lifetimes).value();
  std::map<int64_t, std::set<int64_t>> taken;  // By time.
  size_t most = 0;
  for (int i = 0; i < lifetimes.size(); ++i) {
    ASSERT_EQ(packing.offsets[i] % 64, 0);
    for (int64_t t = lifetimes[i].begin; t < lifetimes[i].end; ++t) {
      ASSERT_TRUE(taken[t].insert(packing.offsets[i]).second);
      most = std::max(most, taken[t].size());
    }
  }
  EXPECT_EQ(packing.arena_bytes, 64 * most);
}

TEST(Pack, MalformedLifetimesAreRefusedWithTheCause) {
  const std::pair<std::vector<Lifetime>, std::string> cases[] = {
      {{{0, 1, 1}, {0, 1, -1}}, "buffer 1 has a negative size"},
      {{{2, 1, 1}}, "ends at 1, before it begins at 2"},
      {{{0, 1, kMaxTotalBytes}, {0, 1, 1}}, "2^62"},
  };
  for (const auto& [lifetimes, cause] : cases) {
    const absl::Status status = Pack(lifetimes).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
    EXPECT_THAT(status.message(), testing::HasSubstr(cause));
  }
}

TEST(Pack, HandlesTheExtremes) {
  using Limits = std::numeric_limits<int64_t>;
  constexpr int64_t kQuarter = kMaxTotalBytes / 4;
  EXPECT_EQ(Pack({}).value().arena_bytes, 0);
  EXPECT_EQ(Pack({{Limits::min(), Limits::max(), 2 * kQuarter},
                  {Limits::min(), 0, kQuarter},
                  {0, Limits::max(), kQuarter}})
                .value()
                .arena_bytes,
            3 * kQuarter);
}

TEST(Pack, NeverOverlapsAndKeepsAlignment) {
  for (int seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const std::vector<Lifetime> lifetimes =
        RandomLifetimes(dice, dice.Roll(1, 60), dice.Roll(1, 8), 64);
    const Packing packing = Pack(lifetimes).value();
    EXPECT_TRUE(IsValidPacking(lifetimes, packing));
    for (int64_t offset : packing.offsets) EXPECT_EQ(offset % 64, 0);
    EXPECT_EQ(Pack(lifetimes).value().offsets, packing.offsets);
  }
}

TEST(Pack, SmallProblemsMatchBruteForce) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    std::vector<Lifetime> lifetimes(7);
    for (int begin = 0; begin < 7; ++begin) {
      lifetimes[begin] = {begin, begin + dice.Roll(1, 4), dice.Roll(1, 4)};
    }
    const Packing packing = Pack(lifetimes).value();
    EXPECT_TRUE(IsValidPacking(lifetimes, packing));
    EXPECT_FALSE(FitsByBruteForce(lifetimes, packing.arena_bytes - 1));
  }
}

TEST(Pack, ReassemblesARectangleThatWasCutUp) {
  for (int seed = 0; seed < 10; ++seed) {
    Dice dice(seed);
    std::vector<Lifetime> pieces = {{0, 1000, 1000}};
    while (pieces.size() < 40) {
      Lifetime& piece =
          pieces[dice.Roll(0, static_cast<int>(pieces.size()) - 1)];
      Lifetime other = piece;
      const int share = dice.Roll(2, 8);
      if (dice.Roll(0, 1) == 0) {
        piece.bytes -= other.bytes = piece.bytes * share / 10;
      } else {
        piece.end = other.begin += (piece.end - piece.begin) * share / 10;
      }
      pieces.push_back(other);
    }
    const Packing packing = Pack(pieces, Effort::kMax).value();
    EXPECT_TRUE(IsValidPacking(pieces, packing));
    EXPECT_EQ(packing.arena_bytes, 1000) << seed;
  }
}

// The problem's edges, and one for each pair that shares reused bytes.
std::vector<Edge> EdgesWithReuse(const Problem& problem, const Nodes& order,
                                 const Packing& packing) {
  std::vector<Edge> edges = problem.edges;
  const std::vector<Lifetime> life = Lifetimes(problem, order);
  const std::vector<int64_t>& at = packing.offsets;
  for (size_t a = 0; a < at.size(); ++a) {
    for (size_t b = 0; b < at.size(); ++b) {
      if (life[a].end > life[b].begin ||
          std::max(at[a], at[b]) >=
              std::min(at[a] + life[a].bytes, at[b] + life[b].bytes)) {
        continue;
      }
      for (int32_t before : problem.buffers[a].nodes) {
        for (int32_t after : problem.buffers[b].nodes) {
          edges.push_back({before, after});
        }
      }
    }
  }
  return edges;
}

int LongestPath(const Nodes& order, const std::vector<Edge>& edges) {
  std::vector<int> length(order.size(), 1);
  for (int32_t node : order) {
    for (Edge edge : edges) {
      if (edge.after != node) continue;
      length[node] = std::max(length[node], length[edge.before] + 1);
    }
  }
  return std::ranges::max(length);
}

TEST(Spread, StaysValidWithinTheBudgetAndNeverSlowsARun) {
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Problem problem =
        seed % 2 == 0 ? RandomProblem(dice, 9) : RandomDataflow(dice, 14, 6);
    const Nodes order = CreationOrder(problem).value();
    const std::vector<Lifetime> lifetimes = Lifetimes(problem, order);
    const Packing tight = Pack(lifetimes).value();
    const int64_t budget = tight.arena_bytes * dice.Roll(10, 20) / 10;
    const Packing spread = Spread(problem, order, tight, budget);
    EXPECT_TRUE(IsValidPacking(lifetimes, spread));
    EXPECT_LE(spread.arena_bytes, budget);
    EXPECT_LE(LongestPath(order, EdgesWithReuse(problem, order, spread)),
              LongestPath(order, EdgesWithReuse(problem, order, tight)));

    const Packing ample = Spread(problem, order, tight, kMaxTotalBytes);
    EXPECT_TRUE(IsValidPacking(lifetimes, ample));
    EXPECT_EQ(Closure(problem.num_nodes, EdgesWithReuse(problem, order, ample)),
              Closure(problem.num_nodes, problem.edges));
  }
}

TEST(Spread, EachMultipleOfTheArenaRunsAboutOneMoreBranch) {
  constexpr int kBranches = 12;
  constexpr int kDepth = 5;
  Problem problem;
  for (int branch = 0; branch < kBranches; ++branch) {
    int value = AddOp(problem, 100, {});
    for (int i = 1; i < kDepth; ++i) value = AddOp(problem, 100, {value});
  }
  const Nodes order = Order(problem).value().order;
  const Packing tight = Pack(Lifetimes(problem, order)).value();
  ASSERT_EQ(tight.arena_bytes, 200);
  for (int lanes : {1, 2, 3, 4, 6, 12}) {
    const Packing spread = Spread(problem, order, tight, int64_t{200} * lanes);
    EXPECT_LE(LongestPath(order, EdgesWithReuse(problem, order, spread)),
              kBranches / lanes * kDepth)
        << lanes;
  }
}

TEST(Spread, LeavesAChainAlone) {
  Problem problem;
  AddOp(problem, 8, {});
  for (int i = 1; i < 300; ++i) AddOp(problem, 1 + i % 97, {i - 1});
  const Nodes order = CreationOrder(problem).value();
  const Packing tight = Pack(Lifetimes(problem, order)).value();
  EXPECT_EQ(Spread(problem, order, tight, kMaxTotalBytes).offsets,
            tight.offsets);
}

}  // namespace
}  // namespace sluice::scheduler
