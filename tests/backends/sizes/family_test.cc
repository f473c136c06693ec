// One session for every size of a program that a function builds.

#include <atomic>
#include <future>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/sizes/cases.h"
#include "sluice/tests/backends/testing.h"

namespace sluice::sizes {
namespace {

using testing::ElementsAre;

constexpr auto kOutOfBounds = absl::StatusCode::kOutOfRange;
constexpr auto kNoRoom = absl::StatusCode::kResourceExhausted;

// Adds the sum of "x" to a variable, `times` times.
ProgramFamily Totals() {
  return {{{"x", {"n"}}},
          [](const Sizes& sizes) {
            Builder b;
            const Tensor sum = Sum(b.Input("x", {kF32, {sizes.at("n")}}));
            b.Output("total", b.Variable("total", Array::Scalar(0.0F)) +=
                              sum * sizes.at("times"));
            return std::move(b).Build();
          },
          {"times"}};
}

float TotalAfter(Session& session, const std::vector<float>& x,
                 const RunOptions& options = {}) {
  return session.Run({{"x", Floats(x)}}, options).value()[0].values<float>()[0];
}

TEST(Family, EverySizeEqualsTheReferenceWithOneCopyOfTheWeights) {
  const auto backend = std::make_shared<WatchedBackend>();
  Session session =
      SessionFactory::Create(EncoderFamily(64), {}, backend).value();
  EXPECT_TRUE(session.memory().may_grow);
  EXPECT_THAT(session.inputs(),
              ElementsAre(NamedType{"x", {kF32, {-1, -1, 64}}}));
  CheckEncoder(session, 3, 9, 64);
  const int64_t bytes = backend->bytes();
  for (int64_t length = 1; length < 9; ++length)
    CheckEncoder(session, 1 + length % 3, length, 64);
  // Each plan has only its own positions. The packed weights take 32 KiB.
  EXPECT_LE(backend->bytes() - bytes, 36 * 64 * 4);
  const int plans = backend->plans();
  CheckEncoder(session, 3, 9, 64);
  EXPECT_EQ(backend->plans(), plans);
}

TEST(Family, VariablesLastAcrossSizesAndForks) {
  Session session = Session::Create(Totals()).value();
  ASSERT_THAT(session.WriteVariable("total", Array::Scalar(10.0F)), Succeeds());
  EXPECT_EQ(TotalAfter(session, {1, 2}), 13);
  EXPECT_EQ(TotalAfter(session, {}), 13);
  Session fork = session.Fork().value();
  EXPECT_EQ(TotalAfter(session, {1, 1, 1}, {.sizes = {{"times", 4}}}), 25);
  EXPECT_EQ(TotalAfter(fork, {5}), 18);
  EXPECT_EQ(session.ReadVariable("total").value(), Array::Scalar(25.0F));
}

TEST(Family, ASizeOutOfBoundsIsRefusedByNameAndChangesNothing) {
  const auto backend = std::make_shared<WatchedBackend>();
  Session session =
      SessionFactory::Create(
          Totals(), {.bounds = {{"n", {2, 4}}, {"times", {1, 2}}}}, backend)
          .value();
  EXPECT_EQ(TotalAfter(session, {1, 2}), 3);
  const int plans = backend->plans();
  EXPECT_THAT(session.Run({{"x", Floats({1})}}),
              FailsWith(kOutOfBounds,
                        R"(input "x": "n" is 1, outside its bounds 2..4)"));
  EXPECT_THAT(session.Run({{"x", Floats({1, 2})}}, {.sizes = {{"times", 3}}}),
              FailsWith(kOutOfBounds, R"("times" is 3)"));
  EXPECT_THAT(session.Prepare({{"n", 5}}),
              FailsWith(kOutOfBounds, R"("n" is 5)"));
  EXPECT_THAT(session.Prepare({{"m", 5}}),
              IsRefused(R"(no size "m"; its sizes are: "n", "times")"));
  EXPECT_THAT(session.Run({{"x", Eighths({2, 2})}}),
              IsRefused("must have 1 axes"));
  EXPECT_THAT(session.Run({{"x", Floats({1, 2})}}, {.sizes = {{"n", 3}}}),
              IsRefused("must have 3 along axis 0"));
  EXPECT_THAT(session.Run({{"x", SmallIntegers({kI32, {3}})}}),
              IsRefused("must be f32[3], but got i32[3]"));
  EXPECT_THAT(session.Run({}), IsRefused("is missing"));
  EXPECT_EQ(backend->plans(), plans);
  EXPECT_EQ(TotalAfter(session, {1, 2}), 6);
  EXPECT_THAT(Session::Create(Totals(), {.bounds = {{"m", {1, 2}}}}),
              IsRefused(R"(no size "m")"));
  EXPECT_THAT(Session::Create(Totals(), {.bounds = {{"n", {3, 2}}}}),
              IsRefused("3..2"));
  EXPECT_THAT(Session::Create(Totals(), {.max_cached_plans = 0}),
              IsRefused("at least 1"));
  EXPECT_THAT(Session::Create(Program(), {.bounds = {{"n", {1, 2}}}}),
              IsRefused("has one size"));
}

TEST(Family, TheMemoryAtTheBoundsIsKnownBeforehandAndNeverExceeded) {
  const SessionOptions options = {
      .threads = 1, .bounds = {{"batch", {1, 3}}, {"length", {1, 64}}}};
  const MemoryReport report =
      Session::PlanMemory(EncoderFamily(32), options).value();
  EXPECT_FALSE(report.may_grow);
  const auto backend = std::make_shared<WatchedBackend>();
  Session session =
      SessionFactory::Create(EncoderFamily(32), options, backend).value();
  EXPECT_EQ(session.memory().session_bytes(), report.session_bytes());
  for (int64_t length = 64; length > 0; --length) {
    const Array x = Eighths({1 + length % 3, length, 32});
    ASSERT_THAT(session.Run({{"x", x}}), Succeeds());
  }
  CheckEncoder(session, 2, 11, 32);
  EXPECT_LE(backend->most_bytes(), report.session_bytes());
  EXPECT_GE(backend->most_bytes(), report.arena_bytes);
}

// Its temporaries are largest in the middle of its range.
TEST(Family, ASizeThatNeedsMoreThanTheBoundsIsFittedIntoTheirArena) {
  const auto build = [](const Sizes& sizes) {
    const int64_t n = sizes.at("n");
    Builder b;
    const Tensor rows =
        Broadcast(Sum(b.Input("x", {kF32, {n}})), {n == 50 ? 4096 : 512, 8}) +
        b.Iota({kF32, {8}});
    const Tensor weights = b.Constant(Eighths({8, 8}));
    b.Output("y", Max(MatMul(MatMul(rows, weights), weights)));
    return std::move(b).Build();
  };
  Session session = Session::Create(ProgramFamily({{"x", {"n"}}}, build),
                                    {.bounds = {{"n", {1, 100}}}})
                        .value();
  const MemoryReport middle = session.Prepare({{"n", 50}}).value().memory;
  EXPECT_LE(middle.arena_bytes, session.memory().arena_bytes);
  EXPECT_FALSE(middle.split.empty());
  const std::vector<NamedArray> inputs = {{"x", Eighths({50})}};
  ExpectClose(session.Run(inputs),
              Expected(build({{"n", 50}}).value(), inputs));
}

TEST(Family, WithoutBoundsTheArenaGrowsWithinTheBudget) {
  constexpr int64_t kBudget = 40 << 10;
  Session session = Session::Create(EncoderFamily(16),
                                    {.threads = 1, .memory_budget = kBudget})
                        .value();
  for (const int64_t batch : {1, 4, 16}) {
    CheckEncoder(session, batch, 24, 16);
    EXPECT_LE(session.Prepare({{"batch", batch}, {"length", 24}})
                  .value()
                  .memory.arena_bytes,
              kBudget);
  }
  EXPECT_GT(Session::PlanMemory(EncoderProgram(16, 24, 16)).value().arena_bytes,
            kBudget);
  Session tight = Session::Create(EncoderFamily(16), {.memory_budget = 64,
                                                      .allow_splitting = false})
                      .value();
  EXPECT_THAT(tight.Run({{"x", Eighths({2, 8, 16})}}),
              FailsWith(kNoRoom, "at batch=2, length=8: the memory budget"));
}

TEST(Family, ATotalHoldsForAllItsPlansTogether) {
  constexpr int64_t kTotal = 80 << 10;
  const auto backend = std::make_shared<WatchedBackend>();
  Session session = SessionFactory::Create(EncoderFamily(32),
                                           {.total_memory = kTotal}, backend)
                        .value();
  for (int64_t length = 40; length > 8; --length) {
    ASSERT_THAT(
        session.Run({{"x", Eighths({length % 8 == 0 ? 4 : 1, length, 32})}}),
        Succeeds());
  }
  CheckEncoder(session, 2, 5, 32);
  EXPECT_LE(backend->most_bytes(), kTotal);
}

TEST(Family, TheCacheIsBoundedAndKeepsWhatIsUsed) {
  const auto backend = std::make_shared<WatchedBackend>();
  Session session =
      SessionFactory::Create(Totals(), {.max_cached_plans = 2}, backend)
          .value();
  const auto plans_for = [&](std::initializer_list<int> lengths) {
    const int before = backend->plans();
    for (const int length : lengths)
      TotalAfter(session, std::vector<float>(length));
    return backend->plans() - before;
  };
  EXPECT_EQ(plans_for({1, 2, 1, 3, 1, 4, 1}), 4);
  EXPECT_EQ(plans_for({2}), 1);
  ASSERT_THAT(session.Prepare({{"n", 7}}), Succeeds());
  EXPECT_EQ(plans_for({7}), 0);
}

TEST(Family, RunIntoTakesTheTypesThatPrepareGives) {
  Session session = Session::Create(EncoderFamily(8)).value();
  const PlanSummary plan =
      session.Prepare({{"batch", 2}, {"length", 3}}).value();
  const Array x = Eighths(plan.inputs[0].type.shape);
  Array y = Array::Zeros(plan.outputs[0].type).value();
  ASSERT_THAT(
      session.RunInto({BufferView::Reading(x)}, {BufferView::Writing(y)}),
      Succeeds());
  ExpectClose(y, Expected(EncoderProgram(2, 3, 8), {{"x", x}})[0]);
  EXPECT_THAT(session.RunInto({BufferView::Reading(Eighths({1, 3, 8}))},
                              {BufferView::Writing(y)}),
              IsRefused("must be f32[1,3,8]"));
  EXPECT_THAT(
      session.RunInto({BufferView::Reading(y)}, {BufferView::Writing(y)}),
      IsRefused("overlaps"));
  EXPECT_THAT(session.RunInto({}, {BufferView::Writing(y)}),
              IsRefused("got 0 input buffers"));
}

TEST(Family, PlanningOneSizeDoesNotStallAForkThatRunsAnother) {
  std::promise<void> is_building;
  std::promise<void> may_finish;
  const ProgramFamily family({{"x", {1, "length", 8}}},
                             [&](const Sizes& sizes) {
                               if (sizes.at("length") == 5) {
                                 is_building.set_value();
                                 may_finish.get_future().wait();
                               }
                               return EncoderProgram(1, sizes.at("length"), 8);
                             });
  Session session = Session::Create(family).value();
  ASSERT_THAT(session.Prepare({{"length", 4}}), Succeeds());
  Session fork = session.Fork().value();
  const std::jthread planner([&] { CheckEncoder(session, 1, 5, 8); });
  is_building.get_future().wait();
  CheckEncoder(fork, 1, 4, 8);
  may_finish.set_value();
}

TEST(Family, ForksShareASmallCacheSafely) {
  Session session =
      Session::Create(EncoderFamily(8), {.threads = 1, .max_cached_plans = 2})
          .value();
  std::vector<std::jthread> threads;
  for (int seed = 1; seed <= 3; ++seed) {
    threads.emplace_back([seed, fork = session.Fork().value()]() mutable {
      std::minstd_rand random(seed);
      for (int i = 0; i < 12; ++i)
        CheckEncoder(fork, 1, 1 + static_cast<int64_t>(random() % 4), 8);
    });
  }
}

TEST(Family, AFunctionThatFailsOrChangesItsVariablesIsNamed) {
  const ProgramFamily family(
      {{"x", {"n"}}}, [](const Sizes& sizes) -> absl::StatusOr<Program> {
        if (sizes.at("n") == 3)
          return absl::InvalidArgumentError("three is unlucky");
        Builder b;
        const Tensor x = b.Input("x", {kF32, {sizes.at("n")}});
        b.Variable("sum", Array::Zeros(x.type())) += x;
        return std::move(b).Build();
      });
  Session session = Session::Create(family).value();
  EXPECT_THAT(session.Run({{"x", Floats({1, 2, 3})}}),
              IsRefused("at n=3: three is unlucky"));
  EXPECT_THAT(
      session.Run({{"x", Floats({1, 2})}}),
      IsRefused(R"("sum" is f32[2] at this one and f32[1] at another)"));
  EXPECT_THAT(session.Run({{"x", Floats({1})}}), Succeeds());
  EXPECT_THAT(Session::Create(family, {.bounds = {{"n", {1, 3}}}}),
              IsRefused("three is unlucky"));
}

}  // namespace
}  // namespace sluice::sizes
