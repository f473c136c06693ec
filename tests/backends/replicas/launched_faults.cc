// Replicas that disagree, stop or die.

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <vector>

#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"
#include "sluice/tests/backends/replicas/cases.h"
#include "sluice/tests/backends/replicas/launched.h"
#include "sluice/tests/backends/testing.h"

namespace sluice::replicas {
namespace {

using absl::StatusCode;

// Each pass receives an "item", and adds all replicas' to "total".
Program Summing(int64_t passes) {
  Builder b;
  const Tensor total = b.Variable("total", Array::Scalar(0));
  const auto pass = [&](Tensor sum) {
    sum += AllReduce(b.Receive("item", {kI32, {}}));
  };
  Repeat(passes, {b.Subgraph("pass", pass, ByRef(total)), {total}});
  return b.Build().value();
}

// Ones, with a call of `before` ahead of each.
RunOptions FeedingOnes(std::function<absl::Status(int pass)> before = nullptr) {
  return {.input_streams = {{"item", [before = std::move(before),
                                      pass = 0](Array& item) mutable {
                               item = Array::Scalar(1);
                               return before ? before(pass++)
                                             : absl::OkStatus();
                             }}}};
}

int TotalOf(Session& session) {
  return session.ReadVariable("total").value().values<int>()[0];
}

TEST_P(LaunchedTest, DifferentProgramsAreAnError) {
  Session session = Open(Summing(is_last() ? 11 : 10)).value();
  EXPECT_THAT(session.Run({}, FeedingOnes()), Says("have different programs"));
  const ProgramFamily family(
      {}, [&](const Sizes&) { return Summing(is_last() ? 13 : 12); });
  EXPECT_THAT(Session::Create(family).value().Run({}, FeedingOnes()),
              Says("have different programs"));
}

TEST_P(LaunchedTest, DifferentForksAreAnError) {
  Session session = Open(Summing(1)).value();
  Session fork = session.Fork().value();
  EXPECT_THAT((is_last() ? fork : session).Run({}, FeedingOnes()),
              Says("different sessions"));
}

TEST_P(LaunchedTest, WeightsThatStartApartAreAnError) {
  Session session = Open(Perceptron(1)).value();
  const Array x = SmallIntegers({kF32, {1, 50}});
  ASSERT_THAT(
      session.WriteVariable("b0", SmallIntegers({kF32, {50}}, index_ + 2)),
      Succeeds());
  EXPECT_THAT(session.Run({{"x", x}}), Says("different values"));
  ASSERT_THAT(session.WriteVariable("b0", SmallIntegers({kF32, {50}})),
              Succeeds());
  EXPECT_THAT(session.Run({{"x", x}}), Succeeds());
}

TEST_P(LaunchedTest, ShardedWeightsThatStartApartAreAnError) {
  Session session =
      Open(Perceptron(1), {.sharding = Sharding::kWeights}).value();
  ASSERT_THAT(
      session.WriteVariable("w0", SmallIntegers({kF32, {50, 50}}, index_ + 2)),
      Succeeds());
  EXPECT_THAT(session.Run({{"x", SmallIntegers({kF32, {1, 50}})}}),
              Says("different values"));
}

TEST_P(LaunchedTest, ADisputedConditionIsAnErrorThatLeavesTheSessionUsable) {
  for (const bool loops : {false, true}) {
    Builder b;
    const Tensor n = b.Input("n", {kI32, {}});
    const auto pass = [](const Tensor& left, const Tensor& sum) {
      return std::vector{left > 1, left - 1, AllReduce(sum)};
    };
    const Subgraph yes = b.Subgraph("yes", pass, n, n);
    const Subgraph no = b.Subgraph(
        "no", [](const Tensor& x) { return std::vector{x > 0, x, x}; }, n);
    const CallSite site = loops ? While(n > 0, {yes, {n, 1}})
                                : If(n > 1, {yes, {n, 1}}, {no, {n}});
    b.Output("y", site.outputs().back());
    Session session = Open(b.Build().value()).value();
    EXPECT_THAT(session.Run({{"n", Array::Scalar(is_last() ? 1 : 2)}}),
                Says("disagree on a condition"));
    EXPECT_EQ(session.Run({{"n", Array::Scalar(2)}}).value()[0],
              Array::Scalar(loops ? count_ * count_ : count_));
  }
}

TEST_P(LaunchedTest, DifferentCallsAreAnError) {
  Session session = Open(Summing(1)).value();
  EXPECT_THAT(is_last() ? session.SaveCheckpoint(PathOf("never"))
                        : session.Run({}, FeedingOnes()).status(),
              Says("out of step"));
  EXPECT_THAT(session.Run({}, FeedingOnes()), Succeeds());
}

TEST_P(LaunchedTest, OneReplicasBadArgumentFailsAll) {
  Session session = Open(Summing(1)).value();
  EXPECT_THAT(session.Run({}, is_last() ? RunOptions() : FeedingOnes()),
              IsRefused("item"));
  EXPECT_THAT(session.Run({}, is_last() ? RunOptions{.entry_point = "wrong"}
                                        : FeedingOnes()),
              Says("wrong"));
  EXPECT_THAT(session.SaveCheckpoint(PathOf("no/such/folder")), Says("folder"));
  ASSERT_THAT(session.Run({}, FeedingOnes()), Succeeds());
  ASSERT_THAT(session.SaveCheckpoint(PathOf("one")), Succeeds());
  ASSERT_THAT(session.Run({}, FeedingOnes()), Succeeds());
  EXPECT_THAT(session.LoadCheckpoint(PathOf(is_last() ? "missing" : "one")),
              Says("missing"));
  EXPECT_EQ(TotalOf(session), 2 * count_);
}

TEST_P(LaunchedTest, AStopOnOneStopsAllAfterTheSamePass) {
  Builder b;
  const Tensor total = b.Input("total", {kI32, {}});
  b.Output("spread",
           AllReduce(total, ReduceOp::kMax) - AllReduce(total, ReduceOp::kMin));
  Session compare = SessionOf(b, {.threads = 1});
  for (const StatusCode code :
       {StatusCode::kCancelled, StatusCode::kDeadlineExceeded,
        StatusCode::kOutOfRange}) {
    Session session = Open(Summing(1'000'000)).value();
    std::atomic<bool> cancel = false;
    int items = 0;
    RunOptions options = FeedingOnes([&](int pass) {
      ++items;
      if (pass < 3 || !is_last()) return absl::OkStatus();
      cancel = code == StatusCode::kCancelled;
      return code == StatusCode::kOutOfRange
                 ? absl::OutOfRangeError("no more data")
                 : absl::OkStatus();
    });
    options.cancel = &cancel;
    if (is_last() && code == StatusCode::kDeadlineExceeded)
      options.deadline = absl::Now() + absl::Milliseconds(200);
    EXPECT_EQ(session.Run({}, options).status().code(), code);
    EXPECT_LE(session.variable_state(), VariableState::kWholePasses);
    const int sum = TotalOf(session);
    EXPECT_EQ(compare.Run({{"total", Array::Scalar(sum)}}).value()[0],
              Array::Scalar(0));
    EXPECT_EQ(items, sum / count_ + (code == StatusCode::kOutOfRange ? 1 : 0));
    if (code != StatusCode::kDeadlineExceeded) {
      EXPECT_EQ(sum, count_ * (code == StatusCode::kCancelled ? 4 : 3));
    }
  }
}

// Each of these has a launch of its own, since most leave it unusable.
class OwnLaunchTest : public LaunchedTest {};

// The last replica gets the signal in the pass after a checkpoint.
void LoseTheLast(Session session, bool is_last, const std::string& path,
                 int signal) {
  ASSERT_THAT(session.Run({}, FeedingOnes()), Succeeds());
  ASSERT_THAT(session.SaveCheckpoint(path), Succeeds());
  const RunOptions options = FeedingOnes([&](int pass) {
    if (is_last && pass == 1) std::raise(signal);
    return absl::OkStatus();
  });
  std::cerr << session.Run({}, options).status() << "\n";
  std::cerr << session.SaveCheckpoint(path) << "\n";
  std::exit(EXIT_FAILURE);
}

TEST_P(OwnLaunchTest, Killed) {
  LoseTheLast(Open(Summing(3)).value(), is_last(), PathOf("Killed"), SIGKILL);
}

TEST_P(OwnLaunchTest, Frozen) {
  LoseTheLast(Open(Summing(3), {.replica_timeout = absl::Seconds(2)}).value(),
              is_last(), PathOf("Frozen"), SIGSTOP);
}

TEST_P(OwnLaunchTest, TheirCheckpointsAreWhole) {
  for (const char* name : {"Killed", "Frozen"}) {
    Session session = Open(Summing(3)).value();
    ASSERT_THAT(session.LoadCheckpoint(PathOf(name)), Succeeds());
    EXPECT_EQ(TotalOf(session), 3 * 2);
  }
}

TEST_P(OwnLaunchTest, OneEndsEarly) {
  Session session = Open(Summing(1)).value();
  if (!is_last()) {
    EXPECT_THAT(session.Run({}, FeedingOnes()), Says("out of step"));
  }
}

TEST_P(OwnLaunchTest, NcclHangs) {
  Session session =
      Open(Summing(3), {.replica_timeout = absl::Seconds(1)}).value();
  ASSERT_THAT(session.Run({}, FeedingOnes()), Succeeds());
  rig_.simulator->machine().loses_peer = true;
  std::cerr << session.Run({}, FeedingOnes()).status() << "\n";
  std::exit(EXIT_FAILURE);
}

SLUICE_ON_BOTH_DEVICES(OwnLaunchTest);

}  // namespace
}  // namespace sluice::replicas
