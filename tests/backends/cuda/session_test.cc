// What a session on a GPU promises beyond right answers: the caller's tensors,
// stream and arena, forks, precision, memory and dumps.

#include "sluice/backends/session.h"

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/driver/driver.h"
#include "sluice/backends/cuda/driver/memory_limit.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/backends/cuda/gpu_executable.h"
#include "sluice/backends/cuda/launching/launcher.h"
#include "sluice/backends/dlpack.h"
#include "sluice/ops/ops.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/tests/backends/cuda/rig.h"

namespace sluice::cuda {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using CudaSession = CudaTest;

Array Filled(const TensorType& type, double value) {
  Array array = Array::Zeros(type).value();
  array.Fill(value);
  return array;
}

// y = x, twice negated in a loop, plus one.
Program PlusOne(const TensorType& type) {
  Builder b;
  const Tensor x = b.Input("x", type);
  const Subgraph negate =
      b.Subgraph("negate", [](const Tensor& v) { return -v; }, x);
  b.Output("y", Repeat(2, {negate, {x}}).output(0) + 1);
  return b.Build().value();
}

// total += x times a matrix of ones, 4 by 4.
Program Accumulator() {
  Builder b;
  const TensorType type = {kF32, {4, 4}};
  const Tensor total = b.Variable("total", Array::Zeros(type));
  total += MatMul(b.Input("x", type), b.Constant(Filled(type, 1)));
  b.Output("y", total);
  return b.Build().value();
}

TEST_F(CudaSession, TakesTensorsWhereverTheyLie) {
  // Too small to use in place, fit for it, and not aligned for it.
  for (const auto& [bytes, offset] : {std::pair<int64_t, int64_t>(64, 0),
                                      {kInPlaceBytes, 0},
                                      {kInPlaceBytes, 8}}) {
    const TensorType type = {kF64, {bytes / 8}};
    Session session = Create(PlusOne(type)).value();
    const Array x = Filled(type, 2);
    DLManagedTensorVersioned* exported = ToDLPack(ToDevice(x, offset));
    const BufferView device_x = FromDLPack(*exported).value();
    exported->deleter(exported);

    Array y = Filled(type, 0);
    SLUICE_ASSERT_OK(session.RunInto({device_x}, {BufferView::Writing(y)}));
    EXPECT_EQ(y, Filled(type, 3));
    const BufferView device_y = ToDevice(x, offset);
    SLUICE_ASSERT_OK(session.RunInto({BufferView::Reading(y)}, {device_y}));
    EXPECT_EQ(ToHost(device_y), Filled(type, 4));
    EXPECT_EQ(ToHost(device_x), x);
  }
}

// More sets of addresses than get a graph, so both ways are taken.
TEST_F(CudaSession, FollowsTensorsThatMoveOnTheCallersStream) {
  const TensorType type = {kF64, {kInPlaceBytes / 8}};
  Session session =
      Create(PlusOne(type), {.cuda = {.stream = CallersStream()}}).value();
  std::vector<BufferView> ring;
  for (int i = 0; i <= Launcher::kKeptGraphs; ++i) {
    ring.push_back(ToDevice(Filled(type, 0)));
  }
  const int runs = 3 * static_cast<int>(ring.size());
  for (int i = 0; i < runs; ++i) {
    SLUICE_ASSERT_OK(session.RunInto({ring[i % ring.size()]},
                                     {ring[(i + 1) % ring.size()]}));
  }
  EXPECT_TRUE(ToHost(ring.front()) == Filled(type, runs));
  EXPECT_TRUE(ToHost(ring.back()) == Filled(type, runs - 1));
}

// The first product must be captured again for each input, and not the second.
TEST_F(CudaSession, ProductsFollowTensorsThatMove) {
  const TensorType type = {kF64, {4, kInPlaceBytes / 32}};
  Builder b;
  const Tensor x = Slice(b.Input("x", type), 1, {0, 4});
  const Tensor ones = b.Constant(Filled({kF64, {4, 4}}, 1));
  b.Output("y", MatMul(MatMul(x, ones), ones));
  Session session = Create(b.Build().value()).value();
  const std::vector<BufferView> inputs = {ToDevice(Filled(type, 1)),
                                          ToDevice(Filled(type, 2))};
  Array y = Filled({kF64, {4, 4}}, 0);
  for (int i = 0; i < 6; ++i) {
    SLUICE_ASSERT_OK(
        session.RunInto({inputs[i % 2]}, {BufferView::Writing(y)}));
    EXPECT_EQ(y, Filled(y.type(), 16 * (i % 2 + 1)));
  }
}

TEST_F(CudaSession, CopiesTensorsLargerThanThePinnedBuffer) {
  const TensorType type = {kU8, {(17 << 20) + 3}};
  Array x = Array::Zeros(type).value();
  const auto values = x.mutable_values<uint8_t>();
  for (int i = 0; i < values.size(); i += 1021) values[i] = i % 251 + 1;
  Builder b;
  b.Output("y", Slice(b.Variable("v", x), 0, {.start = -8}));
  Session session = Create(b.Build().value()).value();
  EXPECT_TRUE(session.ReadVariable("v").value() == x);
}

TEST_F(CudaSession, RefusesWhatIsNotDeviceMemory) {
  const TensorType type = {kF32, {4, 4}};
  Session session = Create(Accumulator()).value();
  Array x = Filled(type, 1);
  Array y = x;
  const BufferView liar(x.mutable_bytes().data(), type, Device::Cuda());
  EXPECT_EQ(session.RunInto({liar}, {BufferView::Writing(y)}).message(),
            "input \"x\": its address is not in the memory of cuda:0");
  const BufferView too_long(
      ToDevice(Filled({kF32, {2}}, 0), 4088).mutable_data(), type,
      Device::Cuda());
  EXPECT_EQ(session.RunInto({BufferView::Reading(x)}, {too_long}).message(),
            "output \"y\": it needs 64 bytes, but its allocation ends after 8");
  EXPECT_EQ(session.ReadVariable("total").value(), Filled(type, 0));
}

TEST_F(CudaSession, RunsInTheCallersArena) {
  const TensorType type = {kF32, {100}};
  const Array blank = Filled({kU8, {4096}}, 0);
  const BufferView arena = ToDevice(blank);
  Session session = Create(PlusOne(type), {.arena = arena}).value();
  EXPECT_EQ(session.Run({{"x", Filled(type, 5)}}).value()[0], Filled(type, 6));
  EXPECT_NE(ToHost(arena), blank);
}

TEST_F(CudaSession, ForksRunSideBySideAndOutliveTheirParent) {
  const TensorType type = {kF32, {4, 4}};
  std::vector<Session> forks;
  {
    Session parent = Create(Accumulator()).value();
    SLUICE_ASSERT_OK(parent.Run({{"x", Filled(type, 1)}}).status());
    for (int i = 0; i < 3; ++i) forks.push_back(parent.Fork().value());
  }
  std::vector<std::jthread> threads(forks.size());
  for (int i = 0; i < forks.size(); ++i) {
    threads[i] = std::jthread([&, i] {
      for (int run = 1; run <= 10; ++run) {
        EXPECT_EQ(forks[i].Run({{"x", Filled(type, i)}}).value()[0],
                  Filled(type, 4 + 4 * i * run));
      }
    });
  }
}

// 1 + 2^-12 needs more bits than TF32 has, and the sums are exact in f32.
TEST_F(CudaSession, KeepsEveryBitOfF32UnlessTf32IsAllowed) {
  const double fine = 1 + 1.0 / 4096;
  const TensorType matrix = {kF32, {64, 64}};
  // A real GPU gets so many rows that cuBLASLt takes the exact product too.
  const TensorType rows = {kF32, {rig_.simulator ? 64 : 1 << 18, 64}};
  const TensorType image = {kF32, {1, 64, 8, 8}};
  Builder b;
  b.Output("product",
           MatMul(b.Input("a", rows), b.Constant(Filled(matrix, 1))));
  b.Output("convolution", Conv(b.Input("x", image),
                               b.Constant(Filled({kF32, {16, 64, 1, 1}}, 1))));
  for (const bool allow_tf32 : {false, true}) {
    Session session =
        Create(b.Build().value(), {.cuda = {.allow_tf32 = allow_tf32}}).value();
    const Outputs outputs =
        session.Run({{"a", Filled(rows, fine)}, {"x", Filled(image, fine)}})
            .value();
    for (const auto& [name, array] : outputs) {
      const float sum = array.values<float>()[0];
      // A real library may decline the permission.
      const bool may_be_exact = !allow_tf32 || rig_.simulator == nullptr;
      EXPECT_TRUE((may_be_exact && sum == 64 * fine) ||
                  (allow_tf32 && sum == 64))
          << name << " is " << sum << " with allow_tf32 = " << allow_tf32;
    }
  }
}

// In f16, a running sum of ones would stop at 2048.
TEST_F(CudaSession, SumsHalvesInF32) {
  const TensorType type = {kF16, {2, 8192}};
  Builder b;
  const Tensor x = b.Input("x", type);
  b.Output("y", MatMul(x, SwapAxes(x, 0, 1)));
  Session session = Create(b.Build().value()).value();
  EXPECT_EQ(session.Run({{"x", Filled(type, 1)}}).value()[0],
            Filled({kF16, {2, 2}}, 8192));
}

TEST_F(CudaSession, SaysHowMuchMemoryIsNeededAndFree) {
  Builder b;
  b.Output("y", b.Zeros({kU8, {int64_t{1} << 42}}));
  const absl::Status status = Create(b.Build().value()).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(
      std::string(status.message()),
      testing::MatchesRegex("out of memory on cuda:0: 4398046511104 bytes "
                            "are needed, but [0-9]+ of [0-9]+ are free"));
}

TEST_F(CudaSession, SessionsShareTheMemoryLimit) {
  const GpuInfo gpu = ListGpus(*rig_.toolkit.driver().value()).value()[0];
  LimitGpuMemory(0, 1e6 / static_cast<double>(gpu.memory_bytes));
  const absl::Cleanup lift = [] { LimitGpuMemory(0, 1); };
  Builder b;
  b.Output("y", b.Zeros({kU8, {600'000}}));
  const Program program = b.Build().value();
  {
    Session first = Create(program).value();
    EXPECT_EQ(first.memory().session_bytes(), 600'000);
    EXPECT_THAT(Create(program).status().message(),
                AllOf(HasSubstr("600000 bytes are needed"),
                      HasSubstr("free under the limit")));
    EXPECT_EQ(first.Fork().status().code(),
              absl::StatusCode::kResourceExhausted);
  }
  SLUICE_EXPECT_OK(Create(program).status());
}

TEST_F(CudaSession, TracesEachStepInsideItsLoop) {
  const TensorType type = {kF32, {100}};
  Session session = Create(PlusOne(type)).value();
  Trace trace;
  EXPECT_EQ(session.Run({{"x", Filled(type, 5)}}, {.trace = &trace}).value()[0],
            Filled(type, 6));
  int enclosed = 0;
  for (const Trace::Event& loop : trace.events) {
    for (const Trace::Event& step : trace.events) {
      if (loop.start_ns < step.start_ns && step.end_ns <= loop.end_ns)
        ++enclosed;
    }
  }
  EXPECT_EQ(enclosed, 2);
}

TEST_F(CudaSession, DumpsSourceAndGraphWithoutUsersNames) {
  Builder b;
  b.Output("*/ secret", Exp(b.Input("\"secret", {kF32, {100}})));
  const std::string folder = absl::StrCat(testing::TempDir(), "/cuda/dump");
  SLUICE_ASSERT_OK(
      Create(b.Build().value(), {.cuda = {.dump_directory = folder}}).status());
  const auto contents = [&](const char* file) {
    std::ostringstream text;
    text << std::ifstream(folder + file).rdbuf();
    return text.str();
  };
  EXPECT_THAT(contents("/kernels.cu"),
              AllOf(HasSubstr("__global__"), Not(HasSubstr("secret"))));
  EXPECT_THAT(contents("/run.dot"), HasSubstr("digraph"));
  EXPECT_THAT(Create(b.Build().value(),
                     {.cuda = {.dump_directory = folder + "/run.dot"}})
                  .status()
                  .message(),
              HasSubstr("cannot write"));
  std::filesystem::remove_all(folder);
}

TEST_F(CudaSession, NamesAKernelThatIsNotSupplied) {
  Builder b;
  const Tensor v = b.Variable("v", Array::Zeros({kF32, {4}}));
  b.Apply(prim::Launch{.kernel = "heat", .extents = {4}, .writes = {0}}, {v});
  b.Output("y", v);
  EXPECT_THAT(Create(b.Build().value()).status().message(),
              HasSubstr("\"heat\""));
}

}  // namespace
}  // namespace sluice::cuda
