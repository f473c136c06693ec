// The shim catches what it claims to; and the kernels that no small step can
// check: those for control flow and those with 64-bit indices.

#include "sluice/tests/backends/cuda/shim/shim.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/kernels/generate.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/shapes/control.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/tests/backends/cuda/kernels/trial.h"

namespace sluice::cuda {
namespace {

using lowering::Instruction;
using testing::ElementsAre;
using testing::HasSubstr;

const HostKernel& OnHost(const Kernel& kernel) {
  return CompileForHost(ModuleSource({kernel})).value()->front();
}

// Runs a block of 64 threads over 64 numbers, and returns the first.
absl::StatusOr<int> RunBody(const char* body, bool reverse = false) {
  alignas(16) std::array<int, 64> numbers = {};
  std::iota(numbers.begin(), numbers.end(), 1);
  int* pointer = numbers.data();
  void* parameter = static_cast<void*>(&pointer);
  absl::Status status =
      OnHost(DefineKernel("test", 64, {"i32* x"}, std::string(body)))
          .Run({.threads = 64,
                .parameters = &parameter,
                .reverse = reverse,
                .may_access = [&](const void* address, size_t, bool) {
                  return address < numbers.data() + numbers.size();
                }});
  if (!status.ok()) return status;
  return numbers[0];
}

TEST(Shim, ShowsAMissingBarrierInOneOrder) {
  constexpr char kRacy[] = R"(
      __shared__ i32 seen[64];
      seen[threadIdx.x] = x[threadIdx.x];
      if (threadIdx.x == 0) x[0] = seen[63];)";
  EXPECT_NE(RunBody(kRacy).value(), 64);
  EXPECT_EQ(RunBody(kRacy, /*reverse=*/true).value(), 64);
}

TEST(Shim, ReportsFaults) {
  const std::pair<const char*, const char*> faults[] = {
      {"if (threadIdx.x < 40) __syncthreads();",
       "deadlock: thread 0 waits at the barrier"},
      {"if (threadIdx.x < 32) __syncthreads();\nelse __syncthreads();",
       "deadlock"},
      {"if (threadIdx.x != 33) __shfl_xor_sync(~0u, 1, 1);",
       "deadlock: thread 32 waits at the shuffle"},
      {"i32 v[4]; LoadPack(v, x + 2);", "a misaligned read of 16 bytes"},
      {"Store(x + threadIdx.x + 1, 0);",
       "thread 63 makes an out-of-bounds write"},
      {"cudaGraphSetConditional(1, 1);", "outside a graph"},
  };
  for (const auto& [body, message] : faults) {
    EXPECT_THAT(RunBody(body).status().message(), HasSubstr(message));
  }
  EXPECT_THAT(OnHost(NoOpKernel()).Run({.threads = 2}).message(),
              HasSubstr("cannot be launched"));
  EXPECT_THAT(CompileForHost("no_such_name;").status().message(),
              HasSubstr("no_such_name"));
}

TEST(ControlKernels, SetTheirHandle) {
  uint64_t handle = 0x123456789;
  uint8_t flag = 0;
  int64_t counter = 77;
  uint8_t* condition = &flag;
  int64_t* trips = &counter;
  int64_t max_trips = 3;
  uint32_t words[mail::kWordCount] = {};
  uint32_t* mailbox = words;
  uint32_t is_watched = 1;
  uint32_t* watched = &is_watched;
  uint64_t level = 1;
  uint64_t request = 0;
  void* parameters[] = {&handle,
                        static_cast<void*>(&condition),
                        static_cast<void*>(&trips),
                        &max_trips,
                        static_cast<void*>(&watched),
                        static_cast<void*>(&mailbox),
                        &level,
                        &request};
  const auto run = [&](const Kernel& kernel) {
    uint32_t value = 2;
    CHECK_OK(
        OnHost(kernel).Run({.parameters = parameters,
                            .set_conditional = [&](uint64_t to, uint32_t set) {
                              if (to == handle) value = set;
                            }}));
    return value;
  };
  // The body clears the condition in its pass number `last`.
  const auto count_passes = [&](int last) {
    int passes = 0;
    flag = last > 0;
    const auto test = [&](bool is_first) {
      return run(LoopTestKernel(
                 {is_first, condition != nullptr, trips != nullptr})) == 1;
    };
    for (bool again = test(true); again && passes < 9; again = test(false)) {
      flag = ++passes < last;
    }
    return passes;
  };
  EXPECT_EQ(run(BranchKernel()), 0);
  flag = 1;
  EXPECT_EQ(run(BranchKernel()), 1);
  EXPECT_EQ(count_passes(0), 0);
  EXPECT_EQ(count_passes(2), 2);
  EXPECT_EQ(count_passes(5), 3);
  condition = nullptr;
  EXPECT_EQ(count_passes(0), 3);
  condition = &flag;
  trips = nullptr;
  words[mail::kStop] = 1;
  EXPECT_EQ(count_passes(5), 5);
  words[mail::kStop] = 2;
  EXPECT_EQ(count_passes(5), 0);
  EXPECT_THAT(words, ElementsAre(0, 2, 0, 1));
  is_watched = 0;
  EXPECT_EQ(count_passes(5), 5);
  EXPECT_THAT(OnHost(LoopTestKernel({})).parameter_sizes, testing::Each(8));
  CheckCompiles({BranchKernel(), LoopTestKernel({true, true, true, true}),
                 AskKernel(), CopyKernel(), NoOpKernel()});
}

// Buffers of 32 GiB, of which only the pages that are touched exist.
class WideIndices : public testing::Test {
 protected:
  static constexpr int64_t kBytes = int64_t{1} << 35;
  static constexpr int64_t kRows = (int64_t{1} << 27) + 1;
  static constexpr int64_t kCount = kRows * 64;  // Beyond 2^33.

  WideIndices() {
    for (uint8_t*& buffer : buffers_) {
      void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      PCHECK(memory != MAP_FAILED);
      buffer = static_cast<uint8_t*>(memory);
    }
    for (int i = 0; i < 64; ++i) buffers_[0][kCount - 64 + i] = i + 1;
  }
  ~WideIndices() override {
    for (uint8_t* buffer : buffers_) munmap(buffer, kBytes);
  }

  static lowering::Address In(int buffer) {
    return {lowering::BufferId(buffer)};
  }

  static lowering::FusedStep Copy(Shape extents, lowering::Strides from,
                                  lowering::Strides to) {
    return {.extents = std::move(extents),
            .loads = {{In(0), kU8, std::move(from)}},
            .code = {{.kind = Instruction::Kind::kLoad, .dtype = kU8}},
            .stores = {{{In(1), kU8, std::move(to)}}}};
  }

  static lowering::FusedStep Reduced(lowering::FusedStep step) {
    step.reduced_rank = step.stores[0].value = 1;
    step.code.push_back({.kind = Instruction::Kind::kReduce,
                         .dtype = kU32,
                         .arguments = {0, -1, -1},
                         .combiner = Combiner::kMax});
    return step;
  }

  // Returns the output's buffer.
  const uint8_t* RunLastBlocks(const lowering::Work& work, const char* shape,
                               uint32_t count = 1) {
    KernelLaunch launch = GenerateLaunches(work, {}, chip_).value().back();
    EXPECT_TRUE(launch.kernel.name.starts_with(shape)) << launch.kernel.name;
    std::vector<void*> parameters;
    parameters.reserve(launch.arguments.size());
    for (const lowering::Address& address : launch.arguments) {
      parameters.push_back(
          static_cast<void*>(&buffers_[address.buffer.index()]));
    }
    for (uint64_t& number : launch.numbers) parameters.push_back(&number);
    EXPECT_EQ(OnHost(launch.kernel)
                  .Run({.blocks = launch.blocks,
                        .threads = launch.threads,
                        .parameters = parameters.data(),
                        .first_block = launch.blocks - count}),
              absl::OkStatus());
    CheckCompiles({launch.kernel});
    return buffers_[1];
  }

  Chip chip_;
  std::array<uint8_t*, 3> buffers_ = {};
};

TEST_F(WideIndices, Map) {
  const uint8_t* out = RunLastBlocks(Copy({kCount}, {1}, {1}), "map");
  for (int i = 0; i < 64; ++i) EXPECT_EQ(out[kCount - 64 + i], i + 1);
}

TEST_F(WideIndices, MapOfSingleElements) {
  const uint8_t* out = RunLastBlocks(Copy({kCount}, {1}, {2}), "map");
  for (int i = 0; i < 64; ++i) EXPECT_EQ(out[2 * (kCount - 64 + i)], i + 1);
}

TEST_F(WideIndices, Transpose) {
  const uint8_t* out =
      RunLastBlocks(Copy({64, kRows}, {1, 64}, {kRows, 1}), "transpose");
  for (int i = 0; i < 64; ++i) EXPECT_EQ(out[i * kRows + kRows - 1], i + 1);
}

TEST_F(WideIndices, WhereSizesVary) {
  chip_.sizes_vary = true;
  const uint8_t* out =
      RunLastBlocks(Copy({kCount / 2, 2}, {2, 1}, {4, 2}), "map");
  for (int i = 0; i < 64; ++i) EXPECT_EQ(out[2 * (kCount - 64 + i)], i + 1);
}

TEST_F(WideIndices, Rows) {
  const uint8_t* out =
      RunLastBlocks(Reduced(Copy({kCount / 2, 2}, {2, 1}, {1, 0})), "rows");
  EXPECT_EQ(out[kCount / 2 - 1], 64);
}

TEST_F(WideIndices, Columns) {
  const uint8_t* out = RunLastBlocks(
      Reduced(Copy({kCount / 2, 2}, {1, kCount / 2}, {1, 0})), "columns");
  EXPECT_EQ(out[kCount / 2 - 1], 64);
}

TEST_F(WideIndices, Scan) {
  const uint8_t* out = RunLastBlocks(lowering::ScanStep{.input = In(0),
                                                        .output = In(1),
                                                        .dtype = kU8,
                                                        .outer = kRows,
                                                        .length = 64},
                                     "scan");
  EXPECT_EQ(out[kCount - 1], 64 * 65 / 2 % 256);
}

TEST_F(WideIndices, Scatter) {
  // Every index is 0, so the updates' second row wins.
  const Shape shape = {2, kCount / 2};
  const uint8_t* out = RunLastBlocks(
      lowering::ScatterStep{.target = {In(1), kU8, {1, kCount / 2}, {0, 1}},
                            .indices = {In(2), kI64, shape, {0, 0}},
                            .updates = {In(0), kU8, shape, {kCount / 2, 1}}},
      "scatter");
  EXPECT_EQ(out[kCount / 2 - 1], 64);
}

TEST(Generator, ADivisorIsExact) {
  const std::string body = "*out = u64(x / by) * 3 + x % by;";
  const Kernel narrow =
      DefineKernel("divide", 1, {"u64* out", "u32 x", "Divisor by"}, body);
  const Kernel wide =
      DefineKernel("divide", 1, {"u64* out", "u64 x", "Divisor by"}, body);
  for (const uint64_t by :
       {1, 2, 3, 7, 641, 1 << 30, (1 << 30) + 1, INT32_MAX}) {
    Sizes sizes(/*vary=*/true);
    std::vector<std::string> declarations;
    std::vector<uint64_t> bits;
    sizes.Bind(sizes.Divisor(by), declarations, bits);
    const uint64_t most = UINT32_MAX;
    for (uint64_t x : {by - 1, by, most / by * by - 1, most, most + by}) {
      uint64_t result = 0;
      uint64_t* out = &result;
      const std::array<void*, 3> parameters = {static_cast<void*>(&out), &x,
                                               bits.data()};
      ASSERT_EQ(OnHost(x <= most ? narrow : wide)
                    .Run({.parameters = parameters.data()}),
                absl::OkStatus());
      EXPECT_EQ(result, x / by * 3 + x % by) << x << " by " << by;
    }
  }
}

TEST(Generator, SizesThatFindNoParameterStayLiterals) {
  FusedTrial t("many", {3, 2});
  int32_t sum = t.Load(kF32);
  for (int i = 1; i < 300; ++i)
    sum = t.Apply(ScalarFunction::kAdd, sum, t.Load(kF32, {2 + i, 1}));
  const Trial trial = t.Store(sum, kF32);
  const auto launches = GenerateLaunches(trial.work, {}, {.sizes_vary = true});
  EXPECT_EQ(launches.value()[0].kernel.parameters.size(), kMaxParameters);
  CheckTrials({trial});
}

TEST(Generator, RefusesParametersOf4KB) {
  FusedTrial t("many", {2});
  int32_t sum = t.Load(kF32);
  for (int i = 1; i < 511; ++i)
    sum = t.Apply(ScalarFunction::kAdd, sum, t.Load(kF32));
  EXPECT_THAT(
      GenerateLaunches(t.Store(sum, kF32).work, {}, {}).status().message(),
      HasSubstr("512 operands"));
}

}  // namespace
}  // namespace sluice::cuda
