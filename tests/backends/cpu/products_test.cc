// Matrix products and convolutions, at sizes that reach each kernel's edges.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/backends/cpu/example.h"
#include "sluice/tests/backends/cpu/instruction_sets.h"

namespace sluice {
namespace {

using Products = InstructionSetTest;
INSTANTIATE_TEST_SUITE_P(Target, Products, InstructionSets(),
                         InstructionSetName);

// An example whose operands and epilogues are drawn from a seed.
struct DrawnExample : Example {
  explicit DrawnExample(int seed) : random(seed) {}

  int64_t Among(std::initializer_list<int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  }
  bool Flip() { return Among({0, 1}) == 1; }

  // Constant or not, with its last two axes lying either way.
  Tensor Operand(TensorType type, bool may_be_constant = true) {
    const bool swapped = Flip();
    if (swapped) std::swap(type.shape.back(), type.shape[type.rank() - 2]);
    const Tensor x = may_be_constant && Flip() ? Constant(type) : Input(type);
    return swapped ? SwapAxes(x, -1, -2) : x;
  }

  void OutputWithEpilogue(Tensor y, const Shape& bias_shape) {
    if (Flip()) y = y + Constant({y.dtype(), bias_shape});
    if (Flip()) y = y + Input(y.type());
    if (Flip()) y = Relu(y);
    Output(Flip() ? Clamp(y, -5, 9) : y);
  }

  std::minstd_rand random;
};

TEST_P(Products, MatchTheInterpreterInEveryFloatTypeAndLayout) {
  for (const DType t : {kF32, kF64, kF16, kBF16}) {
    SCOPED_TRACE(NameOf(t));
    Example e;
    const Tensor x = e.Input({t, {13, 27}});
    const Tensor heads = e.Input({t, {7, 3, 9}});
    const Tensor residual = e.Input({t, {13, 35}});
    e.Output(Relu(MatMul(x, e.Constant({t, {27, 35}})) + e.Constant({t, {35}}) +
                  residual));
    e.Output(MatMul(SwapAxes(x, 0, 1), residual));
    e.Output(MatMul(Transpose(heads, {1, 0, 2}), Transpose(heads, {1, 2, 0})));
    e.Output(MatMul(x, e.Input({t, {2, 27, 1}})));
    e.Output(MatMul(Reverse(x, 1), e.Constant({t, {2, 27, 5}})));
    e.Output(MatMul(Reverse(x, 0), Reverse(Reverse(SwapAxes(x, 0, 1), 0), 1)));
    e.ExpectExactResults();
  }
}

TEST_P(Products, OfDrawnSizesMatchTheInterpreter) {
  for (int seed = 1; seed <= 40; ++seed) {
    SCOPED_TRACE(seed);
    DrawnExample e(seed * 7919);
    const DType t = seed % 4 == 0 ? kF64 : kF32;
    const int64_t m = e.Among({1, 2, 3, 5, 7, 13, 19});
    const int64_t k = e.Among({1, 3, 8, 21});
    const int64_t n = e.Among({1, 4, 8, 16, 24, 37, 70});
    const Tensor x = e.Operand({t, {e.Among({1, 2}), 1, m, k}}, false);
    e.OutputWithEpilogue(MatMul(x, e.Operand({t, {e.Among({1, 2}), k, n}})),
                         {n});
    e.ExpectExactResults();
  }
}

// Whole and ragged vectors, up to and beyond the eight that a single row takes
// at once.
std::vector<int64_t> WidthsAroundTiles(DType dtype) {
  const int64_t lanes = DispatchedVectorBits() / 8 / ByteSize(dtype);
  return {lanes - 1, lanes,         lanes + 1, 2 * lanes,
          3 * lanes, 4 * lanes - 1, 8 * lanes, 11 * lanes + 1};
}

Tensor WithWholeEpilogue(Example& e, const Tensor& y, const Shape& bias_shape) {
  const Tensor biased = y + e.Constant({y.dtype(), bias_shape});
  return Clamp(Relu(biased + e.Input(y.type())), -5, 9);
}

TEST_P(Products, FillEveryShapeOfTile) {
  for (const DType t : {kF32, kF64}) {
    for (int64_t m = 1; m <= 7; ++m) {
      SCOPED_TRACE(absl::StrCat(NameOf(t), ", ", m, " rows"));
      Example e;
      const Tensor x = e.Input({t, {m, 5}});
      for (const int64_t n : WidthsAroundTiles(t)) {
        e.Output(MatMul(x, e.Input({t, {5, n}})));
        e.Output(WithWholeEpilogue(e, MatMul(x, e.Constant({t, {5, n}})), {n}));
      }
      e.ExpectExactResults();
    }
  }
}

TEST_P(Products, DepthwiseLayersFillEveryShapeOfTile) {
  Example e;
  for (const int64_t n : WidthsAroundTiles(kF32)) {
    // Eight pixels are tiles of five, two and one.
    const Tensor y = Conv(e.Input({kF32, {1, n, 2, 10}}),
                          e.Constant({kF32, {n, 1, 2, 3}}), {.groups = n});
    e.Output(WithWholeEpilogue(e, y, {n, 1, 1}));
  }
  e.ExpectExactResults();
}

TEST_P(Products, SpanSeveralBlocksSlabsAndThreads) {
  struct Size {
    int64_t m, k, n;
  };
  int seed = 0;
  for (const auto [m, k, n] :
       {Size{7, 530, 17}, Size{300, 5, 20}, Size{1, 4200, 5}, Size{2, 40, 530},
        Size{30, 90, 33}}) {
    SCOPED_TRACE(++seed);
    DrawnExample e(seed * 7919);
    const Tensor x = e.Operand({kF32, {m, k}}, false);
    e.OutputWithEpilogue(MatMul(x, e.Input({kF32, {k, n}})), {n});
    e.OutputWithEpilogue(MatMul(x, e.Constant({kF32, {k, n}})), {n});
    e.ExpectExactResults();
  }
}

TEST_P(Products, ReluTurnsNaNIntoZeroAndClampKeepsIt) {
  Example e;
  const Tensor x = e.Input({kF32, {1, 4, 5, 5}});
  e.inputs[0].array.Fill(std::numeric_limits<float>::quiet_NaN());
  for (const int64_t columns : {3, 32}) {
    const TensorType weights = {kF32, {5, columns}};
    e.Output(Relu(MatMul(x, e.Constant(weights))));
    e.Output(Clamp(MatMul(x, e.Constant(weights)), 0, 6));
  }
  e.ExpectExactResults();
}

TEST_P(Products, BoundsMayBeUnknownNaNOrCrossed) {
  Example e;
  const Tensor x = e.Input({kF32, {7, 5}});
  const auto product = [&] { return MatMul(x, e.Constant({kF32, {5, 32}})); };
  e.Output(Minimum(product(), e.Input({kF32, {1}})));
  e.Output(Maximum(NAN, product()));
  e.Output(Clamp(product(), 3, -2));
  e.Output(Maximum(Minimum(product(), -2), 3));
  e.ExpectExactResults();
}

TEST_P(Products, DrawnConvolutionsMatchTheInterpreter) {
  for (int seed = 1; seed <= 36; ++seed) {
    SCOPED_TRACE(seed);
    DrawnExample e(seed * 7919);
    const DType t = seed % 9 == 0 ? kF64 : seed % 11 == 0 ? kF16 : kF32;
    const bool depthwise = seed % 3 == 1;
    const int64_t axes = e.Among({1, 2, 2, 3});
    ConvOptions options = {.groups = depthwise ? e.Among({3, 8, 35})
                                               : e.Among({1, 1, 2})};
    const int64_t channels = depthwise ? 1 : e.Among({1, 3, 4});
    const int64_t outputs =
        options.groups * (depthwise ? 1 : e.Among({2, 8, 17}));
    Shape image = {axes == 1 ? 2 : 1, options.groups * channels};
    Shape weights = {outputs, channels};
    for (int axis = 0; axis < axes; ++axis) {
      const bool is_last = axis == axes - 1;
      weights.push_back(is_last ? e.Among({1, 3}) : e.Among({1, 2}));
      image.push_back(is_last ? e.Among({5, 10}) : 3);
      options.strides.push_back(e.Among({1, 1, 2, 1 << 25}));
      options.dilations.push_back(e.Among({1, 1, 2}));
      options.padding.push_back(e.Among({0, 1, is_last ? 4 : 1}));
      options.padding_high.push_back(e.Among({0, 1}));
    }
    Shape bias(axes + 1, 1);
    bias[0] = outputs;
    const Tensor x = e.Input({t, image});
    const Tensor y = Conv(x, e.Operand({t, weights}), options);
    if (t == kF16) {
      e.Output(y);
    } else {
      e.OutputWithEpilogue(y, bias);
    }
    e.ExpectExactResults();
  }
}

TEST_P(Products, WindowsSpanSeveralBlocksAndSlabs) {
  Example e;
  e.Output(Conv(e.Input({kF32, {2, 1, 12, 13}}), e.Input({kF32, {3, 1, 2, 2}}),
                {.padding = {1}}));
  e.Output(Conv(e.Input({kF32, {1, 35, 3, 4}}),
                e.Constant({kF32, {5, 35, 3, 3}}), {.padding = {1}}));
  e.ExpectExactResults();
}

// By the definition, in f64. The interpreter is too slow for these sizes.
std::vector<double> Convolve3x3(const Array& image, const Array& weights,
                                int64_t pad) {
  const int64_t channels = image.shape()[1];
  const int64_t height = image.shape()[2];
  const int64_t width = image.shape()[3];
  const float* x = image.values<float>().data();
  std::vector<double> sums;
  const auto sum_at = [&](const float* w, int64_t top, int64_t left) {
    double sum = 0;
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t i = top; i < top + 3; ++i) {
        for (int64_t j = left; j < left + 3; ++j, ++w) {
          if (i < 0 || i >= height || j < 0 || j >= width) continue;
          sum += *w * x[(c * height + i) * width + j];
        }
      }
    }
    return sum;
  };
  for (int64_t n = 0; n < image.shape()[0];
       ++n, x += channels * height * width) {
    for (int64_t o = 0; o < weights.shape()[0]; ++o) {
      const float* w = &weights.values<float>()[o * channels * 9];
      for (int64_t i = -pad; i + 3 <= height + pad; ++i) {
        for (int64_t j = -pad; j + 3 <= width + pad; ++j) {
          sums.push_back(sum_at(w, i, j));
        }
      }
    }
  }
  return sums;
}

TEST_P(Products, WinogradsMethodSpreadsNoNanOrInfinity) {
  Array image = SmallIntegers({kF32, {1, 16, 22, 23}});
  image.mutable_values<float>()[3 * 23 + 4] = NAN;
  image.mutable_values<float>().back() = INFINITY;
  Array weights = SmallIntegers({kF32, {40, 16, 3, 3}}, 2);
  weights.mutable_values<float>()[29 * 16 * 9 + 4] = INFINITY;
  Builder b;
  const Tensor x = b.Input("x", image.type());
  b.Output("y", Conv(x, b.Constant(weights), {.padding = {1}}));
  const Array y = SessionOf(b).Run({{"x", image}}).value()[0];
  const std::vector<double> exact = Convolve3x3(image, weights, 1);
  for (int64_t i = 0; i < exact.size(); ++i) {
    ASSERT_THAT(y.values<float>()[i],
                testing::NanSensitiveFloatNear(exact[i], 1e-3))
        << i;
  }
}

TEST_P(Products, WinogradsMethodLosesFewBitsOnAnyNumberOfThreads) {
  struct Layer {
    Shape image;
    int64_t outputs;
    int64_t pad;
  };
  for (const auto& [shape, outputs, pad] :
       {Layer{{2, 16, 22, 23}, 19, 1}, Layer{{1, 144, 13, 10}, 40, 0}}) {
    const Array image = SmallIntegers({kF32, shape});
    const Array weights = SmallIntegers({kF32, {outputs, shape[1], 3, 3}}, 2);
    Builder b;
    const Tensor x = b.Input("x", image.type());
    b.Output("y", Conv(x, b.Constant(weights), {.padding = {pad}}));
    b.Output("z",
             Relu(Conv(x, b.Input("w", weights.type()), {.padding = {pad}})));
    const std::vector<NamedArray> inputs = {{"x", image}, {"w", weights}};
    const Outputs one = SessionOf(b, {.threads = 1}).Run(inputs).value();
    const Outputs many = SessionOf(b, {.threads = 4}).Run(inputs).value();
    EXPECT_EQ(one[0], many[0]);

    const std::vector<double> exact = Convolve3x3(image, weights, pad);
    ASSERT_EQ(one[0].element_count(), exact.size());
    double error = 0;
    double norm = 0;
    for (int64_t i = 0; i < exact.size(); ++i) {
      const float y = one[0].values<float>()[i];
      ASSERT_EQ(many[1].values<float>()[i], std::max(y, 0.0f));
      error += std::pow(y - exact[i], 2);
      norm += std::pow(exact[i], 2);
    }
    EXPECT_LT(std::sqrt(error / norm), 2e-6);
    EXPECT_GT(error, 0) << "the direct method would be exact";
  }
}

}  // namespace
}  // namespace sluice
