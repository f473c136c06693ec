// Products and lookups that read narrow tensors. All the data is such that
// every order of summing is exact.

#include <cstdint>
#include <vector>

#include "sluice/ops/ops.h"
#include "sluice/tests/conformance/rows.h"

namespace sluice::conformance {
namespace {

Tensor AnyBytes(Rows& rows, DType dtype, const Shape& shape) {
  return rows.Weights({dtype, shape}, INT64_MAX);
}

// [columns, depth], in blocks of `block`.
Tensor BlockMatrix(Rows& rows, int64_t columns, int64_t depth, int64_t block,
                   DequantizeOptions options, DType scales, bool has_zeros) {
  const Shape blocks = {columns, depth / block};
  if (has_zeros) options.zeros = AnyBytes(rows, kU8, blocks);
  const Tensor codes =
      AnyBytes(rows, kU8, {columns, depth / block, block * options.bits / 8});
  return Dequantize(codes, rows.Weights({scales, blocks}, 2), options);
}

Tensor Requantized(const Tensor& x, DType dtype, double zero = 7) {
  return Cast(Round(x) + zero, dtype);
}

}  // namespace

void NarrowFloatRows(Rows& rows) {
  for (const DType dtype : {kF16, kBF16}) {
    const auto wide = [&](const Shape& shape) {
      // Enough elements that the cast is not folded.
      return Cast(rows.Weights({dtype, shape}, 3), kF32);
    };
    const Tensor matrix = wide({67, 70});
    for (const int64_t m : {1, 9}) {
      const Tensor x = rows.Small({kF32, {m, 67}}, 3);
      const Tensor y = Relu(MatMul(x, matrix) + rows.Weights({kF32, {70}}, 9));
      rows.Expect(MatMul(y, SwapAxes(matrix, 0, 1)), kAnyOrder);
    }
    rows.Expect(Take(matrix, rows.Small({kI64, {5}}, 70)), kAnyOrder);
    rows.Expect(Conv(rows.Small({kF32, {1, 16, 4, 3}}, 3), wide({32, 16, 3, 3}),
                     {.padding = {1}}),
                kAnyOrder);
  }
}

void IntegerProductRows(Rows& rows) {
  const auto noise = [&](DType dtype, const Shape& shape) {
    return Cast(rows.Noise({dtype, shape}), kI32);
  };
  const auto weights = [&](DType dtype, const Shape& shape) {
    return Cast(AnyBytes(rows, dtype, shape), kI32);
  };
  const auto fractions = [&](const Shape& shape) {
    return rows.Weights({kF32, shape}, 3) / 4096;
  };
  for (const DType input : {kU8, kI8}) {
    rows.Expect(MatMul(noise(input, {5, 24}), weights(kI8, {24, 12})));
    rows.Expect(MatMul(noise(input, {1, 9}), weights(kI8, {9, 11})));
  }
  rows.Expect(MatMul(noise(kU8, {2, 3, 7}), noise(kI8, {2, 7, 9})));
  rows.Expect(MatMul(noise(kI8, {3, 7}), weights(kU8, {7, 9})));

  const auto sums = [&] {
    return Cast(MatMul(noise(kU8, {3, 16}), weights(kI8, {16, 20})) +
                    rows.Weights({kI32, {20}}, 9999),
                kF32);
  };
  rows.Expect(Relu(sums() * fractions({20}) + rows.Weights({kF32, {20}}, 9)),
              kAnyOrder);
  rows.Expect(Requantized(sums() * (1.0 / 128), kU8));
  rows.Expect(Requantized(sums() * fractions({20}), kI8));
  rows.Expect(Requantized(sums() * fractions({20}), kI8, -2.5));
  for (const double zero : {-100, 200}) {
    rows.Expect(Requantized(Relu(sums() * (1.0 / 128)), kI8, zero));
    rows.Expect(Requantized(
        Relu(sums() * (1.0 / 128) + rows.Weights({kF32, {20}}, 9)), kU8, zero));
  }
  rows.Expect(Requantized(sums() * NAN, kI8));

  const Tensor image = noise(kU8, {2, 6, 5, 4});
  const Tensor y = Conv(image, weights(kI8, {18, 3, 3, 2}),
                        {.bias = rows.Weights({kI32, {18}}, 9999),
                         .strides = {2, 1},
                         .padding = {1},
                         .groups = 2});
  rows.Expect(Requantized(Cast(y, kF32) * fractions({18, 1, 1}), kU8));
  rows.Expect(Conv(image, weights(kI8, {6, 1, 2, 2}), {.groups = 6}));
}

void BlockRows(Rows& rows) {
  for (const int64_t bits : {2, 4, 8}) {
    const Tensor matrix = BlockMatrix(rows, 11, 48, 16, {.bits = bits},
                                      bits == 4 ? kF16 : kF32, bits != 8);
    for (const int64_t m : {1, 6}) {
      rows.Expect(
          MatMul(rows.Small({kF32, {m, 48}}, 3), SwapAxes(matrix, 0, 1)) +
              rows.Weights({kF32, {11}}, 9),
          kAnyOrder);
    }
    if (bits != 4) continue;
    rows.Expect(MatMul(rows.Small({kF32, {3, 11}}, 3), matrix), kAnyOrder);
    rows.Expect(Take(matrix, rows.Small({kI32, {2, 2}}, 13)), kAnyOrder);
  }
  for (const DType dtype : {kBF16, kF64}) {
    rows.Expect(BlockMatrix(rows, 3, 12, 6, {.dtype = dtype}, dtype, false),
                kAnyOrder);
  }
  const Tensor halves =
      BlockMatrix(rows, 5, 8, 8, {.dtype = kF16}, kBF16, false);
  rows.Expect(MatMul(rows.Small({kF16, {2, 3, 8}}, 3), SwapAxes(halves, 0, 1)),
              kAnyOrder);
}

}  // namespace sluice::conformance
