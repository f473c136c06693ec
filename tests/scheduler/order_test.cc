#include "sluice/scheduler/order.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/scheduler/explain.h"
#include "sluice/scheduler/problem.h"
#include "sluice/tests/scheduler/oracle.h"

namespace sluice::scheduler {
namespace {

using ::testing::HasSubstr;

// Orders the problem and checks all that holds whatever the search finds.
Ordering CheckedOrder(const Problem& problem,
                      Effort effort = Effort::kDefault) {
  const Ordering result = Order(problem, effort).value();
  EXPECT_TRUE(IsValidOrder(problem, result.order));
  const Keys keys = PlainKeys(problem, result.order);
  EXPECT_EQ(result.peak_bytes, std::get<0>(keys));
  EXPECT_LE(keys, PlainKeys(problem, CreationOrder(problem).value()));
  EXPECT_LE(result.lower_bound_bytes, result.peak_bytes);
  EXPECT_EQ(result.optimal, result.lower_bound_bytes == result.peak_bytes);
  return result;
}

TEST(Problem, MalformedOnesAreRefusedWithTheCause) {
  const std::pair<Problem, std::string> cases[] = {
      {{.num_nodes = -1}, "number of nodes is negative"},
      {{.num_nodes = 2, .edges = {{0, 2}}}, "edge 0 -> 2"},
      {{.num_nodes = 2, .edges = {{-1, 1}}}, "edge -1 -> 1"},
      {{.num_nodes = 1, .buffers = {{-4, {0}}}}, "buffer 0 has a negative"},
      {{.num_nodes = 1, .buffers = {{4, {1}}}}, "touched by node 1"},
      {{.num_nodes = 1, .buffers = {{kMaxTotalBytes, {0}}, {1, {0}}}}, "2^62"},
      {{.num_nodes = 2, .output_bytes = {1}}, "1 entries for 2 nodes"},
      {{.num_nodes = 1, .output_bytes = {-1}}, "negative size"},
  };
  for (const auto& [problem, cause] : cases) {
    const absl::Status status = Order(problem).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
    EXPECT_THAT(status.message(), HasSubstr(cause));
  }
}

TEST(Problem, ACycleIsNamedWithoutTheNodesAroundIt) {
  const Problem problem{
      .num_nodes = 6,
      .edges = {{0, 4}, {4, 2}, {2, 3}, {3, 4}, {3, 1}, {1, 5}}};
  EXPECT_EQ(FindCycle(problem), (Nodes{2, 3, 4}));
  const absl::Status status = Order(problem).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kFailedPrecondition);
  EXPECT_THAT(status.message(), HasSubstr("2 -> 3 -> 4 -> 2"));
  EXPECT_EQ(FindCycle({.num_nodes = 2, .edges = {{1, 1}}}), Nodes{1});
  EXPECT_EQ(FindCycle({.num_nodes = 2, .edges = {{1, 0}}}), Nodes{});
}

TEST(Problem, InvalidOrdersAreRefused) {
  const Problem problem{.num_nodes = 2, .edges = {{1, 0}}};
  EXPECT_TRUE(ValidateOrder(problem, {1, 0}).ok());
  EXPECT_THAT(ValidateOrder(problem, {0, 1}).message(),
              HasSubstr("node 0 must run after node 1"));
  for (const Nodes& order : {Nodes{1}, Nodes{1, 1}, Nodes{1, 2}}) {
    EXPECT_THAT(ValidateOrder(problem, order).message(),
                HasSubstr("exactly once"));
  }
}

TEST(Problem, CreationOrderAndLiveBytesMatchTheirDefinitions) {
  for (int seed = 0; seed < 100; ++seed) {
    Dice dice(seed);
    const Problem problem = RandomProblem(dice, dice.Roll(1, 5));
    std::vector<Nodes> orders;
    ForEachOrder(problem, [&](const Nodes& order) {
      orders.push_back(order);
      EXPECT_EQ(LiveBytes(problem, order), PlainLiveBytes(problem, order));
    });
    EXPECT_EQ(CreationOrder(problem).value(), std::ranges::min(orders));
  }
}

TEST(Order, AnEmptyProblemIsOptimal) { EXPECT_TRUE(CheckedOrder({}).optimal); }

TEST(Order, OfTwoInterchangeableNodesTheSmallerResultGoesFirst) {
  const Problem problem{.num_nodes = 2,
                        .buffers = {{16, {0}}, {4, {0}}, {4, {1}}, {4, {1}}},
                        .output_bytes = {16, 4}};
  EXPECT_EQ(CheckedOrder(problem).order, (Nodes{1, 0}));
}

TEST(Order, SmallProblemsMatchBruteForceOnAllFourKeys) {
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Problem problem = RandomProblem(dice, dice.Roll(1, 7));
    const Ordering result = CheckedOrder(problem);
    EXPECT_EQ(PlainKeys(problem, result.order), BestKeys(problem));
    EXPECT_TRUE(result.optimal);
  }
}

TEST(Order, LargeProblemsGetValidRepeatableOrders) {
  for (int seed = 0; seed < 2; ++seed) {
    Dice dice(seed);
    const Problem problem =
        seed == 0 ? RandomProblem(dice, 70) : RandomDataflow(dice, 100, 30);
    const Ordering result = CheckedOrder(problem);
    EXPECT_LT(result.peak_bytes,
              PeakBytes(problem, CreationOrder(problem).value()));
    EXPECT_EQ(Order(problem).value().order, result.order);
  }
}

TEST(Order, ManyInterchangeableNodesRunSmallestFirst) {
  Problem problem;
  Nodes expected;
  for (int i = 0; i < 200; ++i)
    expected.push_back(AddOp(problem, i * 7 % 10, {}));
  std::ranges::stable_sort(expected, {}, [](int32_t i) { return i * 7 % 10; });
  EXPECT_EQ(CheckedOrder(problem).order, expected);
}

TEST(Order, EachOfManyReductionsDirectlyFollowsItsProducer) {
  Problem problem;
  for (int i = 0; i < 500; ++i) AddOp(problem, 4096, {});
  Nodes expected;
  for (int i = 0; i < 500; ++i) {
    expected.push_back(i);
    expected.push_back(AddOp(problem, 4, {i}));
  }
  const Ordering result = CheckedOrder(problem);
  EXPECT_EQ(result.order, expected);
  EXPECT_EQ(result.lower_bound_bytes, 4100);
}

TEST(Order, TheLargestSizesDoNotOverflow) {
  Dice dice(3);
  Problem problem = RandomDataflow(dice, 70, 6);
  const Ordering small = CheckedOrder(problem);
  ASSERT_TRUE(small.optimal);
  int64_t total = 0;
  for (const Buffer& buffer : problem.buffers) total += buffer.bytes;
  const int64_t factor = kMaxTotalBytes / total;
  for (Buffer& buffer : problem.buffers) buffer.bytes *= factor;
  for (int64_t& bytes : problem.output_bytes) bytes *= factor;
  EXPECT_EQ(Order(problem).value().peak_bytes, small.peak_bytes * factor);
}

TEST(Explain, NamesThePeakAndWhatIsLiveThere) {
  Problem problem;
  const int p = AddOp(problem, 4096, {});
  const int q = AddOp(problem, 2048, {});
  const int sum_p = AddOp(problem, 4, {p});
  problem.buffers[AddOp(problem, 8, {q, sum_p})].live_to_end = true;
  const Explanation explanation =
      Explain(problem, CheckedOrder(problem)).value();
  EXPECT_EQ(explanation.creation_order_peak_bytes, 4096 + 2048 + 4);
  EXPECT_EQ(explanation.peak_step, 1);
  EXPECT_EQ(explanation.peak_node, sum_p);
  EXPECT_THAT(
      explanation.live_at_peak,
      testing::ElementsAre(testing::FieldsAre(p, 4096, p, sum_p, false),
                           testing::FieldsAre(sum_p, 4, sum_p, 3, false)));
  EXPECT_FALSE(Explain(problem, {.order = {0, 1}}).ok());
  EXPECT_EQ(Explain({}, {}).value().peak_node, -1);
}

// A chain whose links each leave a buffer to an update. The updates also read a
// scalar, which is created after the chain.
TEST(FreeSooner, RunsUpdatesAtOnceThoughTheirScalarIsCreatedLate) {
  constexpr int32_t kLinks = 10;
  constexpr int32_t kScalar = kLinks;
  Problem problem = {.num_nodes = 2 * kLinks + 1, .buffers = {{1, {kScalar}}}};
  std::vector<int32_t> late(problem.num_nodes);
  std::iota(late.begin(), late.end(), 0);
  std::vector<int32_t> at_once = {kScalar};
  for (int32_t link = 0; link < kLinks; ++link) {
    const int32_t update = kScalar + 1 + link;
    if (link > 0) problem.edges.push_back({link - 1, link});
    problem.edges.push_back({link, update});
    problem.edges.push_back({kScalar, update});
    problem.buffers[0].nodes.push_back(update);
    problem.buffers.push_back({100, {link, update}});
    at_once.insert(at_once.end(), {link, update});
  }
  EXPECT_EQ(internal::FreeSooner(problem, late).value(), at_once);

  // One that is about as good stays.
  std::swap(at_once[0], at_once[1]);
  EXPECT_EQ(internal::FreeSooner(problem, at_once).value(), at_once);
}

}  // namespace
}  // namespace sluice::scheduler
