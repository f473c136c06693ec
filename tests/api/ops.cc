// Every op, once.

#include <cmath>
#include <numbers>
#include <vector>

#include "sluice/sluice.h"
#include "tests/api/check.h"

namespace api {
namespace {

void FloatOps() {
  Trial t;
  constexpr double kX = 0.75;
  const Tensor x = t.Given({}, {kX});
  const double sigmoid = 1 / (1 + std::exp(-kX));
  const double inner =
      std::sqrt(2 / std::numbers::pi) * (kX + 0.044715 * kX * kX * kX);
  t.Expect(Stack({Neg(x), Abs(-x), Sign(x), Relu(-x), Square(x), Copy(x)}),
           {-kX, kX, 1, 0, kX * kX, kX});
  t.Expect(Stack({Floor(x), Ceil(x), Round(x), Sqrt(x), Rsqrt(x)}),
           {0, 1, 1, std::sqrt(kX), 1 / std::sqrt(kX)});
  t.Expect(Stack({Exp(x), Expm1(x), Log(x), Log1p(x)}),
           {std::exp(kX), std::expm1(kX), std::log(kX), std::log1p(kX)});
  t.Expect(Stack({Sin(x), Cos(x), Tan(x), Atan2(x, 2)}),
           {std::sin(kX), std::cos(kX), std::tan(kX), std::atan2(kX, 2)});
  t.Expect(Stack({Asin(x), Acos(x), Atan(x)}),
           {std::asin(kX), std::acos(kX), std::atan(kX)});
  t.Expect(Stack({Sinh(x), Cosh(x), Tanh(x), Erf(x)}),
           {std::sinh(kX), std::cosh(kX), std::tanh(kX), std::erf(kX)});
  t.Expect(Stack({Asinh(x), Acosh(x + 1), Atanh(x)}),
           {std::asinh(kX), std::acosh(kX + 1), std::atanh(kX)});
  t.Expect(Stack({Sigmoid(x), Silu(x), Softplus(x)}),
           {sigmoid, kX * sigmoid, std::log1p(std::exp(kX))});
  t.Expect(Gelu(x), {kX * (1 + std::erf(kX / std::numbers::sqrt2)) / 2});
  t.Expect(GeluTanh(x), {kX * (1 + std::tanh(inner)) / 2});
  t.Expect(Stack({Minimum(x, 0), Maximum(x, 1), Clamp(x, 0, 0.5), Pow(x, 3)}),
           {0, 1, 0.5, kX * kX * kX});
  t.Expect(Stack({IsNan(Log(-x)), IsInf(x / 0), IsFinite(x), IsNan(x)}),
           {1, 1, 1, 0});
  t.Run();
}

void IntegerOps() {
  Trial t;
  const Tensor n = t.Given({}, {13}, kI32);
  t.Expect(Stack({Add(n, 2), Sub(n, 2), Mul(n, 2), Div(n, 2), Rem(n, 2)}),
           {15, 11, 26, 6, 1});
  t.Expect(Stack({n + 2, n - 2, n * 2, n / 2, n % 2, -n, n / 0}),
           {15, 11, 26, 6, 1, -13, 0});
  t.Expect(Stack({Not(n), And(n, 6), Or(n, 6), Xor(n, 6), ShiftLeft(n, 1),
                  ShiftRight(n, 1)}),
           {-14, 4, 15, 11, 26, 6});
  t.Expect(Stack({~n, n & 6, n | 6, n ^ 6, n << 1, n >> 1}),
           {-14, 4, 15, 11, 26, 6});
  t.Expect(Stack({Equal(n, 13), NotEqual(n, 13), Less(n, 13), LessEqual(n, 13),
                  Greater(n, 13), GreaterEqual(n, 13)}),
           {1, 0, 0, 1, 0, 1});
  t.Expect(Stack({(n < 14), n <= 12, (n > 12), n >= 14}), {1, 0, 1, 0});
  t.Expect(Select(n > 0, Cast(n, kF16) / 2, 0), {6.5});

  const Tensor m = Copy(n);
  t.Expect(m += 3, {16});
  t.Expect(m -= 1, {15});
  t.Expect(m *= 4, {60});
  t.Expect(m /= 2, {30});
  t.Expect(m %= 16, {14});
  t.Expect(m &= 7, {6});
  t.Expect(m |= 3, {7});
  t.Expect(m ^= 2, {5});
  t.Expect(m <<= 3, {40});
  t.Expect(m >>= 1, {20});
  t.Expect(Accumulate(m, n), {33});
  t.Expect(Assign(m, 9), {9});
  t.Run();
}

void MovementOps() {
  Trial t;
  const Tensor x = t.Given({2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor row = t.Given({2}, {7, 8});
  Require(Reshape(x, {-1, 2}).shape() == Shape{3, 2});
  Require(ExpandDims(x, 1).shape() == Shape{2, 1, 3});
  t.Expect(Squeeze(Reshape(x, {1, 6})), {1, 2, 3, 4, 5, 6});
  t.Expect(Broadcast(row, {2, 2}), {7, 8, 7, 8});
  t.Expect(Transpose(x, {1, 0}), {1, 4, 2, 5, 3, 6});
  t.Expect(SwapAxes(x, 0, -1), {1, 4, 2, 5, 3, 6});
  t.Expect(Reverse(x, 1), {3, 2, 1, 6, 5, 4});
  t.Expect(Slice(x, {{1, 2}, {.step = -2}}), {6, 4});
  t.Expect(Slice(x, 1, SliceRange{.start = 1, .stop = 2}), {2, 5});
  t.Expect(Pad(row, {1}, {2}, 9, {1}), {9, 7, 9, 8, 9, 9});
  t.Expect(Concat({x, ExpandDims(row, 1)}, 1), {1, 2, 3, 7, 4, 5, 6, 8});
  t.Expect(Split(x, 2, 1)[1], {3, 6});
  t.Expect(x.Split({1, 2}, 1)[1], {2, 3, 5, 6});

  const Tensor one = t.Given({}, {1}, kI32);
  const Tensor at = t.Given({2, 1}, {2, 0}, kI64);
  const Tensor column = Reshape(row, {2, 1});
  t.Expect(DynamicSlice(x, 1, {one}, {2}), {2, 3, 5, 6});
  t.Expect(DynamicUpdate(x, column, 1, {one}), {1, 7, 3, 4, 8, 6});
  t.Expect(DynamicUpdateInPlace(Copy(x), column, 1, {0}), {7, 2, 3, 8, 5, 6});
  t.Expect(Gather(x, at, 1), {3, 4});
  t.Expect(Take(x, one), {4, 5, 6});
  t.Expect(Scatter(x, at, column, 1, Combiner::kReplace), {1, 2, 7, 8, 5, 6});
  t.Expect(Scatter(x, at, column, 1, Combiner::kProduct), {1, 2, 21, 32, 5, 6});
  t.Expect(Scatter(x, at, 3.5, 1, Combiner::kMin), {1, 2, 3, 3.5, 5, 6});
  t.Expect(Scatter(x, at, 3.5, 1, Combiner::kMax), {1, 2, 3.5, 4, 5, 6});
  t.Expect(ScatterInPlace(Copy(x), at, column, 1, Combiner::kSum),
           {1, 2, 10, 12, 5, 6});
  t.Run();
}

void ReductionOps() {
  Trial t;
  const Tensor x = t.Given({2, 3}, {1, 5, 3, 4, 2, 6});
  Require(Sum(x, -1, ReduceOptions{.keep_dims = true}).shape() == Shape{2, 1});
  t.Expect(Stack({Sum(x), Product(x, Axes::All()), Mean(x, {0, 1})}),
           {21, 720, 3.5});
  t.Expect(Concat({Min(x, 1), Max(x, 0)}), {1, 2, 4, 5, 6});
  t.Expect(Concat({ArgMin(x, 1), ArgMax(x, 1)}), {0, 1, 1, 2});
  t.Expect(CumSum(x, 1), {1, 6, 9, 4, 6, 12});
  t.Expect(CumProduct(x, 0, ScanOptions{.reverse = true}),
           {4, 10, 18, 4, 2, 6});
  t.Expect(SequenceLength2D(Cast(x, kI64)), {3, 2});
  t.Expect(SequenceLength2D(Cast(x, kI64), 5), {2, 3});
  t.Expect(SequenceLength3D(t.Given({1, 3, 2}, {0, 1, 0, 0, 2, 0})), {2});
  t.Run();
}

void LayerOps() {
  Trial t;
  const Tensor matrix = t.Given({2, 2}, {1, 2, 3, 4});
  const Tensor pair = t.Given({2}, {1, 7});
  t.Expect(MatMul(matrix, matrix), {7, 10, 15, 22});
  t.Expect(MatMul(matrix, pair), {15, 31});
  t.Expect(Softmax(Log(pair)), {0.125, 0.875});
  t.Expect(Exp(LogSoftmax(Log(pair), 0)), {0.125, 0.875});
  const NormOptions norm = {
      .scale = pair, .bias = pair, .axes = 0, .epsilon = 7};
  t.Expect(LayerNorm(pair, norm), {0.25, 12.25});
  t.Expect(RmsNorm(pair), {0.2, 1.4});

  const Tensor signal = t.Given({1, 1, 4}, {1, 2, 3, 4});
  const ConvOptions conv = {.bias = t.Given({1}, {100}),
                            .strides = {2},
                            .padding = {1},
                            .padding_high = {0},
                            .dilations = {2},
                            .groups = 1};
  t.Expect(Conv(signal, Reshape(pair, {1, 1, 2}), conv), {114, 130});
  t.Expect(MaxPool(signal, {2}), {2, 4});
  const PoolOptions pool = {.strides = {2},
                            .padding = {1},
                            .padding_high = {0},
                            .dilations = {1},
                            .count_padding = true};
  t.Expect(AveragePool(signal, {2}, pool), {0.5, 2.5});
  t.Run();
}

void NamedDimensions() {
  Trial t;
  const Tensor x = t.Given({2, 3}, {1, 2, 3, 4, 5, 6});
  auto [i, j, k] = Dims("i", "j", "k");
  Require(!i.is_bound() && !i.size().ok() && i.label() == "i");
  const Tensor product = Sum(x[{i, k}] * x[DimList{j, k}], k);
  Require(product.rank() == 0 && product.dims() == std::vector{i, j});
  Require(k.size().value() == 3 && k.Bind(3).ok() && !k.Bind(4).ok());
  Require(Dim("i", 2) != i && Dims(3).size() == 3);
  t.Expect(product.Order({i, j}), {14, 32, 32, 77});
  t.Expect(x[{i, k}].Order({{k, i}}), {1, 4, 2, 5, 3, 6});
  t.Expect(ArgMax(x[i], Axis(i)), {1, 1, 1});

  const Dim head("head", 1);
  const Dim tail("tail");
  t.Expect(Split(x[{i, k}], SplitSizes{head, tail}, k)[1].Order({i, tail}),
           {2, 3, 5, 6});
  t.Run();
}

}  // namespace

void UseOps() {
  FloatOps();
  IntegerOps();
  MovementOps();
  ReductionOps();
  LayerOps();
  NamedDimensions();
}

}  // namespace api
