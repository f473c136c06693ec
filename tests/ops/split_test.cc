// Dims, binding, Order and Split.

#include <cstdint>
#include <type_traits>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr int64_t kUnbound = -1;

class SplitTest : public BuilderFixture {
 protected:
  // Element n of `source`, in row-major order, is n modulo `period`.
  Tensor T(const Shape& shape, DType dtype = kF32) {
    source = Counting({dtype, shape}, period);
    return source[{x, y, z}];
  }

  static std::vector<Dim> Sized(const Shape& sizes) {
    std::vector<Dim> dims;
    for (int64_t size : sizes) {
      dims.push_back(size == kUnbound ? Dim("d") : Dim("d", size));
    }
    return dims;
  }

  // Whether the pieces are consecutive slices of `source` along `axis`.
  void ExpectSlices(const std::vector<Tensor>& pieces, int axis,
                    const Shape& sizes) {
    ASSERT_EQ(pieces.size(), sizes.size());
    const std::vector<Values> results = Evaluate(pieces, device);
    const Shape& whole = source.shape();
    const int64_t stride =
        ElementCount({whole.begin() + axis + 1, whole.end()});
    int64_t start = 0;
    for (int i = 0; i < sizes.size(); start += sizes[i++]) {
      TensorType type = source.type();
      type.shape[axis] = sizes[i];
      EXPECT_EQ(pieces[i].type(), type);
      Values expected;
      const int64_t count = ElementCount(whole);
      for (int64_t row = 0; row < count; row += whole[axis] * stride) {
        for (int64_t n = start * stride; n < (start + sizes[i]) * stride; ++n) {
          expected.push_back(static_cast<double>((row + n) % period));
        }
      }
      EXPECT_EQ(results[i], expected) << "piece " << i;
    }
  }

  // The same for named pieces of a T, and for the sizes of their Dims.
  void ExpectNamed(std::vector<Tensor> pieces, const std::vector<Dim>& dims,
                   const Shape& sizes, int axis = 1) {
    ASSERT_EQ(pieces.size(), dims.size());
    for (int i = 0; i < dims.size(); ++i) {
      EXPECT_EQ(dims[i].size().value_or(kUnbound), sizes[i]);
      std::vector<DimList> order = {x, y, z};
      order[axis] = dims[i];
      pieces[i] = pieces[i].Order(order);
    }
    ExpectSlices(pieces, axis, sizes);
  }

  void ExpectSplit(const Shape& shape, const Shape& given, const Shape& sizes) {
    const std::vector<Dim> dims = Sized(given);
    ExpectNamed(T(shape).Split(dims, y), dims, sizes);
  }

  const Dim x = Dim("x");
  const Dim y = Dim("y");
  const Dim z = Dim("z");
  Tensor source;
  int period = 1 << 20;
  Device device = Device::Cpu();
};

TEST_F(SplitTest, Dim1BoundDimsKeepTheirSizes) {
  ExpectSplit({3, 12, 5}, {3, 4, 5}, {3, 4, 5});
}

TEST_F(SplitTest, Dim2UnboundDimsShareEqually) {
  ExpectSplit({3, 12, 5}, {kUnbound, kUnbound, kUnbound}, {4, 4, 4});
}

TEST_F(SplitTest, Dim3OneUnboundDimTakesTheRest) {
  ExpectSplit({3, 12, 5}, {3, kUnbound, 2}, {3, 7, 2});
}

TEST_F(SplitTest, Dim4UnboundDimsShareTheRest) {
  ExpectSplit({3, 15, 5}, {3, kUnbound, kUnbound}, {3, 6, 6});
}

TEST_F(SplitTest, Dim5LastUnboundDimMayBeShorter) {
  ExpectSplit({3, 14, 5}, {3, kUnbound, kUnbound}, {3, 6, 5});
}

TEST_F(SplitTest, Dim6AxisMayBeTheTensorsOwnDim) {
  const Tensor t = T({3, 12, 5});
  const std::vector<Dim> dims = Sized({3, 4, 5});
  ExpectNamed(t.Split(dims, t.dims()[1]), dims, {3, 4, 5});
}

template <typename... Sizes>
constexpr bool kCanSplitBy =
    requires(Tensor t, Sizes... sizes) { t.Split({sizes...}); };

TEST_F(SplitTest, Dim7ListCannotMixDimsAndIntegers) {
  static_assert(kCanSplitBy<Dim, Dim, Dim> && kCanSplitBy<int, int, int>);
  static_assert(!kCanSplitBy<Dim, int, int> && !kCanSplitBy<int, Dim, int>);
  static_assert(!kCanSplitBy<Dim, int> && !kCanSplitBy<int, Dim>);
}

TEST_F(SplitTest, Dim8NamedAxisNeedsDimSizes) {
  for (const SplitSizes& sizes : {SplitSizes(3), SplitSizes{3, 4, 5}}) {
    EXPECT_TRUE(Fails(ErrorOf([&] { T({3, 12, 5}).Split(sizes, y); }),
                      "a named axis needs Dim sizes"));
  }
}

TEST_F(SplitTest, Dim9BoundDimsMustAddUpToTheExtent) {
  T({3, 12, 5}).Split(Sized({3, 4, 6}), y);
  EXPECT_TRUE(Fails(b.status(), "add up to 13, but the axis has extent 12"));
}

TEST_F(SplitTest, Dim10BoundDimsMustLeaveRoom) {
  const std::vector<Dim> dims = Sized({8, 6, kUnbound});
  T({3, 12, 5}).Split(dims, y);
  EXPECT_TRUE(Fails(b.status(), "add up to 14, but the axis has extent 12"));
  EXPECT_FALSE(dims[2].is_bound());
}

TEST_F(SplitTest, Dim11AxisMustBelongToTheTensor) {
  T({3, 12, 5}).Split(Dims(2), Dim("w"));
  EXPECT_TRUE(Fails(b.status(), "f32[x=3,y=12,z=5] has no Dim \"w\""));
  EXPECT_TRUE(Fails(ErrorOf([&] { T({3, 12, 5}).Split(Dims(2), 0); }),
                    "axis 0 is out of range for rank 0"));
}

TEST_F(SplitTest, Dim12SourceStaysUsable) {
  const Tensor t = T({6, 8, 10});
  const std::vector<Dim> rows = Sized({2, 4});
  const std::vector<Dim> columns = Sized({3, 7});
  ExpectNamed(t.Split(rows, x), rows, {2, 4}, 0);
  ExpectNamed(t.Split(columns, z), columns, {3, 7}, 2);
}

TEST_F(SplitTest, Dim13OnePiece) { ExpectSplit({3, 12, 5}, {12}, {12}); }

TEST_F(SplitTest, Dim14BindingsOutliveThePieces) {
  const std::vector<Dim> d = Dims(3);
  T({3, 15, 5}).Split(d, y);
  for (const Dim& dim : d) EXPECT_EQ(dim.size().value(), 5);
  const Dim a("a");
  const Tensor other = Noise({5, 4})[{d[0], a}];
  EXPECT_THAT(other.Order({d[0], a}).shape(), ElementsAre(5, 4));
}

TEST_F(SplitTest, Dim15PiecesAreNamed) {
  const std::vector<Dim> d = Sized({4, 8});
  const std::vector<Tensor> pieces = T({3, 12, 5}).Split(d, y);
  for (int i : {0, 1}) {
    EXPECT_THAT(pieces[i].dims(), ElementsAre(x, d[i], z));
    EXPECT_EQ(pieces[i].rank(), 0);
  }
}

TEST_F(SplitTest, Dim16TwentyPieces) {
  ExpectSplit({10, 100, 20}, Shape(20, 5), Shape(20, 5));
}

TEST_F(SplitTest, Dim17RunsOnTheCpu) {
  ExpectSplit({3, 12, 5}, {4, 8}, {4, 8});
}

TEST_F(SplitTest, Dim17RunsOnCuda) {
  device = Device::Default();
  if (device.kind() != Device::Kind::kCuda) GTEST_SKIP() << "no usable GPU";
  ExpectSplit({3, 12, 5}, {4, 8}, {4, 8});
}

TEST_F(SplitTest, Dim18PiecesKeepTheDType) {
  period = 10;
  const std::vector<Dim> dims = Sized({4, 8});
  for (DType dtype : {kF32, kF64, kI32, kI64}) {
    ExpectNamed(T({3, 12, 5}, dtype).Split(dims, y), dims, {4, 8});
  }
}

TEST_F(SplitTest, Dim19GradientsFlowThroughBothPieces) {
  const std::vector<Dim> dims = Sized({4, 8});
  const std::vector<Tensor> pieces = T({3, 12, 5}).Split(dims, y);
  std::vector<Tensor> gradients;
  gradients.reserve(2);
  std::vector<Values> expected(2, Values(180));
  for (int piece = 0; piece < 2; ++piece) {
    gradients.push_back(
        Grad(Sum(pieces[piece].Order({x, dims[piece], z})), source));
  }
  for (int n = 0; n < 180; ++n) expected[n / 5 % 12 < 4 ? 0 : 1][n] = 1;
  EXPECT_EQ(Evaluate(gradients), expected);
}

TEST_F(SplitTest, Dim20PiecesOfOne) {
  ExpectSplit({3, 5, 4}, Shape(5, 1), Shape(5, 1));
}

TEST_F(SplitTest, Dim21FreeFunctionSplitsPlainAndNamedTensors) {
  const Tensor named = T({3, 12, 5});
  ExpectSlices(Split(source, 4, 1), 1, {4, 4, 4});
  const std::vector<Dim> dims = Sized({4, 8});
  ExpectNamed(Split(named, dims, y), dims, {4, 8});
}

TEST_F(SplitTest, Dim22PlainTensorGivesNamedPieces) {
  source = Counting({kF32, {8}});
  const auto [p, q, r] = Dims("p", "q", "r");
  std::vector<Tensor> pieces = source.Split({p, q});
  EXPECT_THAT(pieces[0].dims(), ElementsAre(p));
  EXPECT_THAT(pieces[1].dims(), ElementsAre(q));
  ExpectSlices({pieces[0].Order({p}), pieces[1].Order({q})}, 0, {4, 4});
  pieces = source.Split({r, r});
  ASSERT_EQ(pieces.size(), 2);
  ExpectSlices({pieces[0].Order({r}), pieces[1].Order({r})}, 0, {4, 4});
  for (const Dim& dim : {p, q, r}) EXPECT_EQ(dim.size().value(), 4);
}

TEST_F(SplitTest, Dim23IntegerSizesGivePlainPieces) {
  source = Counting({kF32, {3, 12, 5}});
  const std::vector<Tensor> pieces = source.Split(4, 1);
  for (const Tensor& piece : pieces) EXPECT_THAT(piece.dims(), IsEmpty());
  ExpectSlices(pieces, 1, {4, 4, 4});
}

TEST_F(SplitTest, Dim24TrailingDimsMayGetNothing) {
  source = Counting({kF32, {5}});
  const std::vector<Dim> dims = Dims(4);
  std::vector<Tensor> pieces = source.Split(dims);
  for (int i = 0; i < 4; ++i) pieces[i] = pieces[i].Order({dims[i]});
  ExpectSlices(pieces, 0, {2, 2, 1, 0});
  EXPECT_EQ(dims[3].size().value(), 0);
}

TEST_F(SplitTest, Dim25RepeatedDimMustComeOutEqual) {
  const Dim r("r");
  Counting({kF32, {7}}).Split({r, r});
  EXPECT_TRUE(Fails(b.status(), "Dim \"r\" would have size 4 and also size 3"));
  EXPECT_FALSE(r.is_bound());
  EXPECT_THAT(Labels(), IsEmpty());
}

TEST_F(SplitTest, Dim26OrderPermutesMergesAndKeepsDims) {
  const Tensor t = T({2, 3, 4});
  const Tensor permuted = t.Order({z, x, y});
  EXPECT_THAT(permuted.shape(), ElementsAre(4, 2, 3));
  Values expected;
  for (int last = 0; last < 4; ++last) {
    for (int row = 0; row < 6; ++row) expected.push_back(row * 4 + last);
  }
  EXPECT_EQ(Evaluate(permuted), expected);

  const Tensor merged = t.Order({{x, y}, z});
  EXPECT_THAT(merged.shape(), ElementsAre(6, 4));
  EXPECT_EQ(Evaluate(merged), Evaluate(source));

  const Tensor partial = t.Order({y});
  EXPECT_THAT(partial.shape(), ElementsAre(3));
  EXPECT_THAT(partial.dims(), ElementsAre(x, z));
  EXPECT_EQ(Evaluate(partial.Order({z, x})), expected);

  EXPECT_TRUE(Fails(t.Order({x, x}).status(), "Dim \"x\" is listed twice"));
}

TEST_F(SplitTest, InnerPositionalAxisBecomesTheLastNamedOne) {
  source = Counting({kF32, {2, 3, 4}});
  const std::vector<Dim> dims = Sized({1, 3});
  std::vector<Tensor> pieces = source[x].Split(dims, -1);
  for (int i : {0, 1}) {
    EXPECT_THAT(pieces[i].dims(), ElementsAre(x, dims[i]));
    pieces[i] = pieces[i][y].Order({x, y, dims[i]});
  }
  ExpectSlices(pieces, 2, {1, 3});
}

TEST_F(SplitTest, DimIsBoundOnceAndComparedByIdentity) {
  const std::vector<Dim> copies = {x};
  EXPECT_NE(x, Dim("x"));
  EXPECT_TRUE(Fails(x.size().status(), "Dim \"x\" is unbound"));
  EXPECT_TRUE(Fails(x.Bind(-2), "negative size"));
  EXPECT_TRUE(x.Bind(3).ok());
  EXPECT_TRUE(x.Bind(3).ok());
  EXPECT_EQ(copies[0].size().value(), 3);
  EXPECT_TRUE(Fails(x.Bind(4), "has size 3 and cannot be bound to 4"));
}

TEST_F(SplitTest, RefusedCallsBindNothing) {
  auto fails = [&](const char* words, const std::function<void()>& build) {
    EXPECT_TRUE(Fails(ErrorOf(build), words)) << words;
    EXPECT_FALSE(x.is_bound()) << words;
    EXPECT_THAT(Labels(), IsEmpty()) << words;
  };
  const Dim three("three", 3);
  fails("Dim \"three\" has size 3 and cannot be bound to 4",
        [&] { Noise({2, 4})[{x, three}]; });
  fails("2 Dims are too many", [&] { Noise({2})[{x, y}]; });
  fails("already names another axis", [&] { Noise({2, 2})[{x, x}]; });
  fails("already names another axis",
        [&] { Noise({3, 5})[three].Split({x, three}); });
  fails("negative size", [&] { Noise({2}).Split({x, Dim("bad", -1)}); });
  fails("has no Dim \"x\"", [&] { Noise({3})[three].Order({x}); });
}

}  // namespace
}  // namespace sluice
