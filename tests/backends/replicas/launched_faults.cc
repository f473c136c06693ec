// Replicas that disagree, stop or die.

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string_view>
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

MATCHER_P(Says, text, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).message().find(text) != std::string_view::npos;
}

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

// From `least` rows on, the update of "scaled" is multiplied by the sum of the
// replica's batch, or else by that of a variable of its own.
ProgramFamily ScaledFrom(int64_t least, bool by_batch = true) {
  return ProgramFamily({{"x", {"rows"}}}, [=](const Sizes& sizes) {
    const TensorType type = {kF32, {2048}};
    Builder b;
    const Tensor x = b.Input("x", {kF32, {sizes.at("rows")}});
    const Tensor own = b.Variable("own", Array::Zeros(type));
    const Tensor sum = AllReduce(Broadcast(Sum(x), type.shape));
    b.Variable("sound", Array::Zeros(type)) += sum;
    const Tensor w = b.Variable("scaled", Array::Zeros(type));
    w += sizes.at("rows") >= least ? sum * Sum(by_batch ? x : own) : sum;
    b.Output("y", CumSum(w, 0));  // This reads it whole.
    return b.Build();
  });
}

TEST_P(LaunchedTest, AFamilyKeepsApartWhatItsBatchSteers) {
  if (on_gpu()) return;  // The choice is the same for every device.
  const Array x = Floats({static_cast<float>(index_), 1, 0});
  const int step = count_ * (count_ + 1) / 2 * (index_ + 1);
  for (const Sharding sharding : {Sharding::kNone, Sharding::kWeights}) {
    // With bounds, the choice is made at the largest size.
    for (const bool is_bounded : {false, true}) {
      SessionOptions options = {.threads = 1, .sharding = sharding};
      if (is_bounded) options.bounds = {{"rows", {1, 4}}};
      Session session =
          Session::Create(ScaledFrom(is_bounded ? 3 : 1), options).value();
      ASSERT_THAT(session.Run({{"x", x}}), Succeeds());
      ASSERT_THAT(session.SaveCheckpoint(PathOf("scaled")), Succeeds());
      ASSERT_THAT(session.LoadCheckpoint(PathOf("scaled")), Succeeds());
      ASSERT_THAT(session.Run({{"x", x}}), Succeeds());
      EXPECT_EQ(session.ReadVariable("scaled").value(),
                Floats(std::vector(2048, static_cast<float>(2 * step))));
    }
  }
}

TEST_P(LaunchedTest, AFamilyRefusesASizeThatWouldTrainReplicasApart) {
  if (on_gpu()) return;
  for (const Sharding sharding :
       {Sharding::kNone, Sharding::kState, Sharding::kWeights}) {
    for (const bool by_batch : {false, true}) {
      Session session = Session::Create(ScaledFrom(3, by_batch),
                                        {.threads = 1, .sharding = sharding})
                            .value();
      EXPECT_THAT(session.Run({{"x", Floats({1, 2, 3})}}),
                  IsRefused("may differ between replicas"));
      EXPECT_THAT(session.Run({{"x", Floats({1, 2})}}), Succeeds());
    }
  }
}

// The sum of the rows, which is all-reduced if there are several.
absl::StatusOr<Program> ReducingSeveral(const Sizes& sizes) {
  Builder b;
  const Tensor sum = Sum(b.Input("x", {kF32, {sizes.at("rows")}}));
  b.Output("y", sizes.at("rows") > 1 ? AllReduce(sum) : sum);
  return b.Build();
}

TEST_P(LaunchedTest, AFamilyRefusesCollectivesThatItsFirstSizesLacked) {
  if (on_gpu()) return;
  const ProgramFamily family({{"x", {"rows"}}}, ReducingSeveral);
  const std::vector<NamedArray> inputs = {{"x", Floats({1, 2})}};
  EXPECT_THAT(Session::Create(family).value().Run(inputs),
              Says("has collectives that it lacks"));
  EXPECT_EQ(
      Session::Create(family, {.replicas = 1}).value().Run(inputs).value()[0],
      Array::Scalar(3.0f));

  // Here only an entry point has collectives from the start.
  const ProgramFamily mixed(
      {{"x", {"rows"}}}, [](const Sizes& sizes) -> absl::StatusOr<Program> {
        Program program = ReducingSeveral(sizes).value();
        Builder b;
        b.Output("count", AllReduce(b.Constant(Array::Scalar(1))));
        program.entry_points["count"] = b.Build().value();
        return program;
      });
  EXPECT_THAT(Session::Create(mixed).value().Run(inputs),
              Says("has collectives that it lacks"));
}

TEST_P(LaunchedTest, ReplicasMeetAtASizeWithoutCollectives) {
  if (on_gpu()) return;
  Session session =
      Session::Create(ProgramFamily({{"x", {"rows"}}}, ReducingSeveral),
                      {.threads = 1, .bounds = {{"rows", {1, 2}}}})
          .value();
  const Array one = Floats({1});
  const Array two = Floats({1, 2});
  EXPECT_EQ(session.Run({{"x", one}}).value()[0], Array::Scalar(1.0f));
  EXPECT_THAT(session.Run({{"x", is_last() ? one : two}}),
              Says("planned different collectives"));
  EXPECT_EQ(session.Run({{"x", two}}).value()[0],
            Array::Scalar(3.0f * static_cast<float>(count_)));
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
