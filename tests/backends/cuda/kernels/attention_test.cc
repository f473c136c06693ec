// The kernels of attention and its gradient, on hand-made steps.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/kernels/compiler/compiler.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/backends/cuda/kernels/generate.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/tests/backends/cuda/kernels/trial.h"
#include "sluice/tests/reference/number.h"

namespace sluice::cuda {
namespace {

using Guard = lowering::ScoreRule::Guard;

constexpr double kLowest = std::numeric_limits<float>::lowest();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Heads {
  std::string name;
  DType dtype = kF32;
  Shape query;  // [batch..., Q, D].
  Shape value;  // [batch..., K, E].
  lowering::ScoreRule rule = {.scale = 0.125};
  // Loaded, and the same in every batch.
  std::function<double(int64_t row, int64_t key)> bias;
  // If set, the bias is computed instead: the last row sees this many keys, as
  // read at run time, and each row before it one fewer. Keys and values are NaN
  // from there on, and end with that tile, so that reading on is an error.
  int64_t length = 0;
  int64_t nan_query = -1;
  int64_t nan_key = -1;      // Its value is NaN too.
  bool interleaves = false;  // The last batch axis lies inside the rows.
  int64_t skip = 0;          // Elements before the keys.
  Chip chip = kTinyChip;
  std::string shapes = "attention";
  std::vector<std::string> mentions;
};

class HeadsTrial {
 public:
  explicit HeadsTrial(const Heads& heads)
      : heads_(heads),
        axis_(static_cast<int>(heads.query.size()) - 2),
        trial_{.name = heads.name, .chip = heads.chip} {
    operands_ = {.query = Add(heads.query, heads.query.back()),
                 .key = AddCache(heads.query.back(), heads.skip),
                 .value = AddCache(heads.value.back(), 0),
                 .rule = heads.rule};
    Spoil(operands_.query, heads.nan_query);
    Spoil(operands_.key, heads.nan_key);
    Spoil(operands_.value, heads.nan_key);
    Shape pairs = heads.query;
    pairs.back() = heads.value[axis_];
    if (heads.bias) operands_.bias = LoadedBias(pairs);
    if (heads.length > 0) operands_.bias = ComputedBias(pairs);
  }

  Trial Forward() && {
    trial_.work = lowering::AttentionStep{
        operands_, Add(heads_.query, heads_.value.back())};
    trial_.shapes = heads_.shapes;
    trial_.mentions = heads_.mentions;
    return Finish(4);
  }

  Trial Gradient() && {
    trial_.work = lowering::AttentionGradientStep{
        operands_, Add(heads_.query, heads_.value.back()),
        Add(heads_.query, heads_.query.back()),
        Add(heads_.value, heads_.query.back()),
        Add(heads_.value, heads_.value.back())};
    trial_.shapes = "query_gradient key_gradient";
    return Finish(32);
  }

 private:
  // `terms` is about the size of what is summed. A score's rounding moves its
  // weight by several ulps, and 16-bit floats are rounded once.
  Trial Finish(double terms) {
    const bool is_narrow = ByteSize(heads_.dtype) == 2;
    trial_.tolerance = {.ulps = is_narrow ? 1.0 : 16.0,
                        .scale = is_narrow ? terms / 32 : terms,
                        .either_zero = true};
    return std::move(trial_);
  }

  lowering::View Add(Shape shape, int64_t width, int64_t skip = 0) {
    shape.back() = width;
    std::vector<int64_t> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (heads_.interleaves) std::swap(order[axis_ - 1], order[axis_]);
    return trial_.AddView(heads_.dtype, shape,
                          lowering::DenseStrides(shape, order), skip);
  }

  lowering::View AddCache(int64_t width, int64_t skip) {
    if (heads_.length == 0) return Add(heads_.value, width, skip);
    Shape held = heads_.value;
    held[axis_] = std::min(held[axis_], AlignedUp(heads_.length, 64));
    lowering::View view = Add(held, width, skip);
    for (int64_t key = heads_.length; key < held[axis_]; ++key)
      Spoil(view, key);
    view.shape[axis_] = heads_.value[axis_];
    return view;
  }

  void Set(const lowering::View& view, int64_t offset, double value) {
    reference::StoreNumber(
        view.dtype, value,
        trial_.buffers[view.address.buffer.index()].mutable_bytes().data() +
            view.address.offset + offset * ByteSize(view.dtype));
  }

  void Spoil(const lowering::View& view, int64_t row) {
    if (row >= 0) Set(view, row * view.strides[axis_], std::nan(""));
  }

  lowering::FusedStep LoadedBias(const Shape& pairs) {
    lowering::Strides strides(axis_);
    strides.insert(strides.end(), {pairs.back(), 1});
    const DType dtype = lowering::RegisterType(heads_.dtype);
    const lowering::View view = trial_.AddView(dtype, pairs, strides);
    for (int64_t i = 0; i < pairs[axis_] * pairs.back(); ++i) {
      Set(view, i, heads_.bias(i / pairs.back(), i % pairs.back()));
    }
    return {
        .extents = pairs,
        .loads = {{view.address, dtype, strides}},
        .code = {{.kind = lowering::Instruction::Kind::kLoad, .dtype = dtype}}};
  }

  // Where key - row < length - (Q - 1), a slope that tells the batches apart.
  lowering::FusedStep ComputedBias(const Shape& pairs) {
    using enum lowering::Instruction::Kind;
    const auto limit = static_cast<int>(heads_.length - (pairs[axis_] - 1));
    lowering::Strides distance(axis_);
    distance.insert(distance.end(), {-1, 1});
    lowering::Strides batch(pairs.size(), 1);
    batch[axis_] = 0;
    return {
        .extents = pairs,
        .loads = {{trial_.AddView(kI64, {}, {}, 0, limit, limit).address, kI64,
                   lowering::Strides(pairs.size())}},
        .index_weights = {distance, batch},
        .code = {{.kind = kIndex, .dtype = kI64, .index = 0},
                 {.kind = kLoad, .dtype = kI64},
                 {kScalar, kBool, {0, 1, -1}, ScalarFunction::kLess},
                 {.kind = kIndex, .dtype = kI64, .index = 1},
                 {.kind = kConstant, .dtype = kI64, .bits = 3},
                 {kScalar, kI64, {3, 4, -1}, ScalarFunction::kRem},
                 {kCast, kF32, {5, -1, -1}},
                 {.bits = std::bit_cast<uint32_t>(static_cast<float>(kLowest))},
                 {kScalar, kF32, {2, 6, 7}, ScalarFunction::kSelect}}};
  }

  const Heads& heads_;
  int axis_;
  Trial trial_;
  lowering::AttentionOperands operands_;
};

void CheckHeads(const std::vector<Heads>& cases) {
  std::vector<Trial> trials;
  for (const Heads& heads : cases) {
    trials.push_back(HeadsTrial(heads).Forward());
    trials.push_back(HeadsTrial(heads).Gradient());
  }
  CheckTrials(trials);
}

// Causal, after `padding` positions that no row sees.
auto LeftPadded(int64_t padding, double hidden) {
  return [=](int64_t row, int64_t key) {
    return key < padding || key > row ? hidden : 0.25 * (key % 3);
  };
}

constexpr char kMerges[] = "attention attention_merge";

TEST(AttentionKernels, TilesOfEverySize) {
  CheckHeads({
      {.name = "one element", .query = {1, 1}, .value = {1, 1}},
      {.name = "four rows a thread",
       .query = {70, 8},
       .value = {67, 12},
       .mentions = {"kEach = 4", "<T, 8, kEach, 4>"}},
      {.name = "odd widths",
       .query = {37, 35},
       .value = {41, 33},
       .mentions = {"kEach = 2", "<T, 8, kEach, 1>"}},
      {.name = "few rows",
       .dtype = kBF16,
       .query = {2, 7, 16},
       .value = {2, 131, 40},
       .mentions = {"kEach = 2", "<T, 32, kEach, 4>"}},
      {.name = "f64", .dtype = kF64, .query = {6, 8}, .value = {40, 8}},
      {.name = "misaligned",
       .dtype = kF16,
       .query = {11, 8},
       .value = {5, 8},
       .skip = 2,
       .mentions = {"kEach = 1", "<T, 8, kEach, 1>"}},
  });
}

TEST(AttentionKernels, GroupedHeadsAndBroadcastBatches) {
  CheckHeads({
      {.name = "groups",
       .query = {2, 6, 5, 8},
       .value = {2, 2, 9, 4},
       .interleaves = true},
      {.name = "broadcast, with few blocks",
       .query = {3, 4, 3, 4},
       .value = {1, 2, 40, 4},
       .length = 35,
       .interleaves = true,
       .chip = {.multiprocessors = 2, .max_blocks = 2}},
  });
}

TEST(AttentionKernels, ACacheIsReadOnlyUpToItsLength) {
  CheckHeads({
      {.name = "one query",
       .query = {4, 1, 8},
       .value = {1, 1100, 8},
       .length = 300,
       .chip = Chip(),
       .shapes = kMerges},
      {.name = "a few queries",
       .dtype = kF16,
       .query = {12, 8},
       .value = {300, 4},
       .length = 45,
       .shapes = kMerges},
  });
}

TEST(AttentionKernels, BiasesCapsAndBlindRows) {
  std::vector<Heads> cases;
  const auto add = [&](std::string name, lowering::ScoreRule rule,
                       double hidden) -> Heads& {
    rule.scale = 0.25;
    return cases.emplace_back(Heads{.name = std::move(name),
                                    .query = {20, 4},
                                    .value = {40, 4},
                                    .rule = rule,
                                    .bias = LeftPadded(3, hidden)});
  };
  add("blind rows are uniform", {}, kLowest);
  add("capped", {.cap = 2}, kLowest);
  add("no gradient through a bias", {.bias_replaces = true}, kLowest);
  add("blind rows are NaN", {}, -kInfinity);
  add("blind rows are 0", {.guard = Guard::kBlindRows}, -kInfinity);
  add("NaN rows are 0", {.guard = Guard::kNanRows}, -kInfinity).nan_query = 9;
  add("NaN spoils only blind rows", {}, kLowest).nan_key = 1;
  add("a replaced NaN is gone",
      {.bias_replaces = true, .guard = Guard::kBlindRows}, -kInfinity)
      .nan_key = 30;
  for (const double hidden : {kLowest, -kInfinity}) {
    // Only the last split has a key for the second row, and none for the first.
    cases.push_back({.name = "blind in some splits",
                     .query = {3, 4},
                     .value = {1024, 4},
                     .rule = {.scale = 0.25, .guard = Guard::kBlindRows},
                     .bias =
                         [=](int64_t row, int64_t key) {
                           return key >= 1024 - 100 * row ? 0 : hidden;
                         },
                     .shapes = kMerges});
  }
  CheckHeads(cases);
}

TEST(AttentionKernels, ANaNQueryIsNoBlindRow) {
  const Heads heads = {.query = {5, 4},
                       .value = {9, 4},
                       .rule = {.guard = Guard::kBlindRows},
                       .nan_query = 2};
  CheckTrials({HeadsTrial(heads).Forward()});
}

std::vector<Kernel> KernelsOfTrial(const Trial& trial) {
  const auto launches = GenerateLaunches(trial.work, {}, trial.chip);
  std::vector<Kernel> kernels;
  for (const KernelLaunch& launch : launches.value()) {
    kernels.push_back(launch.kernel);
  }
  return kernels;
}

// The op table has NVRTC compile the others.
TEST(AttentionKernels, TheLargestTileFitsInSharedMemory) {
  const Heads heads = {.dtype = kF64, .query = {8, 8}, .value = {1024, 8}};
  const std::vector<Kernel> kernels =
      KernelsOfTrial(HeadsTrial(heads).Forward());
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_TRUE(absl::StrContains(kernels[0].source, "kEach = 2"));
  CheckCompiles(kernels);
}

TEST(AttentionKernels, SumsStayInRegistersUpToTheWidthsThatAreTaken) {
  EXPECT_TRUE(TakesAttention(kF16, 1024, 1024));
  EXPECT_FALSE(TakesAttention(kF32, 1024, 1025));
  EXPECT_TRUE(TakesAttention(kF64, 512, 512));
  EXPECT_FALSE(TakesAttention(kF64, 512, 513));
  EXPECT_FALSE(TakesAttention(kI32, 8, 8));
  const Heads usual = {.query = {128, 64}, .value = {128, 64}, .length = 128};
  const Heads widest = {.dtype = kF64, .query = {8, 512}, .value = {8, 512}};
  std::vector<Kernel> kernels = KernelsOfTrial(HeadsTrial(usual).Gradient());
  kernels.push_back(KernelsOfTrial(HeadsTrial(usual).Forward()).front());
  kernels.push_back(KernelsOfTrial(HeadsTrial(widest).Gradient()).back());
  // No NVRTC knows sm_91, so the images are PTX.
  const auto modules =
      CompileKernels(*OpenNvrtc().value(), kernels, {.architecture = 91});
  for (const CompiledModule& module : modules.value()) {
    EXPECT_FALSE(absl::StrContains(module.image, ".local"));
  }
}

TEST(AttentionKernels, TheWorkspaceIsLinearInTheRows) {
  const auto bytes = [](int64_t rows, int64_t keys, bool is_gradient) {
    const auto view = [](const Shape& shape) {
      return lowering::View{{}, kF32, shape, lowering::RowMajorStrides(shape)};
    };
    const lowering::View query = view({12, rows, 64});
    const lowering::View key = view({4, keys, 64});
    const lowering::AttentionOperands operands = {query, key, key};
    if (!is_gradient) {
      return WorkspaceBytes(lowering::AttentionStep{operands, query}, Chip());
    }
    return WorkspaceBytes(
        lowering::AttentionGradientStep{operands, query, query, key, key},
        Chip());
  };
  EXPECT_EQ(bytes(8192, 8192, false), 0);
  EXPECT_EQ(bytes(8192, 8192, true), 12 * 8192 * 16);
  EXPECT_EQ(bytes(1, 1 << 24, false), bytes(1, 1 << 14, false));
}

}  // namespace
}  // namespace sluice::cuda
