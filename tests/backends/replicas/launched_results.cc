// Real replicas give the interpreter's results, and those of one process.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "sluice/backends/cpu/workers.h"
#include "sluice/backends/kernel/launch.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/program_file.h"
#include "sluice/tests/backends/replicas/cases.h"
#include "sluice/tests/backends/replicas/launched.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/conformance/budgets.h"
#include "sluice/tests/conformance/random_program.h"
#include "tests/backends/kernel/sample_kernels.h"

namespace sluice::replicas {
namespace {

constexpr int64_t kBatch = 24;
constexpr Sharding kShardings[] = {Sharding::kNone, Sharding::kState,
                                   Sharding::kWeights};

// The loss of a Perceptron on one of so many shares of the step's batch.
float TakeStep(Session& session, int step, int share = 0, int shares = 1) {
  const Array batch = SmallIntegers({kF32, {kBatch, 50}}, step + 1);
  const auto size = static_cast<int64_t>(batch.bytes().size()) / shares;
  const Array x = Array::FromBytes({kF32, {kBatch / shares, 50}},
                                   batch.bytes().subspan(share * size, size))
                      .value();
  return session.Run({{"x", x}}).value()[0].values<float>()[0];
}

Session Alone() {
  return Session::Create(Perceptron(kBatch), {.threads = 1, .replicas = 1})
      .value();
}

TEST_P(LaunchedTest, TheTableIsRight) {
  const conformance::Case test = TableCases(count_)[index_];
  EXPECT_THAT(Check(test, Open(test.program)), Succeeds());
}

TEST_P(LaunchedTest, RandomProgramsAreRight) {
  for (const uint64_t seed : conformance::Seeds(24 / count_)) {
    const conformance::Case test =
        conformance::RandomReplicaCases(seed, count_)[index_];
    EXPECT_THAT(Check(test, Open(test.program)), Succeeds());
  }
}

TEST_P(LaunchedTest, ShardedStepsAreRightWithinTheLeastBudget) {
  for (const uint64_t seed : conformance::Seeds(8 / count_)) {
    const conformance::Case test = TrainingCases(seed + count_, count_)[index_];
    SessionOptions options = {.sharding = kShardings[1 + seed % 2]};
    const auto report = [&](std::optional<int64_t> budget) {
      options.memory_budget = budget;
      return Session::PlanMemory(test.program, options);
    };
    const auto budgets = conformance::FallingBudgets(report, 1);
    options.memory_budget =
        on_gpu() || budgets.empty() ? std::nullopt : std::optional(budgets[0]);
    EXPECT_THAT(Check(test, Open(test.program, options)), Succeeds());
  }
}

TEST_P(LaunchedTest, TrainsAsOneProcessDoesWithTheWholeBatch) {
  for (const Sharding sharding : kShardings) {
    Session alone = Alone();
    Session session =
        Open(Perceptron(kBatch / count_), {.sharding = sharding}).value();
    for (int step = 0; step < 5; ++step) {
      if (step == 3) session = session.Fork().value();
      EXPECT_NEAR(TakeStep(session, step, index_, count_),
                  TakeStep(alone, step), 1e-5);
    }
    const Array ours = session.ReadVariable("w1").value();
    const Array expected = alone.ReadVariable("w1").value();
    EXPECT_THAT(
        ours.values<float>(),
        testing::Pointwise(testing::FloatNear(1e-5), expected.values<float>()));
  }
}

TEST_P(LaunchedTest, AnUpdateMayLaunchAKernel) {
  if (on_gpu()) return;  // The choice is the same for every device.
  const CustomOp triple = {.name = "test.Triple",
                           .body =
                               [](Builder&, const std::vector<Tensor>& in) {
                                 return std::vector{in[0] * 3};
                               },
                           .kernel =
                               [](Builder& b, const std::vector<Tensor>& in) {
                                 const Tensor y = b.Zeros(in[0].type());
                                 Launch(samples::AxpyKernel(), y.shape(),
                                        {3, in[0], y});
                                 return std::vector{y};
                               }};
  const TensorType type = {kF32, {2048}};
  Builder b;
  b.Variable("w", Array::Zeros(type)) +=
      Apply(triple, {AllReduce(b.Input("x", type))}).output(0);
  const Program program = b.Build().value();
  std::vector<float> x(2048);
  std::vector<float> expected(2048);
  for (int i = 0; i < x.size(); ++i) {
    x[i] = static_cast<float>(i + index_);
    const int sum = i * count_ + count_ * (count_ - 1) / 2;
    expected[i] = static_cast<float>(3 * sum);
  }
  for (const Sharding sharding : kShardings) {
    Session session = Open(program, {.kernels = {samples::AxpyKernel()},
                                     .sharding = sharding})
                          .value();
    ASSERT_THAT(session.Run({{"x", Floats(x)}}), Succeeds());
    EXPECT_EQ(session.ReadVariable("w").value(), Floats(expected));
  }
}

TEST_P(LaunchedTest, ResumesFromACheckpointOfAnyNumberOfReplicas) {
  const auto path = [](int count) {
    return PathOf(absl::StrCat("of-", count, ".safetensors"));
  };
  Session alone = Alone();
  Session session =
      Open(Perceptron(kBatch / count_), {.sharding = kShardings[count_ % 3]})
          .value();
  for (int step = 0; step < 2; ++step) {
    TakeStep(alone, step);
    TakeStep(session, step, index_, count_);
  }
  if (index_ == 0) {
    EXPECT_THAT(alone.SaveCheckpoint(path(1)), Succeeds());
  }
  ASSERT_THAT(session.SaveCheckpoint(path(count_)), Succeeds());
  TakeStep(alone, 2);
  const float expected = TakeStep(alone, 3);
  // Those between are left by the launches before this one.
  for (int saver = 1; saver <= count_; ++saver) {
    if (!std::filesystem::exists(path(saver))) continue;
    ASSERT_THAT(session.LoadCheckpoint(path(saver)), Succeeds());
    TakeStep(session, 2, index_, count_);
    EXPECT_NEAR(TakeStep(session, 3, index_, count_), expected, 1e-5) << saver;
  }
  ASSERT_THAT(alone.LoadCheckpoint(path(count_)), Succeeds());
  TakeStep(alone, 2);
  EXPECT_NEAR(TakeStep(alone, 3), expected, 1e-5);
}

TEST_P(LaunchedTest, ACheckpointKeepsWhatEachReplicaHasOfItsOwn) {
  Builder b;
  Tensor own = b.Variable("own", Array::Scalar<int64_t>(0));
  own += b.ReplicaIndex() + 10;
  const std::string path = PathOf("own.safetensors");
  Session session = Open(b.Build().value()).value();
  ASSERT_THAT(session.Run({}), Succeeds());
  ASSERT_THAT(session.SaveCheckpoint(path), Succeeds());
  ASSERT_THAT(session.Run({}), Succeeds());
  ASSERT_THAT(session.LoadCheckpoint(path), Succeeds());
  EXPECT_EQ(session.ReadVariable("own").value(),
            Array::Scalar<int64_t>(index_ + 10));
  Session alone = SessionOf(b, {.replicas = 1});
  ASSERT_THAT(alone.LoadCheckpoint(path), Succeeds());
  EXPECT_EQ(alone.ReadVariable("own").value(), Array::Scalar<int64_t>(10));
}

TEST_P(LaunchedTest, TheFilesOfTheSecondReleaseKeepTheirMeaning) {
  if (count_ != 2 || on_gpu()) return;
  const Program program =
      LoadProgram("tests/proto/release2/collectives.sluice").value();
  const Outputs y =
      Open(program)
          .value()
          .Run({{"x", Floats(index_ == 0 ? std::vector{1.F, 4.F}
                                         : std::vector{3.F, 2.F})}})
          .value();
  std::vector<float> all;
  for (const NamedArray& output : y) {
    const Array floats = output.array.Cast(kF32).value();
    all.insert(all.end(), floats.values<float>().begin(),
               floats.values<float>().end());
  }
  const std::vector<float> expected[] = {
      {3, 4, 1, 4, 3, 2, 3, 1, 3, 3, 2, 3, 2, 2, 3, 1, 4, 0},
      {3, 4, 1, 4, 3, 2, 8, 4, 2, 3, 2, 1, 4, 2, 3, 3, 2, 1}};
  EXPECT_EQ(all, expected[index_]);

  Builder b;
  b.Variable("own", Array::Scalar<int64_t>(0)) += b.ReplicaIndex();
  Session session = SessionOf(b);
  ASSERT_THAT(
      session.LoadCheckpoint("tests/proto/release2/replicas.safetensors"),
      Succeeds());
  EXPECT_EQ(session.ReadVariable("own").value(),
            Array::Scalar<int64_t>(index_ + 10));
}

TEST_P(LaunchedTest, ReplicasMayTakeSharesOfDifferentSizes) {
  if (on_gpu()) return;  // Plans are chosen before any backend sees them.
  const ProgramFamily family({{"x", {"rows"}}}, [](const Sizes& sizes) {
    Builder b;
    b.Output("y", AllReduce(Sum(b.Input("x", {kF32, {sizes.at("rows")}}))));
    return b.Build();
  });
  Session session = Session::Create(family, {.threads = 1}).value();
  for (const int more : {1, 3}) {
    const Array ones = Floats(std::vector<float>(index_ + more, 1));
    const int rows = count_ * (count_ - 1) / 2 + more * count_;
    EXPECT_EQ(session.Run({{"x", ones}}).value()[0],
              Array::Scalar<float>(rows));
  }
}

TEST_P(LaunchedTest, ATraceHasEachCollective) {
  if (on_gpu()) return;  // Its graphs have no steps to time.
  Session session = Open(Perceptron(1)).value();
  Trace trace;
  ASSERT_THAT(
      session.Run({{"x", SmallIntegers({kF32, {1, 50}})}}, {.trace = &trace}),
      Succeeds());
  EXPECT_GT(session.memory().collectives, 0);
  EXPECT_EQ(trace.collectives.size(), session.memory().collectives);
}

SLUICE_ON_BOTH_DEVICES(LaunchedTest);

// It has a launch of its own, in which the session is the first to join.
TEST(FirstToJoinTest, AFamilyTakesItsShareOfTheCores) {
  // Each thread of attention has scratch memory, so the arena counts them.
  const ProgramFamily family({{"x", {"heads"}}}, [](const Sizes& sizes) {
    Builder b;
    const Tensor x = b.Input("x", {kF32, {sizes.at("heads"), 512, 64}});
    b.Output("y", AllReduce(Attention(x, x, x)));
    return b.Build();
  });
  SessionOptions options = {.bounds = {{"heads", {64, 64}}}};
  const auto arena_bytes = [&] {
    return Session::Create(family, options).value().memory().arena_bytes;
  };
  const int64_t by_default = arena_bytes();
  const int cores = cpu::AvailableThreads();
  options.threads = std::max(cores / JoinReplicas().value().count, 1);
  EXPECT_EQ(by_default, arena_bytes());
  if (cores == 1) return;
  options.threads = cores;
  EXPECT_LT(by_default, arena_bytes());
}

}  // namespace
}  // namespace sluice::replicas
