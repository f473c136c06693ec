// Hand-made steps that reach each kernel shape, and seeded random ones.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/tests/backends/cuda/kernels/trial.h"

namespace sluice::cuda {
namespace {

using lowering::RowMajorStrides;
using lowering::Strides;
using enum ScalarFunction;

Trial Expect(Trial trial, std::string shapes,
             std::vector<std::string> mentions = {}) {
  trial.shapes = std::move(shapes);
  trial.mentions = std::move(mentions);
  return trial;
}

Trial WithFewBlocks(Trial trial) {
  trial.chip.max_blocks = 2;
  trial.mentions.emplace_back("block += gridDim.x");
  return trial;
}

Trial Add(const char* name, const Shape& extents, DType dtype,
          const Strides& first = {}, const Strides& second = {},
          int64_t skip = 0) {
  FusedTrial t(name, extents);
  const int32_t a = t.Load(dtype, first, skip);
  return t.Store(t.Apply(kAdd, a, t.Load(dtype, second)), dtype);
}

Trial Copy(const char* name, const Shape& extents, DType dtype,
           const Strides& from, const Strides& to = {}) {
  FusedTrial t(name, extents);
  return t.Store(t.Load(dtype, from), dtype, to);
}

Trial Reduce(const char* name, const Shape& extents, int reduced_rank,
             DType dtype, const Strides& strides = {},
             Combiner combiner = Combiner::kSum) {
  FusedTrial t(name, extents, reduced_rank);
  return t.StorePerRow(t.Reduce(combiner, t.Load(dtype, strides)), dtype);
}

Trial Softmax(const char* name, const Shape& extents, DType dtype,
              const Strides& strides = {}) {
  FusedTrial t(name, extents, 1);
  const int32_t x = t.Load(dtype, strides);
  const int32_t e =
      t.Apply(kExp, t.Apply(kSub, x, t.Reduce(Combiner::kMax, x)));
  Trial trial =
      t.StoreOverFirstLoad(t.Apply(kDiv, e, t.Reduce(Combiner::kSum, e)));
  // A thread adds up to a hundred terms, each time with half an ulp of error.
  trial.tolerance.ulps = dtype == kF32 || dtype == kF64 ? 64 : 1;
  return trial;
}

Trial Scan(const char* name, DType dtype, const Shape& shape, bool reverse,
           Combiner combiner = Combiner::kSum) {
  Trial trial = {.name = name};
  const auto buffer = [&] {
    // Wide enough that the extremes keep changing along a line.
    const int reach = combiner == Combiner::kSum ? 3 : 2000;
    return trial.AddView(dtype, shape, RowMajorStrides(shape), 0, -reach, reach)
        .address;
  };
  trial.work = lowering::ScanStep{.input = buffer(),
                                  .output = buffer(),
                                  .dtype = dtype,
                                  .outer = shape[0],
                                  .length = shape[1],
                                  .inner = shape[2],
                                  .combiner = combiner,
                                  .reverse = reverse};
  return trial;
}

// Indices repeat, count from the end and fall outside. Sums of bf16 round, so
// their order shows.
Trial Scatter(const char* name, DType dtype, const Shape& target,
              const Shape& updates, int axis, Combiner combiner,
              const Strides& index_strides = {}) {
  Trial trial = {.name = name, .shapes = "scatter"};
  const int reach = static_cast<int>(target[axis]) + 2;
  trial.work = lowering::ScatterStep{
      .target = trial.AddView(dtype, target, RowMajorStrides(target)),
      .indices = trial.AddView(
          kI64, updates,
          index_strides.empty() ? RowMajorStrides(updates) : index_strides, 0,
          -reach, reach),
      .updates =
          trial.AddView(dtype, updates, RowMajorStrides(updates), 0, -999, 999),
      .axis = axis,
      .combiner = combiner};
  return trial;
}

TEST(KernelShapes, Maps) {
  std::vector<Trial> trials = {
      Add("scalar", {}, kF32),
      Expect(Add("slots", {9000}, kF32), "map", {"LoadPack(v0[u]", "[2][4]"}),
      Expect(Add("remainder", {1003}, kBF16), "map", {"threadIdx.x < 3"}),
      Expect(Add("bytes", {40, 48}, kI8, {}, {0, 1}), "map", {"result0[16]"}),
      Expect(Add("odd rows", {70, 37}, kF64, {}, {1, 0}), "map"),
      Expect(Add("misaligned", {800}, kF32, {}, {}, 1), "map",
             {"Widen(Load(in0", "LoadPack(v1"}),
      Expect(Add("reversed", {20, 64}, kU16, {-64, -1}, {130, 2}), "map"),
      WithFewBlocks(Add("grid stride", {9000}, kI32)),
  };
  FusedTrial rows("gathered rows", {30, 64});
  trials.push_back(
      Expect(rows.Store(rows.Gather(kF16, {0, 1}, 9, 64, {1, 0}), kF32), "map",
             {"LoadPack(v3"}));
  FusedTrial ragged("gathered misaligned rows", {30, 64});
  trials.push_back(
      ragged.Store(ragged.Gather(kF32, {0, 1}, 9, 66, {1, 0}), kF32));
  FusedTrial each("gathered elements", {30, 64});
  trials.push_back(
      each.Store(each.Gather(kI16, {0, 1}, 9, 64, {64, 1}), kBool));
  for (int64_t pitch : {128, 129}) {
    FusedTrial update("run-time store", {128});
    trials.push_back(
        update.StoreAtRunTimeRow(update.Index({3}), kF32, 5, pitch));
  }
  CheckCompiles(CheckTrials(trials));
}

TEST(KernelShapes, Transposes) {
  CheckCompiles(CheckTrials({
      Expect(Copy("packed", {128, 72}, kF32, {1, 128}), "transpose",
             {"[64][65]", "LoadPack", "StorePack"}),
      Expect(Copy("ragged", {3, 37, 19}, kF16, {703, 1, 37}), "transpose",
             {"[32][33]"}),
      Expect(Copy("bytes", {48, 32}, kBool, {1, 48}), "transpose"),
      Expect(Copy("store across", {40, 3, 24}, kF64, {}, {1, 40, 120}),
             "transpose"),
      Expect(Add("one of two", {40, 24}, kBF16, {}, {-1, 40}), "transpose"),
      Expect(Copy("narrow", {3, 200}, kF32, {1, 3}), "map"),
      WithFewBlocks(Add("both", {66, 40}, kI64, {1, 66}, {1, 68})),
  }));
}

TEST(KernelShapes, Reductions) {
  std::vector<Trial> trials = {
      Expect(Reduce("thread", {300, 4}, 1, kF32), "rows", {"Team<1, 1>"}),
      Expect(Reduce("part of a warp", {99, 40}, 1, kI32), "rows",
             {"Team<8, 1>"}),
      Expect(Reduce("warp", {21, 101}, 1, kU8), "rows", {"Team<32, 1>"}),
      Expect(Reduce("block", {5, 4400}, 1, kF64), "rows", {"Team<256, 1>"}),
      Expect(Reduce("split", {40000}, 1, kF32), "rows rows", {"split"}),
      Expect(Reduce("two axes", {6, 9, 16}, 2, kF16, {16, 96, 1}), "rows"),
      Expect(Reduce("any", {40, 3}, 1, kBool, {}, Combiner::kMin), "rows"),
      Expect(Reduce("columns", {200, 50}, 1, kF32, {1, 200}), "columns",
             {"LoadPack", "Team<8, 32>"}),
      Expect(Reduce("split columns", {3, 5000}, 1, kI64, {1, 3}),
             "columns columns"),
      Expect(
          Reduce("pool", {9, 9, 3, 3}, 2, kF32, {40, 2, 20, 1}, Combiner::kMax),
          "columns"),
      WithFewBlocks(Reduce("grid stride", {5, 1024}, 1, kF32)),
  };
  // The second launch has the rest of the expression.
  FusedTrial t("epilogue", {2, 17001}, 1);
  const int32_t total = t.Reduce(Combiner::kSum, t.Load(kF32));
  trials.push_back(
      Expect(t.StorePerRow(t.Apply(kMul, total, t.Load(kF32, {1, 0})), kF16),
             "rows columns"));
  CheckCompiles(CheckTrials(trials));
}

TEST(KernelShapes, SeveralPasses) {
  std::vector<Trial> trials = {
      Expect(Softmax("warp", {9, 384}, kF32), "rows",
             {"Team<32, 1>", "[3][4]"}),
      Expect(Softmax("block", {2, 4104}, kBF16), "rows", {"Team<256, 1>"}),
      Expect(Softmax("beyond the registers", {17001}, kF32), "rows",
             {"Team<1024, 1>", "for (Index first"}),
      Expect(Softmax("columns", {72, 30}, kF32, {1, 72}), "columns"),
      Expect(Softmax("long columns", {3, 4200}, kF64, {1, 3}), "columns",
             {"for (Index first"}),
  };
  FusedTrial t("two in one pass", {7, 200}, 1);
  const int32_t x = t.Load(kF32);
  const int32_t sum = t.Reduce(Combiner::kSum, x);
  const int32_t squares = t.Reduce(Combiner::kSum, t.Apply(kMul, x, x));
  const int32_t centred = t.Apply(kSub, t.Apply(kMul, x, squares), sum);
  trials.push_back(t.Store(t.Apply(kMul, centred, t.Load(kF32, {0, 1})), kF32));
  CheckCompiles(CheckTrials(trials));
}

TEST(KernelShapes, Scans) {
  CheckCompiles(CheckTrials({
      Expect(Scan("short", kI8, {50, 7, 1}, false), "scan", {"Team<2, 1>"}),
      Expect(Scan("packed", kF32, {3, 2500, 1}, true), "scan", {"LoadPack"}),
      Expect(Scan("columns", kBF16, {2, 100, 37}, true), "scan",
             {"Team<8, 32>"}),
      Expect(Scan("segments", kF16, {1, 9001, 1}, false), "rows scan scan"),
      Expect(Scan("two segments", kI64, {2, 4200, 1}, true, Combiner::kMax),
             "rows scan"),
      Expect(Scan("segments of columns", kF64, {1, 2100, 3}, true),
             "columns scan scan"),
      WithFewBlocks(
          Scan("grid stride", kBool, {9, 130, 1}, false, Combiner::kMin)),
  }));
}

TEST(KernelShapes, Scatters) {
  CheckCompiles(CheckTrials({
      Expect(Scatter("one line", kBF16, {20}, {500}, 0, Combiner::kSum),
             "scatter", {"Team<32, 1>"}),
      Expect(
          Scatter("rows", kBF16, {9, 40}, {70, 36}, 0, Combiner::kSum, {1, 0}),
          "scatter", {"Team<1, 1>"}),
      Scatter("last wins", kF32, {3, 11}, {2, 130}, 1, Combiner::kReplace),
      Scatter("middle", kI8, {3, 5, 4}, {3, 7, 1}, 1, Combiner::kProduct),
      Scatter("single", kBool, {1}, {1}, 0, Combiner::kMax),
      WithFewBlocks(
          Scatter("grid stride", kU64, {50}, {99}, 0, Combiner::kMin)),
  }));
}

class RandomSteps {
 public:
  Trial Fused(int seed) {
    random_.seed(seed);
    const Shape extents = Extents();
    const int rank = static_cast<int>(extents.size());
    const int reduced = Below(3) == 0 ? 0 : 1 + Below(rank);
    const DType wide = Pick<DType>({kI32, kI64, kF64});
    FusedTrial t(absl::StrCat("seed ", seed), extents, reduced);
    const auto leaf = [&](bool full) {
      if (!full && Below(5) == 0)
        return t.Cast(wide, t.Index(Layout(extents, true)));
      const DType dtype = Pick<DType>({kBool, kI8, kI16, kBF16, kF32, kI64});
      const Strides strides = Layout(extents, !full);
      return t.Cast(wide, t.Load(dtype, strides, Pick<int>({0, 0, 0, 1, 2})));
    };
    const int32_t x = leaf(true);
    int32_t value = t.Apply(kAdd, x, leaf(false));
    if (reduced > 0) {
      value = t.Reduce(Pick<Combiner>({Combiner::kSum, Combiner::kMax}), value);
      if (Below(3) == 0)
        value = t.Reduce(Combiner::kSum, t.Apply(kMin, x, value));
    }
    const DType stored = Pick<DType>({kI16, kF32, kI64});
    const bool per_row = reduced > 0 && Below(2) == 0;
    if (!per_row) value = t.Apply(kSub, value, x);
    Trial trial = per_row ? t.StorePerRow(value, stored)
                          : t.Store(value, stored, Layout(extents, false));
    trial.chip = AnyChip();
    return trial;
  }

  Trial AnyScan(int seed) {
    random_.seed(seed);
    const int64_t inner = Pick<int>({1, 1, 1, 2, 5, 16, 40});
    const int64_t outer = Pick<int>({1, 1, 2, 7});
    const int64_t length = 1 + Below(static_cast<int>(9000 / (inner * outer)));
    const DType dtype = Pick<DType>({kU8, kF16, kI32, kF64});
    Trial trial =
        Scan(absl::StrCat("scan ", seed).c_str(), dtype,
             {outer, Below(2) == 0 ? length : length / 16 * 16 + 16, inner},
             seed % 2 == 0, seed % 3 == 0 ? Combiner::kMin : Combiner::kSum);
    trial.chip = AnyChip();
    return trial;
  }

 private:
  int Below(int limit) { return static_cast<int>(random_() % limit); }

  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[Below(static_cast<int>(choices.size()))];
  }

  Chip AnyChip() {
    return {.multiprocessors = Pick<int>({1, 2, 132}),
            .threads_per_multiprocessor = Pick<int>({64, 512, 2048}),
            .max_blocks = Pick<int>({3, 1000, 1000})};
  }

  Shape Extents() {
    while (true) {
      Shape extents(1 + Below(3));
      for (int64_t& extent : extents) {
        extent =
            Pick<int>({2, 3, 4, 8, 16, 17, 32, 36, 64, 100, 257, 1024, 2500});
      }
      if (ElementCount(extents) <= 6000) return extents;
    }
  }

  // Permuted, padded, reversed and, if it may be, broadcast.
  Strides Layout(const Shape& extents, bool may_broadcast) {
    std::vector<int> order(extents.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (Below(2) == 0)
      std::swap(order[0], order[Below(static_cast<int>(order.size()))]);
    Strides strides(extents.size());
    int64_t stride = Below(8) == 0 ? 2 : 1;
    for (int axis : order) {
      if (may_broadcast && Below(3) == 0) continue;
      strides[axis] = Below(8) == 0 ? -stride : stride;
      stride *= extents[axis] + Pick<int>({0, 0, 0, 0, 1, 4});
    }
    return strides;
  }

  std::mt19937 random_;
};

TEST(KernelShapes, RandomSteps) {
  RandomSteps random;
  std::vector<Trial> trials;
  // --gtest_random_seed=N explores other steps.
  const int first = 1000 * GTEST_FLAG_GET(random_seed);
  for (int seed = first; seed < first + 120; ++seed)
    trials.push_back(random.Fused(seed));
  for (int seed = first; seed < first + 30; ++seed)
    trials.push_back(random.AnyScan(seed));
  std::set<std::string> shapes;
  for (const Kernel& kernel : CheckTrials(trials)) {
    shapes.insert(kernel.name.substr(0, kernel.name.find('_')));
  }
  EXPECT_THAT(shapes, testing::ElementsAre("columns", "map", "rows", "scan",
                                           "transpose"));
}

}  // namespace
}  // namespace sluice::cuda
