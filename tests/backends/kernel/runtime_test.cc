#include "sluice/backends/runtime.h"

#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/backend.h"
#include "sluice/backends/cuda/driver/memory_limit.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/backends/kernel/code.h"
#include "sluice/backends/kernel/launch.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/runtime_state.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"
#include "sluice/tests/backends/kernel/places.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr char kVariable[] = "CUDA_VISIBLE_DEVICES";

std::optional<std::string> Variable() {
  const char* value = std::getenv(kVariable);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

// Starts with no record, no variable and four GPUs.
class RuntimeTest : public ::testing::Test {
 protected:
  RuntimeTest() { saved_state_ = Clear(); }

  ~RuntimeTest() override {
    Clear();
    internal::ExchangeRuntimeState(saved_state_);
    if (saved_variable_) setenv(kVariable, saved_variable_->c_str(), 1);
  }

  internal::RuntimeState Clear() {
    unsetenv(kVariable);
    for (int index = 0; index < 4; ++index) cuda::LimitGpuMemory(index, 1);
    return internal::ExchangeRuntimeState(
        {.probe = [this] { return Probe(); },
         .warn =
             [this](std::string_view text) { warnings_.emplace_back(text); }});
  }

  absl::StatusOr<std::vector<cuda::GpuInfo>> Probe() {
    ++probes_;
    if (gpu_count_ == 0) return absl::UnavailableError("no driver");
    std::vector<cuda::GpuInfo> gpus(gpu_count_, {.architecture = 90});
    for (int i = 0; i < gpu_count_; ++i) gpus[i].index = i;
    return gpus;
  }

  static bool IsRuledOut(Device device) {
    return ::testing::Value(
        Session::Create({}, {.device = device}),
        FailsWith(absl::StatusCode::kFailedPrecondition, "is ruled out"));
  }

  int gpu_count_ = 4;
  int probes_ = 0;
  std::vector<std::string> warnings_;

 private:
  std::optional<std::string> saved_variable_ = Variable();
  internal::RuntimeState saved_state_;
};

TEST_F(RuntimeTest, Rt3_OnlyALaterCallWithOtherOptionsWarns) {
  for (bool parallel : {true, true, false}) {
    EXPECT_THAT(warnings_, IsEmpty());
    EXPECT_THAT(InitializeRuntime({.allow_parallel_threads = parallel}),
                Succeeds());
    EXPECT_EQ(InitializedRuntime(), (RuntimeOptions{{}, std::nullopt, true}));
  }
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("already been initialized")));
  EXPECT_EQ(Variable(), std::nullopt);
  EXPECT_EQ(probes_, 0);
}

TEST_F(RuntimeTest, Rt4_AListOfGpusLeavesOnlyThoseUsable) {
  // [initialize]
  const absl::Status status =
      InitializeRuntime({.gpus = {1, 2}, .gpu_memory_limit = 0.5});
  const Device device = Device::Default();  // cuda:1
  // [/initialize]
  EXPECT_THAT(status, Succeeds());
  EXPECT_EQ(device, Device::Cuda(1));
  EXPECT_EQ(Variable(), "1,2");
  EXPECT_TRUE(IsRuledOut(Device::Cuda(0)));
  EXPECT_FALSE(IsRuledOut(Device::Cuda(2)));
  EXPECT_FALSE(IsRuledOut(Device::Cpu()));
}

TEST_F(RuntimeTest, Rt5_TextMeansTheSameAsAList) {
  EXPECT_THAT(InitializeRuntime({.gpus = "1,2"}), Succeeds());
  EXPECT_EQ(Variable(), "1,2");
  EXPECT_THAT(InitializeRuntime({.gpus = {1, 2}}), Succeeds());
  EXPECT_THAT(InitializeRuntime({.gpus = std::string(" 1 , 2")}), Succeeds());
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(RuntimeTest, Rt6_OneGpuBecomesTheDefault) {
  EXPECT_EQ(Device::Default(), Device::Cuda(0));
  EXPECT_THAT(InitializeRuntime({.gpus = 1}), Succeeds());
  EXPECT_EQ(Device::Default(), Device::Cuda(1));
  EXPECT_EQ(Variable(), std::nullopt);
  EXPECT_FALSE(IsRuledOut(Device::Cuda(0)));
}

TEST_F(RuntimeTest, Rt7_MinusOneLeavesOnlyTheCpu) {
  for (const GpuIds& gpus : {GpuIds(-1), GpuIds({-1}), GpuIds(" -1")}) {
    Clear();
    EXPECT_THAT(InitializeRuntime({.gpus = gpus}), Succeeds());
    EXPECT_EQ(Variable(), "");
    EXPECT_EQ(Device::Default(), Device::Cpu());
    EXPECT_TRUE(IsRuledOut(Device::Cuda(0)));
  }
  EXPECT_EQ(probes_, 0);
}

TEST_F(RuntimeTest, Rt8_AFailedCallRecordsNothing) {
  EXPECT_THAT(InitializeRuntime({.gpus = "1,x"}),
              IsRefused("\"1,x\" is not a list"));
  EXPECT_THAT(InitializeRuntime({.gpus = 7}), IsRefused("no GPU 7"));
  EXPECT_THAT(InitializeRuntime({.gpus = {0, 4}}), IsRefused("no GPU 4"));
  EXPECT_THAT(InitializeRuntime({.gpus = {0, -1}}), IsRefused("negative"));
  EXPECT_THAT(InitializeRuntime({.gpus = {2, 1, 2}}), IsRefused("twice"));
  for (const char* text : {"", "1,", "1 2", "99999999999"}) {
    EXPECT_THAT(InitializeRuntime({.gpus = text}), IsRefused("not a list"));
  }
  for (double limit : {0.0, -1.0, 1.01, std::nan("")}) {
    EXPECT_THAT(InitializeRuntime({.gpu_memory_limit = limit}),
                IsRefused("fraction"));
  }
  EXPECT_EQ(InitializedRuntime(), std::nullopt);
  EXPECT_EQ(Variable(), std::nullopt);
}

TEST_F(RuntimeTest, IdsIndexTheEntriesOfAVariableThatIsSet) {
  setenv(kVariable, "7,GPU-ab12,5,4", 1);
  EXPECT_THAT(InitializeRuntime({.gpus = {3, 1}}), Succeeds());
  EXPECT_EQ(Variable(), "4,GPU-ab12");
  EXPECT_EQ(Device::Default(), Device::Cuda(3));
}

TEST_F(RuntimeTest, IdsAreIgnoredWithoutAGpu) {
  gpu_count_ = 0;
  EXPECT_THAT(InitializeRuntime({.gpus = {5, 6}}), Succeeds());
  EXPECT_EQ(Variable(), std::nullopt);
  EXPECT_EQ(Device::Default(), Device::Cpu());
}

TEST_F(RuntimeTest, OfManyThreadsOneTakesEffect) {
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back(
        [] { EXPECT_THAT(InitializeRuntime({.gpus = 2}), Succeeds()); });
  }
  threads.clear();
  EXPECT_EQ(probes_, 1);
}

TEST_F(RuntimeTest, SessionsStayUnderTheMemoryLimitOfASelectedGpu) {
  cuda::Simulator simulator;
  simulator.machine().gpu_count = gpu_count_;
  simulator.machine().memory_bytes = 10 << 20;
  ASSERT_THAT(InitializeRuntime({.gpus = 1, .gpu_memory_limit = 0.5}),
              Succeeds());
  Builder b;
  b.Variable("v", Array::Zeros({kU8, {3 << 20}}));
  const auto create = [&](int index) {
    return SessionFactory::Create(
        b.Build().value(), {.device = Device::Cuda(index)},
        cuda::OpenCudaBackend(index, {}, simulator.toolkit()).value());
  };
  {
    const absl::StatusOr<Session> held[] = {create(0), create(1)};
    EXPECT_THAT(held, ::testing::Each(Succeeds()));
    EXPECT_THAT(create(0), Succeeds());
    EXPECT_THAT(create(1),
                FailsWith(absl::StatusCode::kResourceExhausted, "limit"));
  }
  EXPECT_THAT(create(1), Succeeds());
}

// Notes which thread ran each item.
void NoteThread(Coordinates<1> at, ArrayView<uint64_t, 1> threads) {
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  threads[at] = std::hash<std::thread::id>()(std::this_thread::get_id());
}

TEST_F(RuntimeTest, WithoutParallelThreadsOnlyTheCallerComputes) {
  static constexpr auto kCode =
      internal::DescribeKernel<NoteThread>("NoteThread", nullptr, "");
  ASSERT_THAT(InitializeRuntime({.allow_parallel_threads = false}), Succeeds());
  Builder b;
  for (const char* name : {"a", "b"}) {
    const Tensor threads = b.Zeros({kU64, {32}});
    Launch(Kernel(kCode), {32}, threads);
    b.Output(name, threads);
  }
  const Outputs outputs =
      Session::Create(b.Build().value(),
                      {.threads = 4, .kernels = {Kernel(kCode)}})
          .value()
          .Run({})
          .value();
  for (const NamedArray& output : outputs) {
    EXPECT_THAT(output.array.values<uint64_t>(),
                ::testing::Each(
                    std::hash<std::thread::id>()(std::this_thread::get_id())));
  }
}

}  // namespace
}  // namespace sluice
