// What only the simulation can show: which calls the backend makes, what it
// does when they fail, and that the simulation notices a faulty backend.

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/backend.h"
#include "sluice/backends/cuda/driver/driver.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/backends/cuda/driver/queue.h"
#include "sluice/backends/cuda/gpu_executable.h"
#include "sluice/backends/cuda/libraries/cublas_lt.h"
#include "sluice/backends/cuda/libraries/cudnn.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"
#include "sluice/tests/backends/late_weights/cases.h"
#include "sluice/tests/backends/stream_checks.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/rows.h"
#include "sluice/tools/cli/device_check.h"

namespace sluice::cuda {
namespace {

using conformance::Case;
using conformance::kAnyOrder;
using conformance::Rows;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Simulation : public CudaTest {
 protected:
  Simulator& simulator() { return *rig_.simulator; }
  SimulatedMachine& machine() { return simulator().machine(); }
  absl::Status Try(const Case& test) {
    return Check(test, Create(test.program));
  }
  std::string WhyNot(int index) {
    return OpenCudaBackend(index, {}, rig_.toolkit).status().ToString();
  }
};

// A loop around a branch around a product. In f64, products go to the
// libraries.
Case LoopCase(bool with_convolution = false) {
  Rows rows;
  Builder& b = rows.builder();
  const Tensor x = rows.Small({kF64, {4, 4}}, 2);
  const Subgraph square =
      b.Subgraph("square", [](const Tensor& v) { return MatMul(v, v); }, x);
  const Subgraph shrink =
      b.Subgraph("shrink", [](const Tensor& v) { return Rem(v, 3); }, x);
  const auto pass = [&](const Tensor& v) {
    return If(Max(v) > 2, {shrink, {v}}, {square, {v}}).output(0);
  };
  rows.Expect(Repeat(5, {b.Subgraph("pass", pass, x), {x}}).output(0),
              kAnyOrder);
  if (with_convolution) {
    rows.Expect(Conv(Reshape(x, {1, 2, 8}), rows.Weights({kF64, {2, 2, 3}}, 2)),
                kAnyOrder);
  }
  return rows.Finish("loop");
}

// A chain of products, so that no edge is implied by others.
Case ChainCase() {
  Rows rows;
  Tensor x = rows.Small({kF64, {3, 3}}, 2);
  for (int i = 0; i < 3; ++i) x = MatMul(x, rows.Small({kF64, {3, 3}}, 2));
  rows.Expect(x, kAnyOrder);
  return rows.Finish("chain");
}

TEST_F(Simulation, ARunIsOneLaunchAndOneWait) {
  const Case test = LoopCase();
  Session session = Create(test.program).value();
  const std::vector<NamedArray> inputs = {{"x1", test.actions[0].given[0]}};
  SLUICE_ASSERT_OK(session.Run(inputs).status());
  simulator().calls().clear();
  SLUICE_ASSERT_OK(session.Run(inputs).status());
  const std::map<std::string, int64_t> expected = {
      {"cuCtxPushCurrent", 1},    {"cuMemcpyHtoDAsync", 1},
      {"cuGraphLaunch", 1},       {"cuMemcpyDtoHAsync", 1},
      {"cuStreamSynchronize", 1}, {"cuCtxPopCurrent", 1}};
  EXPECT_EQ(simulator().calls(), expected);
}

TEST_F(Simulation, ASwitchIsOneConditionalNode) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {}});
  std::vector<Invocation> branches;
  branches.reserve(5);
  for (int factor = 0; factor < 5; ++factor) {
    branches.push_back(
        {b.Subgraph(
             "scale", [=](const Tensor& t) { return t * factor; }, x),
         {x}});
  }
  b.Output("y", Switch(Cast(x, kI32), branches).output(0));
  Session session = Create(b.Build().value()).value();
  for (const float value : {-2.F, 1.F, 3.F, 9.F}) {
    EXPECT_EQ(session.Run({{"x", Array::Scalar(value)}}).value()[0],
              Array::Scalar(value * std::clamp(value, 0.F, 4.F)));
  }
  EXPECT_EQ(simulator().calls()["cuGraphConditionalHandleCreate"], 1);
}

// The benchmark's loop: a While around a cheap If.
Program SwingingLoop(int passes) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {256}});
  const Subgraph down =
      b.Subgraph("down", [](const Tensor& v) { return v / 2 - 2; }, x);
  const Subgraph up =
      b.Subgraph("up", [](const Tensor& v) { return v / 2 + 2; }, x);
  const auto pass = [&](const Tensor& v, const Tensor& count) {
    const Tensor next = count + 1;
    return std::vector{next < passes,
                       If(Sum(v) > 0, {down, {v}}, {up, {v}}).output(0), next};
  };
  const Tensor start = Sum(x) * 0;
  b.Output("y", While(start < passes,
                      {b.Subgraph("pass", pass, x, start), {x, start}})
                    .output(0));
  return b.Build().value();
}

TEST_F(Simulation, ASmallPassIsOneKernelThatCrossesTheBusOnlyIfItCanBeStopped) {
  Session session = Create(SwingingLoop(3)).value();
  const std::vector<NamedArray> zeros = {
      {"x", Array::Zeros({kF32, {256}}).value()}};
  const auto accesses = [&](const RunOptions& options) {
    const int64_t before = simulator().host_accesses();
    EXPECT_EQ(session.Run(zeros, options).value()[0].values<float>()[255], 1.5);
    return simulator().host_accesses() - before;
  };
  EXPECT_EQ(accesses({}), 0);
  EXPECT_EQ(accesses({.deadline = absl::Now() + absl::Hours(1)}), 3);
  EXPECT_EQ(accesses({}), 0);

  const auto kernels_run = [&](int passes) {
    Session longer = Create(SwingingLoop(passes)).value();
    const int64_t before = simulator().kernels_run();
    SLUICE_EXPECT_OK(longer.Run(zeros).status());
    return simulator().kernels_run() - before;
  };
  EXPECT_EQ(kernels_run(13) - kernels_run(3), 10);
}

TEST_F(Simulation, TheKernelThatComputesAConditionSetsItsHandle) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {64, 64}});
  const auto scan = [](const Tensor& v) { return CumSum(v, 1); };
  const Subgraph branch = b.Subgraph("scan", scan, x);
  const Tensor condition = Sum(x) > 0;
  const Tensor y = CumSum(x, 0);
  b.Output("y", If(condition, {branch, {y}}, {branch, {y}}).output(0));
  Session session = Create(b.Build().value()).value();
  SLUICE_ASSERT_OK(
      session.Run({{"x", Array::Zeros(x.type()).value()}}).status());
  EXPECT_EQ(simulator().kernels_run(), 3);
}

TEST_F(Simulation, AnOlderGpuGetsNoProgrammaticEdges) {
  machine().architecture = 80;
  SLUICE_EXPECT_OK(Try(conformance::RandomCase(1)));
}

// Gives Summing ones, and keeps its latest total.
RunOptions Ones(int32_t& total) {
  const auto give = [](Array& x) {
    x.Fill(1);
    return absl::OkStatus();
  };
  const auto take = [&total](const Array& sent) {
    total = sent.values<int32_t>()[0];
    return absl::OkStatus();
  };
  return {.input_streams = {{"x", give}}, .output_streams = {{"total", take}}};
}

TEST_F(Simulation, HostStreamsNeedOneLaunchAndDependOnTheMemoryOrder) {
  Session session = Create(Summing(50)).value();
  int32_t total = 0;
  SLUICE_ASSERT_OK(session.Run({}, Ones(total)).status());
  auto& calls = simulator().calls();
  calls.clear();
  SLUICE_ASSERT_OK(session.Run({}, Ones(total)).status());
  EXPECT_EQ(total, 100);
  EXPECT_EQ(calls["cuGraphLaunch"], 1);
  EXPECT_EQ(calls["cuLaunchKernel"] + calls["cuMemcpyHtoDAsync"] +
                calls["cuMemcpyDtoHAsync"],
            0);

  machine().ignores_memory_order = true;
  SLUICE_ASSERT_OK(session.Run({}, Ones(total)).status());
  EXPECT_NE(total, 150);
  simulator().TakeViolations();
}

TEST_F(Simulation, AFailedWaitReleasesAGraphThatWaitsForTheHost) {
  Session session = Create(Summing(5)).value();
  int32_t total = 0;
  // After marking the run as watched, waiting for earlier ones, and the launch.
  machine().failing_call = simulator().fallible_calls() + 3;
  EXPECT_THAT(session.Run({}, Ones(total)).status().message(),
              HasSubstr("cuStreamSynchronize"));
  EXPECT_EQ(simulator().calls()["cuGraphLaunch"], 1);
  EXPECT_EQ(session.variable_state(), VariableState::kUndefined);
  SLUICE_ASSERT_OK(session.Run({}, Ones(total)).status());
  EXPECT_EQ(total, 5);
}

TEST_F(Simulation, LargeTensorsThatRecurNeedNoCopyNoWaitAndOneGraphEach) {
  const Array zeros = Array::Zeros({kF64, {kInPlaceBytes / 8}}).value();
  Builder b;
  b.Output("y", b.Input("x", zeros.type()) + 1);
  Session session =
      Create(b.Build().value(), {.cuda = {.stream = CallersStream()}}).value();
  const BufferView ping = ToDevice(zeros);
  const BufferView pong = ToDevice(zeros);
  SLUICE_ASSERT_OK(session.RunInto({ping}, {pong}));
  SLUICE_ASSERT_OK(session.RunInto({pong}, {ping}));
  auto& calls = simulator().calls();
  calls.clear();
  for (int i = 0; i < 2; ++i) {
    SLUICE_ASSERT_OK(session.RunInto({ping}, {pong}));
    SLUICE_ASSERT_OK(session.RunInto({pong}, {ping}));
  }
  EXPECT_EQ(calls["cuGraphInstantiateWithParams"], 2);
  EXPECT_EQ(calls["cuMemcpyDtoDAsync"] + calls["cuStreamSynchronize"], 0);
  EXPECT_EQ(ToHost(ping).values<double>().back(), 6);
}

TEST_F(Simulation, ForksShareWeightsAndCode) {
  Builder b;
  b.Output("y", MatMul(b.Input("x", {kF32, {1, 512}}),
                       b.Constant(Array::Zeros({kF32, {512, 512}}))) *
                    2);
  Session session = Create(b.Build().value()).value();
  const int64_t first = simulator().allocated_bytes();
  simulator().calls().clear();
  const Session fork = session.Fork().value();
  EXPECT_EQ(simulator().allocated_bytes(), 2 * first - 512 * 512 * 4);
  EXPECT_EQ(simulator().calls()["cuModuleLoadData"], 0);
}

TEST_F(Simulation, SessionsOfAnySizeShareWeightsThatOutliveTheFirst) {
  constexpr int64_t kWeightBytes = int64_t{96} * 96 * 4;
  const auto product = [](int64_t count) {
    Rows rows;
    Array weights = Array::Zeros({kF32, {96, 96}}).value();
    std::iota(weights.mutable_values<float>().begin(),
              weights.mutable_values<float>().end(), 0);
    rows.Expect(MatMul(rows.Small({kF32, {count, 96}}, 3),
                       rows.builder().Constant(weights)));
    return rows.Finish("product");
  };
  const Case one = product(1);
  const Case many = product(4);
  const auto bytes_of = [&](const Case& test) {
    const Session alone = Create(test.program).value();
    return simulator().allocated_bytes();
  };
  const int64_t apart = bytes_of(one) + bytes_of(many);
  std::optional<Session> first = Create(one.program).value();
  Session second = Create(many.program).value();
  EXPECT_EQ(simulator().allocated_bytes(), apart - kWeightBytes);
  first.reset();
  SLUICE_EXPECT_OK(Check(many, std::move(second)));
  EXPECT_EQ(simulator().allocated_bytes(), 0);
}

TEST_F(Simulation, LateWeightsFitADeviceThatIsTooSmallForThem) {
  constexpr int64_t kLayerBytes = int64_t{64} * 64 * 4;
  constexpr int64_t kTotal = 8 * kLayerBytes;
  const Case test = conformance::LayersCase(500, 64, 12);
  machine().memory_bytes = kTotal + 2048;  // Each buffer is aligned.
  EXPECT_TRUE(absl::IsResourceExhausted(Create(test.program).status()));
  Session session =
      Create(test.program, {.cuda = {.mode = CudaOptions::Mode::kStream},
                            .total_memory = kTotal})
          .value();
  EXPECT_GE(session.memory().weight_bytes, 4 * kLayerBytes);
  const int64_t late = std::ssize(session.memory().late_weights);
  simulator().calls().clear();
  SLUICE_EXPECT_OK(Check(test, std::move(session)));
  // A kernel looks up the table, and the rest are copied.
  EXPECT_EQ(simulator().calls()["cuMemcpyAsync"], late - 1);

  machine().failing_function = "cuMemHostAlloc";
  EXPECT_THAT(Create(test.program, {.total_memory = kTotal}).status().message(),
              HasSubstr("of host memory for weights"));
}

TEST_F(Simulation, NoticesALostEdge) {
  const Case test = ChainCase();
  SLUICE_ASSERT_OK(Try(test));
  // Each product is two nodes, as is their trial. Edges 3 and 5 join the three.
  for (const int edge : {3, 5}) {
    int wrong = 0;
    for (int attempt = 0; attempt < 8; ++attempt) {
      machine().lost_edge = edge;
      const absl::Status status = Try(test);
      if (status.ok()) continue;
      EXPECT_THAT(status.message(), HasSubstr("wrong results"));
      ++wrong;
    }
    EXPECT_GE(wrong, 2) << "without edge " << edge;
  }
}

TEST_F(Simulation, NoticesATransposedLayout) {
  machine().misreads_transposition = true;
  EXPECT_THAT(Try(ChainCase()).message(), HasSubstr("wrong results"));
}

TEST_F(Simulation, TheToolsCheckPassesOnlyASoundDevice) {
  const auto failures = [&] {
    std::vector<std::string> names;
    for (const auto& [name, status] : cli::CompareWithCpu(
             [&](const Program& program) { return Create(program); })) {
      if (!status.ok()) names.push_back(name + ": " + status.ToString());
    }
    return names;
  };
  EXPECT_THAT(failures(), ElementsAre());
  machine().misreads_transposition = true;
  EXPECT_THAT(failures(), testing::Contains(HasSubstr("product")));
}

TEST_F(Simulation, NoticesLeaksAndOverruns) {
  const auto gpu = Gpu::Open(*rig_.toolkit.driver().value(), 0).value();
  SLUICE_EXPECT_OK(gpu->Enter([&] {
    const DeviceMemory memory = Allocate(*gpu, 7).value();
    EXPECT_THAT(simulator().Leaks(), testing::Contains("device memory"));
    const auto queue = Queue::Create(*gpu, nullptr, 0).value();
    SLUICE_EXPECT_OK(queue->Upload(Array::Scalar(1.0).bytes(),
                                   ToDevicePointer(memory.get())));
    EXPECT_THAT(queue->Wait().message(), HasSubstr("(700)"));
    return absl::OkStatus();
  }));
  EXPECT_THAT(simulator().TakeViolations(), ElementsAre(HasSubstr("target")));
  EXPECT_THAT(TakeWarnings(), ElementsAre(HasSubstr("while releasing")));
}

TEST_F(Simulation, FallsBackToTheStreamAndSaysWhy) {
  const Case test = LoopCase();
  for (const char* function : {"cuGraphInstantiateWithParams", "cuGraphAddNode",
                               "cuStreamBeginCapture"}) {
    machine().failing_function = function;
    SLUICE_EXPECT_OK(Try(test));
    EXPECT_THAT(TakeWarnings(),
                ElementsAre(AllOf(HasSubstr("cannot make a CUDA Graph"),
                                  HasSubstr(function))));
  }
  machine().failing_function = "";
  machine().captures_allocation = true;
  SLUICE_EXPECT_OK(Try(test));
  EXPECT_THAT(TakeWarnings(), ElementsAre(HasSubstr("CUgraphNodeType 10")));
  EXPECT_EQ(simulator().calls()["cuGraphLaunch"], 0);
}

// Whichever call fails, the session names it or gets by without it.
TEST_F(Simulation, ChecksEveryResultAndLeaksNothing) {
  const Case test = LoopCase(/*with_convolution=*/true);
  SLUICE_ASSERT_OK(Try(test));
  const int64_t start = simulator().fallible_calls();
  SLUICE_ASSERT_OK(Try(test));
  const int64_t count = simulator().fallible_calls() - start;

  int64_t reported = 0;
  for (int64_t call = 0; call < count; ++call) {
    machine().failing_call = simulator().fallible_calls() + call;
    if (const absl::Status status = Try(test); !status.ok()) {
      ASSERT_THAT(status.message(), HasSubstr("_SIMULATED")) << call;
      ++reported;
    }
    TakeWarnings();
    ASSERT_THAT(simulator().TakeViolations(), ElementsAre()) << call;
    ASSERT_THAT(simulator().Leaks(), ElementsAre()) << call;
  }
  EXPECT_GT(reported, count / 2);
}

TEST_F(Simulation, OpensALibraryOnlyForAProgramThatNeedsIt) {
  rig_.toolkit.cudnn = [] { return absl::UnavailableError("no cuDNN here"); };
  SLUICE_EXPECT_OK(Try(LoopCase()));
  EXPECT_THAT(Try(LoopCase(true)).message(), HasSubstr("no cuDNN here"));

  rig_.toolkit.cublas_lt = [] { return absl::UnavailableError("no cuBLASLt"); };
  EXPECT_THAT(Try(LoopCase()).message(), HasSubstr("no cuBLASLt"));
  Rows rows;
  const Tensor x = rows.Small({kI32, {3, 3}}, 9);
  rows.Expect(MatMul(x, x));
  SLUICE_EXPECT_OK(Try(rows.Finish("integers")));
}

TEST_F(Simulation, SaysWhatTheMachineLacks) {
  machine().driver_version = 12080;
  EXPECT_EQ(WhyNot(0),
            "UNAVAILABLE: the NVIDIA driver supports CUDA 12.8, but CUDA 13.0 "
            "(driver 580 or later) is needed");
  machine() = {.gpu_count = 0};
  EXPECT_THAT(WhyNot(0), HasSubstr("finds no GPU"));
  machine() = {.failing_function = "cuInit"};
  EXPECT_THAT(WhyNot(0), HasSubstr("does not start: cuInit failed"));
  machine() = {.gpu_count = 2, .architecture = 70};
  EXPECT_EQ(WhyNot(2),
            "UNAVAILABLE: there is no cuda:2: the driver finds 2 GPUs");
  EXPECT_EQ(WhyNot(1),
            "UNAVAILABLE: cuda:1 (Simulated GPU) has compute capability 7.0, "
            "but 7.5 is needed");
  const auto stub = [](auto...) { return CUDA_ERROR_STUB_LIBRARY; };
  EXPECT_THAT(Driver::Start(stub).status().message(), HasSubstr("stub"));
}

}  // namespace
}  // namespace sluice::cuda
