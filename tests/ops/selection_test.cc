// The ops with a bound and a count, against plain loops.

#include <algorithm>
#include <iterator>
#include <numeric>
#include <random>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using Selection = BuilderFixture;

Values SmallNumbers(int count, int period, int seed) {
  std::minstd_rand random(seed + 1);
  Values values(count);
  for (double& value : values) value = static_cast<double>(random() % period);
  return values;
}

Values Fitted(Values values, size_t size) {
  values.resize(size);
  return values;
}

TEST_F(Selection, CompressAndNonZeroKeepWhatTheBoundHolds) {
  const Tensor x = Data({kF32, {2, 3}}, {1, 0, 3, 0, 5, 6});
  const Tensor mask = Data({kBool, {3}}, {1, 0, 1});
  const PaddedTensor columns = Compress(x, mask, 3, -1);
  const PaddedTensor first = Compress(x, mask, 1, 1);
  const PaddedTensor all = NonZero(x, 5);
  const PaddedTensor none = NonZero(Slice(x, 0, {0, 0}), 1);
  EXPECT_EQ(Evaluate({columns.values, columns.count, first.values, first.count,
                      all.values, all.count, none.values, none.count,
                      NonZero(x, 0).count, Grad(Sum(columns.values * 2), x)}),
            (std::vector<Values>{{1, 3, 0, 0, 6, 0},
                                 {2},
                                 {1, 0},
                                 {1},
                                 {0, 0, 0, 2, 1, 1, 1, 2, 0, 0},
                                 {4},
                                 {0, 0},
                                 {0},
                                 {0},
                                 {2, 0, 2, 2, 0, 2}}));
}

TEST_F(Selection, UniqueEqualsASearch) {
  std::vector<Tensor> results;
  std::vector<Values> expected;
  for (int seed = 0; seed < 8; ++seed) {
    const int rows = seed == 0 ? 0 : 2 * seed - 1;
    const int width = 1 + seed % 3;
    const int bound = seed % 4 == 3 ? 2 : rows;
    const bool sorted = seed % 2 == 0;
    const Values x = SmallNumbers(rows * width, 2 + 2 / width, seed);
    std::vector<Values> slices;
    std::vector<Values> distinct;
    for (auto at = x.begin(); at != x.end(); at += width) {
      slices.emplace_back(at, at + width);
      if (std::ranges::count(distinct, slices.back()) == 0)
        distinct.push_back(slices.back());
    }
    if (sorted) std::ranges::sort(distinct);
    std::vector<Values> own(4);
    for (const Values& slice : distinct) {
      own[0].insert(own[0].end(), slice.begin(), slice.end());
      own[1].push_back(static_cast<double>(std::ranges::find(slices, slice) -
                                           slices.begin()));
      own[2].push_back(static_cast<double>(std::ranges::count(slices, slice)));
    }
    for (const Values& slice : slices)
      own[3].push_back(static_cast<double>(std::ranges::find(distinct, slice) -
                                           distinct.begin()));
    const UniqueResult unique =
        Unique(Data({kI32, {rows, width}}, x), bound, {.sorted = sorted});
    results.insert(results.end(),
                   {unique.values, unique.first_indices, unique.occurrences,
                    unique.inverse, unique.count});
    expected.insert(
        expected.end(),
        {Fitted(own[0], size_t{1} * bound * width),
         Fitted(own[1], bound),
         Fitted(own[2], bound),
         own[3],
         {std::min<double>(bound, static_cast<double>(distinct.size()))}});
  }
  EXPECT_EQ(Evaluate(results), expected);
}

Values Suppress(const Values& boxes, const double* scores, int count) {
  const auto overlap = [&](int a, int b) {
    double shared = 1;
    double areas[2] = {1, 1};
    for (int axis = 0; axis < 2; ++axis) {
      const auto [a_low, a_high] =
          std::minmax(boxes[4 * a + axis], boxes[4 * a + axis + 2]);
      const auto [b_low, b_high] =
          std::minmax(boxes[4 * b + axis], boxes[4 * b + axis + 2]);
      shared *=
          std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0);
      areas[0] *= a_high - a_low;
      areas[1] *= b_high - b_low;
    }
    return shared == 0 ? 0 : shared / (areas[0] + areas[1] - shared);
  };
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return -scores[i]; });
  Values picks;
  for (const int i : order) {
    if (scores[i] > 1 && std::ranges::none_of(picks, [&](double pick) {
          return overlap(static_cast<int>(pick), i) > 0.25;
        }))
      picks.push_back(i);
  }
  return picks;
}

TEST_F(Selection, SuppressionEqualsASearch) {
  std::vector<Tensor> results;
  std::vector<Values> expected;
  for (int seed = 0; seed < 4; ++seed) {
    const int count = 1 + 9 * seed;
    const int bound = seed == 2 ? 3 : count;
    const Values boxes = SmallNumbers(4 * count, 6, seed);
    const Values scores = SmallNumbers(2 * count, 8, seed + 9);
    const auto [picks, counts] = NonMaxSuppression(
        Data({kF32, {count, 4}}, boxes), Data({kF32, {2, count}}, scores),
        bound,
        {.iou_threshold = 0.25, .score_threshold = Data({kF32, {1}}, {1})});
    results.insert(results.end(), {picks, counts});
    expected.resize(results.size());
    for (int row = 0; row < 2; ++row) {
      const Values own =
          Suppress(boxes, &scores[size_t{1} * row * count], count);
      std::ranges::copy(Fitted(own, bound),
                        std::back_inserter(expected.end()[-2]));
      expected.back().push_back(
          std::min<double>(bound, static_cast<double>(own.size())));
    }
  }
  EXPECT_EQ(Evaluate(results), expected);
}

// Each pass keeps the numbers above the least, until one is left.
TEST_F(Selection, WorksInsideALoop) {
  const Tensor x = Data({kI32, {6}}, {4, 2, 9, 2, 7, 4});
  const Subgraph pass = b.Subgraph(
      "pass",
      [](const Tensor& left, const Tensor& passes) {
        const Tensor least = Min(Select(left > 0, left, 99));
        const auto [values, count] = Compress(left, left > least, 6);
        return std::vector{count > 1, values, passes + 1};
      },
      x, TensorType{kI32, {}});
  EXPECT_EQ(Evaluate(While(true, {pass, {x, 0}}).outputs()),
            (std::vector<Values>{{9, 0, 0, 0, 0, 0}, {3}}));
}

TEST_F(Selection, RefusesBadOperands) {
  EXPECT_TRUE(
      Fails(ErrorOf([&] { NonZero(Noise({2}), -1); }), "must not be negative"));
  EXPECT_TRUE(Fails(ErrorOf([&] { Compress(Noise({2}), Noise({2}), 1); }),
                    "the mask must be bool[2]"));
  EXPECT_TRUE(Fails(ErrorOf([&] { Unique(Int(1), 1); }), "needs an axis"));
  EXPECT_TRUE(
      Fails(ErrorOf([&] { NonMaxSuppression(Noise({3, 4}), Noise({2}), 1); }),
            "[..., N, 4]"));
  const auto with_threshold = [&](const Shape& shape, DType dtype) {
    return ErrorOf([&] {
      NonMaxSuppression(Noise({3, 4}), Noise({3}), 1,
                        {.score_threshold = Noise(shape, dtype)});
    });
  };
  EXPECT_TRUE(Fails(with_threshold({2}, kF32), "must be one number"));
  EXPECT_TRUE(Fails(with_threshold({}, kF64), "differ"));
}

}  // namespace
}  // namespace sluice
