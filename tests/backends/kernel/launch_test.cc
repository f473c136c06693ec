#include "sluice/backends/kernel/launch.h"

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/kernel/code.h"
#include "sluice/backends/session.h"
#include "sluice/ir/listing.h"
#include "sluice/ops/ops.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/proto/program_file.h"
#include "sluice/scheduler/schedule.h"
#include "sluice/tests/backends/kernel/places.h"
#include "tests/backends/kernel/cpu_only_kernels.h"
#include "tests/backends/kernel/sample_kernels.h"

namespace sluice {
namespace {

using namespace samples;  // NOLINT(google-build-using-namespace)
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using LaunchTest = PlaceTest;
INSTANTIATE_TEST_SUITE_P(, LaunchTest,
                         ::testing::Values("OneThread", "Cpu", "SimulatedGraph",
                                           "SimulatedStream", "Gpu"),
                         PlaceName);

Array Tally(uint64_t count) { return Array::Scalar(count); }

TEST_P(LaunchTest, Big2_OneBlockStillCoversEveryItem) {
  Builder b;
  const Tensor counter = b.Zeros({kU64, {}});
  Launch(CountKernel(), {1000}, counter, {.max_blocks = 1});
  b.Output("all", counter);
  Assign(counter, 0);
  Launch(CountFirstKernel(), {2, 50, 10}, counter, {.max_blocks = 1});
  b.Output("first", counter);
  const Outputs outputs = SessionOf(b).Run({}).value();
  EXPECT_EQ(outputs[0], Tally(1000));
  EXPECT_EQ(outputs[1], Tally(500));
}

TEST_P(LaunchTest, Big6_AZeroExtentDoesNothingAndANegativeOneIsRefused) {
  Builder b;
  const Tensor counter = b.Zeros({kU64, {}});
  Launch(CountKernel(), {0}, counter);
  Launch(CountCubeKernel(), {4, 0, 3}, counter);
  b.Output("counter", counter);
  EXPECT_EQ(SessionOf(b).Run({}).value()[0], Tally(0));
  EXPECT_THAT(Launch(CountKernel(), {-1}, counter).status(),
              IsRefused("an extent is negative"));
}

TEST_P(LaunchTest, EachCoordinateRunsOnceWhateverTheGrid) {
  const Shape shape = {3, 5, 2, 9};
  std::vector<int32_t> stamps;
  stamps.reserve(270);
  for (int i = 0; i < 270; ++i) {
    stamps.push_back(i / 90 * 1000 + i / 18 % 5 * 100 + i / 9 % 2 * 10 + i % 9);
  }
  for (const LaunchOptions& options :
       {LaunchOptions{}, {2, 7}, {-1, 1}, {1000, 1024}}) {
    Builder b;
    const Tensor x = b.Zeros({kI32, shape});
    Launch(StampKernel(), shape, x, options);
    b.Output("x", x);
    EXPECT_EQ(SessionOf(b).Run({}).value()[0],
              Array::FromValues<int32_t>(shape, stamps).value());
  }
}

TEST_P(LaunchTest, AtomicsLoseNoUpdateAndReturnTheOldValue) {
  constexpr int kItems = 50000;
  constexpr uint64_t kFirstTicket = (uint64_t{1} << 63) + 1;
  Builder b;
  const std::vector<Tensor> state = {
      b.Full({kU64, {}}, kFirstTicket), b.Zeros({kI32, {kItems}}),
      b.Full({kF32, {2}}, 7), b.Zeros({kF64, {}}), b.Zeros({kI32, {2}})};
  Launch(ContendKernel(), {kItems}, state);
  for (int i = 0; i < state.size(); ++i) b.Output(std::to_string(i), state[i]);
  const Outputs outputs = SessionOf(b).Run({}).value();
  EXPECT_EQ(outputs[0], Tally(kFirstTicket + kItems));
  EXPECT_THAT(outputs[1].values<int32_t>(), Each(1));
  EXPECT_EQ(outputs[2], Floats({0, kItems - 1}));
  EXPECT_EQ(outputs[3], Array::Scalar(kItems * (kItems - 1.0) / 2));
  EXPECT_THAT(outputs[4].values<int32_t>(), ElementsAre(1, 1));
}

TEST_P(LaunchTest, OperandsMayBeViewsHalvesOrEmpty) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {4}});
  const Tensor halves = b.Zeros({kBF16, {2}});
  Launch(HalvesKernel(), {2},
         {true, Slice(Reverse(Cast(x, kF16), 0), 0, {1, 3}), halves});
  b.Output("halves", Cast(halves, kF32));
  const Tensor found = b.Zeros({kI64, {0}});
  Launch(FurthestKernel(), {1, 1, 1}, {1, found});
  const Tensor y = Broadcast(Sum(x), {3});
  Launch(AxpyKernel(), {2}, {2, x, y});
  b.Output("y", y);
  const Outputs outputs =
      SessionOf(b).Run({{"x", Floats({1, 2, 259, 4})}}).value();
  EXPECT_EQ(outputs[0], Floats({-260, -2}));
  EXPECT_EQ(outputs[1], Floats({268, 270, 266}));
}

TEST_P(LaunchTest, WhatIsReadIsTheTensorAsItWasBefore) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {4}});
  const Tensor earlier = Reshape(x, {4});
  Launch(MirrorKernel(), {4}, {x, x});
  b.Output("mirrored", x);
  b.Output("earlier", earlier);
  const Array input = Floats({1, 2, 3, 4});
  const Outputs outputs = SessionOf(b).Run({{"x", input}}).value();
  EXPECT_EQ(outputs[0], Floats({4, 3, 2, 1}));
  EXPECT_EQ(outputs[1], Floats({1, 2, 3, 4}));
  EXPECT_EQ(input, Floats({1, 2, 3, 4}));
}

// Counts 10 in each pass of a loop, or else 1.
Builder CountingProgram() {
  Builder b;
  const Tensor counter = b.Variable("counter", Tally(0));
  const auto count = [](const Tensor& total, int64_t items) {
    Launch(CountKernel(), {items}, total);
  };
  const Subgraph one = b.Subgraph("one", count, ByRef(counter), 1);
  const Subgraph ten = b.Subgraph("ten", count, ByRef(counter), 10);
  const Subgraph thrice = b.Subgraph(
      "thrice", [&](const Tensor& total) { Repeat(3, {ten, total}); },
      ByRef(counter));
  If(b.Input("loop", {kBool, {}}), {thrice, counter}, {one, counter});
  return b;
}

TEST_P(LaunchTest, RunsInsideBranchesAndLoopsAfterSaveAndLoad) {
  const std::string path = ::testing::TempDir() + "counting.sluice";
  ASSERT_THAT(SaveProgram(CountingProgram().Build().value(), path), Succeeds());
  Session session = Create(LoadProgram(path).value()).value();
  for (bool loop : {true, false, true}) {
    ASSERT_THAT(session.Run({{"loop", Array::Scalar(loop)}}), Succeeds());
  }
  Session fork = session.Fork().value();
  ASSERT_THAT(fork.Run({{"loop", Array::Scalar(false)}}), Succeeds());
  EXPECT_EQ(session.ReadVariable("counter").value(), Tally(61));
  EXPECT_EQ(fork.ReadVariable("counter").value(), Tally(62));
  if (GetParam() == "SimulatedGraph") {
    EXPECT_EQ(simulator_->calls()["cuGraphLaunch"], 4);
    EXPECT_EQ(simulator_->calls()["cuLaunchKernel"], 0);
  }
}

TEST_P(LaunchTest, ObeysOrderingScopes) {
  Builder b;
  const Tensor first = b.Variable("first", Tally(0));
  const Tensor second = b.Variable("second", Tally(0));
  const Operation made_first = Launch(CountKernel(), {1}, second);
  {
    const InSequence in_order;
    Launch(CountKernel(), {20000}, first);
    b.AddEdge(
        Launch(CountCubeKernel(), {1, 1, 1}, b.Variable("third", Tally(0))),
        made_first);
  }
  Trace trace;
  ASSERT_THAT(SessionOf(b).Run({}, {.trace = &trace}), Succeeds());
  std::vector<std::string> names;
  names.reserve(trace.events.size());
  for (const Trace::Event& event : trace.events) names.push_back(event.name);
  EXPECT_THAT(names, ElementsAre("Launch#1", "Launch#2", "Launch#0"));
}

TEST_P(LaunchTest, AKernelBuiltWithoutCudaRunsOnlyOnTheCpu) {
  Builder b;
  const Tensor counter = b.Zeros({kU64, {}});
  Launch(OtherCountKernel(), {5}, counter);
  b.Output("counter", counter);
  absl::StatusOr<Session> session =
      Create(b.Build().value(), {OtherCountKernel()});
  if (GetParam() == "OneThread" || GetParam() == "Cpu") {
    EXPECT_EQ(session.value().Run({}).value()[0], Tally(5));
  } else {
    EXPECT_THAT(session,
                IsRefused("\"OtherCount\": it was built without CUDA"));
  }
}

TEST(LaunchErrorTest,
     AnExceptionLeavesTheVariablesUndefinedAndTheSessionUsable) {
  for (const int threads : {1, 2}) {
    Builder b;
    Launch(ThrowingKernel(), {100}, b.Variable("counter", Tally(0)));
    Session session =
        Session::Create(b.Build().value(),
                        {.threads = threads, .kernels = {ThrowingKernel()}})
            .value();
    EXPECT_THROW(session.Run({}).IgnoreError(), std::range_error);
    EXPECT_EQ(session.variable_state(), VariableState::kUndefined);
    EXPECT_FALSE(session.SaveCheckpoint(testing::TempDir() + "half").ok());
    ASSERT_TRUE(session.WriteVariable("counter", Tally(10)).ok());
    ASSERT_TRUE(session.Run({}).ok());
    EXPECT_EQ(session.ReadVariable("counter").value(), Tally(110));
  }
}

TEST(LaunchErrorTest, AMismatchIsRefusedAtBuildWithTheKernelsName) {
  const auto refusal = [](const Shape& extents, const TensorType& type) {
    Builder b;
    const Tensor x = b.Input("x", {kF32, {4}});
    const absl::Status status =
        Launch(MirrorKernel(), extents, {x, b.Input("y", type)}).status();
    EXPECT_EQ(status, b.status());
    EXPECT_EQ(b.program().main().ops.size(), status.ok() ? 1 : 0);
    return status;
  };
  EXPECT_THAT(refusal({4}, {kF32, {4}}), Succeeds());
  EXPECT_THAT(refusal({4}, {kF64, {4}}),
              IsRefused("kernel \"sluice::samples::Mirror\" takes f32 of rank "
                        "1 as operand 1, not f64[4]"));
  EXPECT_THAT(refusal({4}, {kF32, {2, 2}}), IsRefused("not f32[2,2]"));
  EXPECT_THAT(refusal({2, 2}, {kF32, {4}}), IsRefused("takes 1 coordinates"));
  EXPECT_THAT(refusal({1, 1, 1, 1, 1}, {kF32, {4}}),
              IsRefused("launch_test.cc"));
}

TEST(LaunchErrorTest, OtherMistakesAreRefusedAtBuild) {
  const auto refusal = [](const Kernel& kernel, const Shape& extents,
                          int counters, const LaunchOptions& options = {}) {
    Builder b;
    const Tensor counter = b.Zeros({kU64, {}});
    return Launch(kernel, extents, {std::vector(counters, counter)}, options)
        .status();
  };
  EXPECT_THAT(refusal(CountKernel(), {1}, 2),
              IsRefused("takes 1 operands, not 2"));
  EXPECT_THAT(refusal(CountKernel(), {1}, 1, {.block_size = 1025}),
              IsRefused("1 to 1024 threads"));
  EXPECT_THAT(refusal(CountCubeKernel(), {1 << 21, 1 << 21, 1 << 21}, 1),
              IsRefused("beyond 63 bits"));
  Builder b;
  EXPECT_THAT(Launch(CountKernel(), {1}, b.Constant(Tally(0))).status(),
              IsRefused("constant"));
}

TEST(LaunchErrorTest, AProgramIsPlannedWithoutItsKernelsButNotRun) {
  const Program program = CountingProgram().Build().value();
  EXPECT_THAT(Listing(program), HasSubstr("kernel=sluice::samples::Count"));
  EXPECT_THAT(ScheduleGraph(program), Succeeds());
  EXPECT_THAT(Session::PlanMemory(program), Succeeds());
  EXPECT_THAT(
      Session::Create(program, {.kernels = {AxpyKernel()}}),
      IsRefused("not in SessionOptions::kernels: \"sluice::samples::Count\""));
}

TEST(LaunchErrorTest, AKernelThatNoLongerFitsItsProgramIsRefused) {
  const auto create = [](const std::vector<int64_t>& writes, DType dtype) {
    Builder b;
    const Tensor x = b.Zeros({dtype, {4}});
    b.Apply(prim::Launch{"sluice::samples::Mirror", {4}, writes}, {x, Copy(x)});
    return Session::Create(b.Build().value(), {.kernels = SampleKernels()});
  };
  EXPECT_THAT(create({1}, kF32), Succeeds());
  EXPECT_THAT(create({1}, kI32), IsRefused("Mirror\" takes f32"));
  EXPECT_THAT(create({}, kF32), IsRefused("Mirror\" writes operand 1"));
  EXPECT_THAT(create({0, 1}, kF32), IsRefused("Mirror\" only reads operand 0"));
}

TEST(LaunchErrorTest, TwoKernelsCannotShareAName) {
  const internal::KernelCode twin = CountKernel().code();
  EXPECT_THAT(Session::Create({}, {.kernels = {CountKernel(), CountKernel()}}),
              Succeeds());
  EXPECT_THAT(Session::Create({}, {.kernels = {CountKernel(), Kernel(twin)}}),
              IsRefused("two different kernels are named"));
}

}  // namespace
}  // namespace sluice
