// The builder's sorts. The op table has the primitive's hard cases.

#include <cmath>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using Sorting = BuilderFixture;

TEST_F(Sorting, IsStableAndPutsNanHighest) {
  const Tensor x = Data({kF32, {5}}, {2, NAN, -1, 2, INFINITY});
  const auto [values, indices] = TopK(x, 3);
  const auto results =
      Evaluate({Sort(x), ArgSort(x), ArgSort(x, 0, {.descending = true}),
                values, indices, TopK(x, 2, 0, {.largest = false}).indices});
  EXPECT_TRUE(Near(results[0], {-1, 2, 2, INFINITY, NAN}));
  EXPECT_EQ(results[1], (Values{2, 0, 3, 4, 1}));
  EXPECT_EQ(results[2], (Values{1, 4, 0, 3, 2}));
  EXPECT_TRUE(Near(results[3], {NAN, INFINITY, 2}));
  EXPECT_EQ(results[4], (Values{1, 4, 0}));
  EXPECT_EQ(results[5], (Values{2, 0}));
}

TEST_F(Sorting, TakesNamedAxes) {
  const Dim i("i");
  const Tensor x = Data({kI32, {2, 3}}, {5, 1, 3, 2, 4, 0})[{i}];
  const auto results =
      Evaluate({Sort(x, i).Order({i}), TopK(x, 2).values.Order({i})});
  EXPECT_EQ(results[0], (Values{2, 1, 0, 5, 4, 3}));
  EXPECT_EQ(results[1], (Values{5, 3, 4, 2}));
}

TEST_F(Sorting, RefusesMoreThanThereAre) {
  EXPECT_TRUE(Fails(TopK(Noise({2, 3}), 4).indices.status(),
                    "cannot take 4 of the 3 elements"));
}

TEST_F(Sorting, TheExtremesOfLongRowsAreTheFirstNanOrTheFirstOfEquals) {
  Values values(2000);
  values[300] = values[700] = 5;
  values[400] = values[999] = -5;
  values[1100] = 9;
  values[1500] = values[1600] = NAN;
  const Tensor x = Data({kF32, {2, 1000}}, values);
  const auto results =
      Evaluate({ArgMax(x, 1), ArgMin(x, -1, {.keep_dims = true})});
  EXPECT_EQ(results[0], (Values{300, 500}));
  EXPECT_EQ(results[1], (Values{400, 500}));
}

}  // namespace
}  // namespace sluice
