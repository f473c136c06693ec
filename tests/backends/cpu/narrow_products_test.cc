// The CPU's products of 16-bit floats, bytes and blocks, around the edges of
// their tiles. The data makes every order of summing exact.

#include <cstdint>
#include <limits>
#include <random>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cpu/example.h"
#include "sluice/tests/backends/cpu/instruction_sets.h"

namespace sluice {
namespace {

using NarrowProducts = InstructionSetTest;
INSTANTIATE_TEST_SUITE_P(Target, NarrowProducts, InstructionSets(),
                         InstructionSetName);
using IntegerProducts = InstructionSetTest;
INSTANTIATE_TEST_SUITE_P(Target, IntegerProducts,
                         testing::Values(HWY_AVX3_DL, HWY_AVX3, HWY_AVX2,
                                         HWY_SSE2),
                         InstructionSetName);

struct ProductSize {
  int64_t m, k, n;
};

struct ByteExample : Example {
  // From the whole range.
  Array Bytes(DType dtype, const Shape& shape) {
    Array array = Array::Zeros({dtype, shape}).value();
    for (std::byte& byte : array.mutable_bytes())
      byte = static_cast<std::byte>(random() >> 8);
    return array;
  }
  Tensor Fixed(DType dtype, const Shape& shape) {
    return b.Constant(Bytes(dtype, shape));
  }
  Tensor Given(DType dtype, const Shape& shape) {
    Tensor x = Input({dtype, shape});
    inputs.back().array = Bytes(dtype, shape);
    return x;
  }

  std::minstd_rand random;  // NOLINT: the same numbers every time.
};

TEST_P(NarrowProducts, ReadWeightsOf16BitsInEveryLayout) {
  for (const DType t : {kF16, kBF16}) {
    for (const auto [m, k, n] :
         {ProductSize{1, 35, 150}, ProductSize{3, 67, 64},
          ProductSize{5, 400, 33}}) {
      SCOPED_TRACE(absl::StrCat(NameOf(t), " ", m));
      Example e;
      const Tensor x = e.Input({kF32, {m, k}});
      e.Output(MatMul(x, Cast(e.Constant({t, {k, n}}), kF32)) +
               e.Constant({kF32, {n}}));
      e.Output(MatMul(x, Cast(e.Input({t, {k, n}}), kF32)));
      e.Output(MatMul(x, SwapAxes(Cast(e.Input({t, {n, k}}), kF32), 0, 1)));
      e.ExpectExactResults();
    }
  }
}

TEST_P(NarrowProducts, TransposeHalvesOfAnySize) {
  Example e;
  for (const Shape& shape : {Shape{8, 8}, {7, 40}, {45, 19}, {130, 70}})
    e.Output(SwapAxes(e.Input({kBF16, shape}), 0, 1));
  e.ExpectExactResults();
}

TEST_P(NarrowProducts, DequantiseBytesOfEveryForm) {
  for (const DType t : {kU8, kI8}) {
    ByteExample e;
    for (const Shape& zeros : {Shape{}, {5, 1}, {37}}) {
      e.Output(Cast(e.Given(t, {5, 37}), kF32) - Cast(e.Given(t, zeros), kF32));
    }
    e.ExpectExactResults();
  }
}

TEST_P(NarrowProducts, KeepTheInfinitiesOfF16) {
  Example e;
  const Tensor w = e.Input({kF16, {1, 40}});
  e.inputs[0].array.Fill(std::numeric_limits<float>::infinity());
  for (const int64_t m : {1, 7})
    e.Output(MatMul(e.b.Full({kF32, {m, 1}}, 2), Cast(w, kF32)));
  e.ExpectExactResults();
}

TEST_P(NarrowProducts, RoundA16BitResultOnceAcrossSlabsAndColumns) {
  for (const auto [m, k, n] : {ProductSize{2, 9, 300}, ProductSize{7, 390, 9},
                               ProductSize{150, 3, 20}}) {
    Example e;
    const Tensor y =
        MatMul(e.Input({kF16, {m, k}}), e.Constant({kF16, {k, n}}));
    e.Output(Relu(y + e.Constant({kF16, {n}}) + e.Input(y.type())));
    e.ExpectExactResults();
  }
}

TEST_P(NarrowProducts, ConvolveWithWeightsOf16Bits) {
  Example e;
  const auto weights = [&](const Shape& shape) {
    return Cast(e.Input({kBF16, shape}), kF32);
  };
  const Tensor x = e.Input({kF32, {1, 16, 4, 5}});
  e.Output(Conv(x, weights({16, 1, 3, 3}), {.groups = 16}));
  e.Output(Conv(x, weights({20, 8, 2, 1}), {.padding = {1}, .groups = 2}));
  e.ExpectExactResults();
}

TEST_P(NarrowProducts, ReadBlocksOfAnyLength) {
  struct Blocks {
    int64_t bits, count, bytes;
  };
  for (const auto [bits, count, bytes] :
       {Blocks{4, 5, 16}, Blocks{4, 3, 68}, Blocks{8, 19, 4}, Blocks{8, 1, 100},
        Blocks{4, 2, 3}}) {
    SCOPED_TRACE(absl::StrCat(bits, " bits in ", count, " by ", bytes));
    ByteExample e;
    const int64_t n = bytes == 4 ? 131 : 35;
    DequantizeOptions options = {.bits = bits};
    if (count % 4 == 3) options.zeros = e.Fixed(kU8, {n, count});
    const Tensor matrix =
        Dequantize(e.Fixed(kU8, {n, count, bytes}),
                   e.Constant({bits == 4 ? kF16 : kF32, {n, count}}), options);
    for (const int64_t m : {2, 3}) {
      const Tensor y = MatMul(e.Input({kF32, {m, matrix.shape()[1]}}),
                              SwapAxes(matrix, 0, 1));
      e.Output(Relu(y + e.Constant({kF32, {n}}) + e.Input(y.type())));
    }
    e.ExpectExactResults();
  }
}

TEST_P(IntegerProducts, DoNotSaturate) {
  Builder b;
  const auto all = [&](int value, const TensorType& type) {
    Array array = Array::Zeros(type).value();
    array.Fill(value);
    return array;
  };
  const Tensor x = Cast(b.Input("x", {kU8, {2, 64}}), kI32);
  for (const int weight : {127, -128}) {
    b.Output(absl::StrCat(weight),
             MatMul(x, Cast(b.Constant(all(weight, {kI8, {64, 8}})), kI32)));
  }
  const Outputs y = SessionOf(b).Run({{"x", all(255, {kU8, {2, 64}})}}).value();
  EXPECT_EQ(y[0], all(64 * 255 * 127, {kI32, {2, 8}}));
  EXPECT_EQ(y[1], all(64 * 255 * -128, {kI32, {2, 8}}));
}

TEST_P(IntegerProducts, FillEveryShapeOfTile) {
  for (const int64_t m : {1, 2, 3, 4, 5, 6, 7, 8, 19}) {
    SCOPED_TRACE(m);
    ByteExample e;
    const int64_t k = m == 2 ? 133 : 5 + m;
    const int64_t n = 8 + 7 * (m % 8);
    const auto sums = [&](DType input) {
      return MatMul(Cast(e.Given(input, {m, k}), kI32),
                    Cast(e.Fixed(kI8, {k, n}), kI32)) +
             e.Constant({kI32, {n}});
    };
    const auto floats = [&](DType input) {
      return Cast(sums(input), kF32) * (e.Constant({kF32, {n}}) / 512);
    };
    e.Output(sums(kI8));
    e.Output(Relu(floats(kU8) + e.Constant({kF32, {n}})));
    e.Output(Cast(Round(floats(kU8)) + 100, kU8));
    e.Output(Cast(Round(floats(kI8)) + -3, kI8));
    e.ExpectExactResults();
  }
}

TEST_P(IntegerProducts, TakeBatchesTransposesAndWindows) {
  ByteExample e;
  const auto given = [&](DType dtype, const Shape& shape) {
    return Cast(e.Given(dtype, shape), kI32);
  };
  e.Output(MatMul(given(kU8, {260, 4}), given(kI8, {4, 9})));
  e.Output(MatMul(SwapAxes(given(kI8, {2, 7, 3}), 1, 2),
                  SwapAxes(given(kI8, {2, 9, 7}), 1, 2)));
  for (const DType t : {kU8, kI8}) {
    const Tensor x = given(t, {2, 6, 5, 4});
    e.Output(
        Conv(x, Cast(e.Fixed(kI8, {18, 3, 3, 2}), kI32),
             {.bias = e.Constant({kI32, {18}}), .padding = {1}, .groups = 2}));
    e.Output(Conv(x, Cast(e.Fixed(kI8, {9, 6, 1, 1}), kI32)));
  }
  e.ExpectExactResults();
}

}  // namespace

}  // namespace sluice
