// What a real GPU does only by chance, made to happen in the simulation: calls
// that block, broken captures, refused algorithms and watchdogs. And how many
// graphs it costs when the caller's tensors move.

#include <cublasLt.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/gpu_executable.h"
#include "sluice/backends/cuda/launching/launcher.h"
#include "sluice/backends/cuda/libraries/capture.h"
#include "sluice/backends/cuda/libraries/cublas_lt.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"
#include "sluice/tests/backends/stream_checks.h"

namespace sluice::cuda {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Mishaps : public CudaTest {
 protected:
  Simulator& simulator() { return *rig_.simulator; }
  SimulatedMachine& machine() { return simulator().machine(); }
  int64_t& calls(const std::string& name) { return simulator().calls()[name]; }

  // Runs Summing on ones, and does `meanwhile` in each pass's first callback.
  static void RunSumming(Session& session, int32_t expected_total,
                         const std::function<void()>& meanwhile) {
    int32_t total = 0;
    const auto give = [&](Array& x) {
      meanwhile();
      x.Fill(1);
      return absl::OkStatus();
    };
    const auto take = [&](const Array& sent) {
      total = sent.values<int32_t>()[0];
      return absl::OkStatus();
    };
    const RunOptions options = {.input_streams = {{"x", give}},
                                .output_streams = {{"total", take}}};
    SLUICE_EXPECT_OK(session.Run({}, options).status());
    EXPECT_EQ(total, expected_total);
  }

  // One call of each library.
  Session CreateWithLibraries() {
    Builder b;
    const Tensor x = b.Input("x", {kF64, {2, 2}});
    b.Output("y", Sum(Conv(Reshape(MatMul(x, x), {1, 2, 2}),
                           Reshape(x, {2, 2, 1}))));
    return Create(b.Build().value()).value();
  }

  static void RunWithLibraries(Session& session) {
    Array ones = Array::Zeros({kF64, {2, 2}}).value();
    ones.Fill(1);
    const absl::StatusOr<Outputs> outputs = session.Run({{"x", ones}});
    SLUICE_ASSERT_OK(outputs.status());
    EXPECT_EQ((*outputs)[0], Array::Scalar(16.0));
  }
};

TEST_F(Mishaps, TheHostAnswersWhileAnotherThreadLoadsAModule) {
  Session session = Create(Summing(20)).value();
  machine().patience = absl::Seconds(5);
  std::jthread loader;
  RunSumming(session, 20, [&] {
    if (loader.joinable()) return;
    loader =
        std::jthread([&] { SLUICE_EXPECT_OK(Create(Summing(1)).status()); });
    const absl::Time limit = absl::Now() + machine().patience;
    while (!simulator().is_loading_module() && absl::Now() < limit) {
      absl::SleepFor(absl::Milliseconds(1));
    }
  });
}

TEST_F(Mishaps, WithoutThreadsOnlyAWatchedRunLeavesTheGraph) {
  rig_.allow_threads = false;
  Builder b;
  const Tensor passes = b.Variable("passes", Array::Scalar(0));
  const auto count = [](const Tensor& n) { n += 1; };
  Repeat(3, {b.Subgraph("count", count, ByRef(passes)), {passes}});
  Session session = Create(b.Build().value()).value();
  SLUICE_EXPECT_OK(
      session.Run({}, {.deadline = absl::Now() + absl::Hours(1)}).status());
  Session summing = Create(Summing(2)).value();
  RunSumming(summing, 2, [] {});
  EXPECT_EQ(calls("cuGraphLaunch"), 0);
  SLUICE_EXPECT_OK(session.Run({}).status());
  EXPECT_EQ(calls("cuGraphLaunch"), 1);
  EXPECT_EQ(session.ReadVariable("passes").value(), Array::Scalar(6));
}

TEST_F(Mishaps, UnderAWatchdogNoKernelWaitsForTheHost) {
  machine().has_watchdog = true;
  machine().patience = absl::Milliseconds(5);
  Session session = Create(Summing(2)).value();
  RunSumming(session, 2, [] { absl::SleepFor(absl::Milliseconds(50)); });
  EXPECT_EQ(calls("cuGraphLaunch"), 0);

  Session without_streams = CreateWithLibraries();
  RunWithLibraries(without_streams);
  EXPECT_EQ(calls("cuGraphLaunch"), 1);
}

TEST_F(Mishaps, ABrokenCaptureIsRepeated) {
  int captures = 0;
  machine().while_capturing = [&] {
    if (++captures % kCaptureAttempts == 0) return;
    EXPECT_FALSE(simulator().WaitForDevice());
  };
  Session session = CreateWithLibraries();
  const int before_runs = captures;
  RunWithLibraries(session);
  EXPECT_EQ(calls("cuGraphLaunch"), 1);
  EXPECT_EQ(captures, before_runs);
}

TEST_F(Mishaps, GraphsReturnOnceCapturesStopBreaking) {
  machine().while_capturing = [&] { simulator().WaitForDevice(); };
  Session session = CreateWithLibraries();
  calls("cuStreamBeginCapture") = 0;
  for (int run = 0; run < 16; ++run) RunWithLibraries(session);
  EXPECT_THAT(TakeWarnings(), ElementsAre(HasSubstr("cuStreamEndCapture")));
  EXPECT_EQ(calls("cuGraphLaunch"), 0);
  EXPECT_LE(calls("cuStreamBeginCapture"), 8 * kCaptureAttempts);

  machine().while_capturing = nullptr;
  for (int run = 0; run < 16; ++run) RunWithLibraries(session);
  calls("cuGraphLaunch") = 0;
  RunWithLibraries(session);
  EXPECT_EQ(calls("cuGraphLaunch"), 1);
}

TEST_F(Mishaps, SessionsShareHandlesSoThatEndingOneBreaksNoCapture) {
  std::optional<Session> other = CreateWithLibraries();
  const int64_t undisturbed = std::exchange(calls("cuStreamBeginCapture"), 0);
  machine().while_capturing = [&] { other.reset(); };
  CreateWithLibraries();
  EXPECT_EQ(std::exchange(calls("cuStreamBeginCapture"), 0), undisturbed);
  EXPECT_EQ(calls("cublasLtCreate"), 1);
  EXPECT_EQ(calls("cudnnCreate"), 1);

  // Another user of the library may still destroy a handle.
  const CublasLt& api = *rig_.toolkit.cublas_lt().value();
  const auto gpu = Gpu::Open(*rig_.toolkit.driver().value(), 0).value();
  cublasLtHandle_t handle = nullptr;
  SLUICE_ASSERT_OK(gpu->Enter([&] { return api.Create(&handle); }));
  machine().while_capturing = [&] {
    if (handle == nullptr) return;
    SLUICE_EXPECT_OK(api.Destroy(std::exchange(handle, nullptr)));
  };
  CreateWithLibraries();
  EXPECT_EQ(calls("cuStreamBeginCapture"), undisturbed + 1);
}

TEST_F(Mishaps, ARefusedAlgorithmGivesWayToTheNextAndThenToAKernel) {
  for (const int refused : {1, 2}) {
    machine().refused_ranks = refused;
    Session session = CreateWithLibraries();
    Trace trace;  // So that a run calls the libraries itself.
    const Array zeros = Array::Zeros({kF64, {2, 2}}).value();
    simulator().calls().clear();
    SLUICE_EXPECT_OK(session.Run({{"x", zeros}}, {.trace = &trace}).status());
    EXPECT_EQ(calls("cublasLtMatmul"), 2 - refused);
    EXPECT_EQ(calls("cudnnBackendExecute"), 2 - refused);
    RunWithLibraries(session);
  }
}

TEST_F(Mishaps, ATrialUsesRealMemoryIfTheStandInsAreRefused) {
  machine().checks_captured_addresses = true;
  Session session = CreateWithLibraries();
  calls("cublasLtMatmul") = 0;
  Trace trace;
  const Array zeros = Array::Zeros({kF64, {2, 2}}).value();
  SLUICE_EXPECT_OK(session.Run({{"x", zeros}}, {.trace = &trace}).status());
  EXPECT_EQ(calls("cublasLtMatmul"), 1);
}

TEST_F(Mishaps, AGraphDoesWithoutProgrammaticEdgesIfTheyAreRefused) {
  machine().refuses_programmatic_edges = true;
  Session session = Create(Summing(2)).value();
  EXPECT_THAT(TakeWarnings(), ElementsAre(HasSubstr("without programmatic")));
  RunSumming(session, 2, [] {});
  EXPECT_EQ(calls("cuGraphLaunch"), 1);
}

// Two products of a corner of a large input. Each input holds its own number.
class MovingTensors : public Mishaps {
 protected:
  void SetUp() override {
    Mishaps::SetUp();
    Array x = Array::Zeros({kF64, {2, kInPlaceBytes / 16}}).value();
    for (int i = 0; i < 2 * Launcher::kKeptGraphs; ++i) {
      x.Fill(i);
      inputs_.push_back(ToDevice(x));
    }
    y_.Fill(1);
    Builder b;
    const Tensor ones = b.Constant(y_);
    const Tensor corner = Slice(b.Input("x", x.type()), 1, {0, 2});
    b.Output("y", MatMul(MatMul(corner, ones), ones));
    session_ = Create(b.Build().value()).value();
    simulator().calls().clear();
  }
  void TearDown() override {
    session_.reset();
    Mishaps::TearDown();
  }

  void RunOn(int input, int times = 1) {
    for (int i = 0; i < times; ++i) {
      SLUICE_ASSERT_OK(
          session_->RunInto({inputs_[input]}, {BufferView::Writing(y_)}));
      ASSERT_EQ(y_.values<double>()[0], 4 * input);
    }
  }
  int64_t& builds() { return calls("cuGraphInstantiateWithParams"); }
  int64_t& copies() { return calls("cuMemcpyDtoDAsync"); }

  std::vector<BufferView> inputs_;
  Array y_ = Array::Zeros({kF64, {2, 2}}).value();
  std::optional<Session> session_;
};

TEST_F(MovingTensors, AreCopiedUntilTheyRepeat) {
  for (int input = 0; input < inputs_.size(); ++input) RunOn(input);
  EXPECT_EQ(builds(), 0);
  EXPECT_EQ(std::exchange(copies(), 0), inputs_.size());
  RunOn(0, 3);
  EXPECT_EQ(builds(), 1);
  EXPECT_EQ(copies(), 0);
  // The second product reads none of the caller's tensors.
  EXPECT_EQ(calls("cuStreamBeginCapture"), 1);
}

TEST_F(MovingTensors, SettleInAnyCycle) {
  for (const int stay : {1, Launcher::kIdleRuns / 2}) {
    for (int cycle = 0; cycle < 4; ++cycle) {
      builds() = 0;
      for (int input = 0; input < inputs_.size(); ++input) RunOn(input, stay);
    }
    EXPECT_EQ(builds(), 0) << "with " << stay << " runs on each";
  }
  EXPECT_EQ(calls("cuLaunchKernel"), 0);
}

TEST_F(MovingTensors, ReplaceAnIdleGraphButNeverTheSessionsOwn) {
  for (int input = 0; input < Launcher::kKeptGraphs; ++input) RunOn(input, 2);
  RunOn(Launcher::kKeptGraphs, Launcher::kIdleRuns);
  EXPECT_EQ(builds(), Launcher::kKeptGraphs + 1);
  simulator().calls().clear();
  RunOn(Launcher::kKeptGraphs);
  EXPECT_EQ(copies(), 0);
  RunOn(Launcher::kKeptGraphs + 1);
  EXPECT_EQ(builds(), 0);
  EXPECT_EQ(calls("cuGraphLaunch"), 2);
}

TEST_F(MovingTensors, AreCopiedWhileNoGraphCanBeMade) {
  machine().failing_function = "cuGraphInstantiateWithParams";
  RunOn(1, 16);
  EXPECT_THAT(TakeWarnings(), ElementsAre(HasSubstr("will be copied")));
  EXPECT_EQ(calls("cuGraphLaunch"), 16);
  EXPECT_LE(builds(), 8);

  machine().failing_function = "";
  RunOn(1, 16);
  copies() = 0;
  RunOn(1);
  EXPECT_EQ(copies(), 0);
}

}  // namespace
}  // namespace sluice::cuda
