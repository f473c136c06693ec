// Launches and arrays past 32 bits.
//
// The cases that take minutes or many gigabytes run only with SLUICE_LARGE=1.

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/kernel/binding.h"
#include "sluice/backends/kernel/code.h"
#include "sluice/backends/kernel/launch.h"
#include "sluice/backends/kernel/loops.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/kernel/places.h"
#include "tests/backends/kernel/bodies.h"
#include "tests/backends/kernel/sample_kernels.h"

namespace sluice {
namespace {

using namespace samples;  // NOLINT(google-build-using-namespace)
using internal::BlockCount;
using internal::BodyLoops;
using ::testing::ElementsAre;

constexpr int64_t kPast31Bits = (int64_t{1} << 31) + 8;
constexpr int64_t kBeyondAGrid = int64_t{INT32_MAX} * 256 + 1;

int64_t Word(const void* pointer) { return reinterpret_cast<int64_t>(pointer); }

// Runs one block of the grid that a launch would have on a GPU.
template <auto kBody>
void RunBlock(const prim::Launch& launch, std::vector<int64_t> operands,
              uint32_t block) {
  operands.insert(operands.begin(), launch.extents.begin(),
                  launch.extents.end());
  const auto threads = static_cast<uint32_t>(launch.block_size);
  for (uint32_t thread = 0; thread < threads; ++thread) {
    BodyLoops<kBody>::RunThread(operands.data(),
                                {block, BlockCount(launch), thread, threads});
  }
}

TEST(GridTest, Big7_TheGridIsCappedAndCoordinatesHave64Bits) {
  EXPECT_EQ(BlockCount({.extents = {kBeyondAGrid}}), INT32_MAX);
  const int64_t extents[] = {2, 65536, 65536};
  EXPECT_THAT(internal::Unravel<3>((uint64_t{1} << 33) - 1, extents).along,
              ElementsAre(1, 65535, 65535));

  EXPECT_EQ(BlockCount({.extents = {256}}), 1);
  EXPECT_EQ(BlockCount({.extents = {257}}), 2);
  EXPECT_EQ(BlockCount({.extents = {1000}, .max_blocks = 3}), 3);
  EXPECT_EQ(BlockCount({.extents = {INT64_MAX}, .max_blocks = INT64_MAX}),
            INT32_MAX);
}

TEST(GridTest, OnlyTheFirstBlockOfAFullGridComesRoundAgain) {
  const prim::Launch launch = {.extents = {kBeyondAGrid}};
  for (uint32_t block : {0, 1, INT32_MAX - 1}) {
    uint64_t count = 0;
    RunBlock<Count>(launch, {Word(&count)}, block);
    EXPECT_EQ(count, block == 0 ? 257 : 256);
  }
}

TEST(GridTest, TheLastBlockAndTheLastRangeReachTheLastItem) {
  const int64_t row = 0;
  for (const Shape& extents :
       {Shape{2, 65536, 65536}, {1, 65536, 65536}, {1, 1, int64_t{1} << 38}}) {
    const prim::Launch launch = {.extents = extents};
    const auto last =
        ElementsAre(extents[0] - 1, extents[1] - 1, extents[2] - 1, 256);
    int64_t found[4] = {};
    RunBlock<Furthest>(launch, {Word(&row), Word(found), 4},
                       BlockCount(launch) - 1);
    EXPECT_THAT(found, last);

    std::ranges::fill(found, 0);
    std::vector<int64_t> words = extents;
    words.insert(words.end(), {Word(&row), Word(found), 4});
    const int64_t items = ElementCount(extents);
    FurthestKernel().code().run_range(words.data(), items - 256, items);
    EXPECT_THAT(found, last);
  }
}

TEST(RangeTest, EveryRangeRunsItsOwnItemsAndNoOthers) {
  constexpr int kItems = 2 * 2 * 3 * 4;
  for (int begin = 0; begin < kItems; ++begin) {
    for (int end = begin + 1; end <= kItems; ++end) {
      std::vector<int32_t> x(kItems);
      std::vector<int32_t> stamps(kItems);
      for (int i = begin; i < end; ++i) {
        stamps[i] = i / 24 * 1000 + i / 12 % 2 * 100 + i / 4 % 3 * 10 + i % 4;
      }
      const int64_t words[] = {2, 2, 3, 4, Word(x.data()), 2, 2, 3, 4};
      StampKernel().code().run_range(words, begin, end);
      ASSERT_EQ(x, stamps) << begin << " to " << end;
    }
  }
}

TEST(GridTest, TheLastBlockWritesPast32Bits) {
  constexpr int64_t kSize = (int64_t{1} << 32) + 8;
  // Only the last page is ever touched.
  auto* x = static_cast<int8_t*>(
      mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  ASSERT_NE(x, MAP_FAILED);
  const prim::Launch launch = {.extents = {kSize}};
  RunBlock<Residues>(launch, {Word(x), kSize}, BlockCount(launch) - 1);
  EXPECT_EQ(x[kSize - 9], 0);
  for (int64_t i = kSize - 8; i < kSize; ++i) EXPECT_EQ(x[i], i % 127);
  munmap(x, kSize);
}

int64_t AvailableBytes() {
  std::ifstream file("/proc/meminfo");
  std::string word;
  while (file >> word && word != "MemAvailable:") {
  }
  int64_t kibibytes = 0;
  file >> kibibytes;
  return kibibytes * 1024;
}

// Why a case that needs this much host memory cannot run, or nothing.
std::string Obstacle(int64_t bytes, bool opt_in) {
  if (opt_in && std::getenv("SLUICE_LARGE") == nullptr) {
    return "set SLUICE_LARGE=1 to run this";
  }
  if (bytes + (int64_t{1} << 29) > AvailableBytes()) {
    return absl::StrCat("it needs ", bytes, " bytes of memory");
  }
  return "";
}

#define SLUICE_SKIP_WITHOUT(...)                                   \
  if (const std::string why = Obstacle(__VA_ARGS__); !why.empty()) \
  GTEST_SKIP() << why

bool AllAre(const Array& array, int value) {
  Array chunk = Array::Zeros({array.dtype(), {1 << 15}}).value();
  chunk.Fill(value);
  for (auto rest = array.bytes(); !rest.empty();) {
    const size_t size = std::min(rest.size(), chunk.bytes().size());
    if (std::memcmp(rest.data(), chunk.bytes().data(), size) != 0) return false;
    rest.remove_prefix(size);
  }
  return true;
}

class LargeTest : public PlaceTest {
 protected:
  void ExpectZerosFillAndZero(const TensorType& type) {
    Builder b;
    b.Output("x", b.Full(type, Cast(b.Input("value", {kI32, {}}), type.dtype)));
    absl::StatusOr<Session> session = Create(b.Build().value());
    if (absl::IsResourceExhausted(session.status()))
      GTEST_SKIP() << session.status();
    Array x = Array::Zeros(type).value();
    // With small pages, faults would take most of the time.
    std::byte* start = x.mutable_bytes().data();
    madvise(start - Word(start) % 4096, type.byte_size(), MADV_HUGEPAGE);
    EXPECT_TRUE(AllAre(x, 0));
    for (int value : {127, 0}) {
      const Array input = Array::Scalar(value);
      ASSERT_THAT(session->RunInto({BufferView::Reading(input)},
                                   {BufferView::Writing(x)}),
                  Succeeds());
      EXPECT_TRUE(AllAre(x, value)) << value;
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, LargeTest, ::testing::Values("Cpu", "Gpu"),
                         PlaceName);

TEST_P(LargeTest, Big1_CountsHalfOf2To33Items) {
  SLUICE_SKIP_WITHOUT(0, /*opt_in=*/GetParam() == "Cpu");
  Builder b;
  const Tensor counter = b.Zeros({kU64, {}});
  Launch(CountFirstKernel(), {2, 65536, 65536}, counter);
  b.Output("count", counter);
  EXPECT_EQ(SessionOf(b).Run({}).value()[0], Array::Scalar(uint64_t{1} << 32));
}

TEST_P(LargeTest, Big3_CountsOneBlockMoreThanAGridHolds) {
  // The CPU has no grid, and would take hours for as many.
  const int64_t items = GetParam() == "Cpu" ? 2'500'000 : kBeyondAGrid;
  constexpr int64_t kCounters = kResidueCount;
  Builder b;
  const Tensor counters = b.Zeros({kI32, {kCounters}});
  Launch(CountResiduesKernel(), {items}, counters);
  b.Output("counters", counters);
  const Outputs outputs = SessionOf(b).Run({}).value();
  const auto counts = outputs[0].values<int32_t>();
  for (int64_t i = 0; i < kCounters; ++i) {
    ASSERT_EQ(counts[i], items / kCounters + (i < items % kCounters)) << i;
  }
}

TEST_P(LargeTest, Big5_FillReachesEveryByteOf2GiB) {
  SLUICE_SKIP_WITHOUT(kPast31Bits, /*opt_in=*/false);
  ExpectZerosFillAndZero({kI8, {kPast31Bits}});
}

// Zeros, which take no memory, and then 1 to 8.
Array SparseBytes() {
  Array x = Array::Zeros({kI8, {kPast31Bits}}).value();
  for (int8_t i = 1; i <= 8; ++i)
    x.mutable_values<int8_t>()[kPast31Bits - 9 + i] = i;
  return x;
}

TEST_P(LargeTest, SlicesAndGathersReachPast31Bits) {
  SLUICE_SKIP_WITHOUT(0, /*opt_in=*/false);
  Builder b;
  const Tensor x = b.Input("x", {kI8, {kPast31Bits}});
  const Tensor at = b.Input("at", {kI64, {}});
  b.Output("slice", Slice(x, 0, {kPast31Bits - 2, kPast31Bits}));
  b.Output("strided", Slice(x, 0, {3, kPast31Bits, 1 << 30}));
  b.Output("dynamic", DynamicSlice(x, 0, at, {2}));
  b.Output("gathered", Take(x, Stack({at, at * 0 - 1, at * 4})));
  const Outputs outputs =
      SessionOf(b)
          .Run({{"x", SparseBytes()}, {"at", Array::Scalar(kPast31Bits - 4)}})
          .value();
  EXPECT_THAT(outputs[0].values<int8_t>(), ElementsAre(7, 8));
  EXPECT_THAT(outputs[1].values<int8_t>(), ElementsAre(0, 0, 4));
  EXPECT_THAT(outputs[2].values<int8_t>(), ElementsAre(5, 6));
  EXPECT_THAT(outputs[3].values<int8_t>(), ElementsAre(5, 8, 8));
}

TEST_P(LargeTest, ElementwiseOpsAndReductionsCoverEveryElement) {
  SLUICE_SKIP_WITHOUT(kPast31Bits, /*opt_in=*/GetParam() == "Cpu");
  Builder b;
  const Tensor x = b.Input("x", {kI8, {kPast31Bits}});
  b.Output("next", x + 1);
  b.Output("sum", Sum(Cast(x, kI64) + 1));
  b.Output("columns", Max(Reshape(x, {kPast31Bits / 8, 8}), 0));
  b.Output("largest", ArgMax(x, 0));
  const Outputs outputs = SessionOf(b).Run({{"x", SparseBytes()}}).value();
  const auto next = outputs[0].values<int8_t>();
  EXPECT_EQ(std::memchr(next.data(), 0, next.size()), nullptr);
  EXPECT_THAT(next.last(9), ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9));
  EXPECT_EQ(outputs[1], Array::Scalar(kPast31Bits + 36));
  EXPECT_THAT(outputs[2].values<int8_t>(), ElementsAre(1, 2, 3, 4, 5, 6, 7, 8));
  EXPECT_EQ(outputs[3], Array::Scalar(kPast31Bits - 1));
}

TEST_P(LargeTest, AKernelWritesEveryElement) {
  SLUICE_SKIP_WITHOUT(kPast31Bits, /*opt_in=*/GetParam() == "Cpu");
  Builder b;
  const Tensor x = b.Full({kI8, {kPast31Bits}}, -1);
  Launch(ResiduesKernel(), {kPast31Bits}, x);
  b.Output("x", x);
  const Outputs outputs = SessionOf(b).Run({}).value();
  const int8_t* residues = outputs[0].values<int8_t>().data();
  for (int i = 0; i < 127; ++i) EXPECT_EQ(residues[i], i);
  EXPECT_EQ(std::memcmp(residues, residues + 127, kPast31Bits - 127), 0);
}

// One test for each array, named "Cpu_f32_2" after its dtype and rank.
std::vector<std::string> LargeArrays() {
  std::vector<std::string> names;
  for (const char* place : {"Cpu", "Gpu"}) {
    for (DType dtype : kAllDTypes) {
      for (int rank = 1; rank <= 4; ++rank) {
        names.push_back(absl::StrCat(place, "_", dtype, "_", rank));
      }
    }
  }
  return names;
}

using LargeArrayTest = LargeTest;
INSTANTIATE_TEST_SUITE_P(, LargeArrayTest, ::testing::ValuesIn(LargeArrays()),
                         PlaceName);

TEST_P(LargeArrayTest, Big4_FillReachesEveryElement) {
  const std::vector<std::string> parts = absl::StrSplit(GetParam(), '_');
  const int rank = std::stoi(parts[2]);
  constexpr int64_t kExtents[] = {kPast31Bits, 46341, 1291, 216};
  const TensorType type = {*ParseDType(parts[1]),
                           Shape(rank, kExtents[rank - 1])};
  SLUICE_SKIP_WITHOUT(type.byte_size(), /*opt_in=*/true);
  ExpectZerosFillAndZero(type);
}

}  // namespace
}  // namespace sluice
