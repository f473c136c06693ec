// What each op of the builder computes, against its formula.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();

class ValuesTest : public BuilderFixture {
 protected:
  struct Row {
    Tensor tensor;
    Shape shape;
    Values values;
  };

  // Runs all rows as one program.
  void Expect(const std::vector<Row>& rows, double tolerance = 1e-5) {
    std::vector<Tensor> tensors;
    tensors.reserve(rows.size());
    for (const Row& row : rows) tensors.push_back(row.tensor);
    const std::vector<Values> results = Evaluate(tensors);
    for (int i = 0; i < rows.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "row " << i);
      EXPECT_EQ(rows[i].tensor.shape(), rows[i].shape);
      EXPECT_TRUE(Near(results[i], rows[i].values, tolerance));
    }
  }

  Tensor Vector(const Values& values, DType dtype = kF32) {
    return Data({dtype, {std::ssize(values)}}, values);
  }
};

TEST_F(ValuesTest, FunctionsOfOneFloat) {
  struct Function {
    Tensor (*op)(const Operand&);
    double (*formula)(double);
  };
  const std::vector<Function> functions = {
      {Neg, [](double x) { return -x; }},
      {Abs, std::fabs},
      {Sign, [](double x) { return std::copysign(1, x); }},
      {Relu, [](double x) { return std::max(x, 0.0); }},
      {Square, [](double x) { return x * x; }},
      {Floor, std::floor},
      {Ceil, std::ceil},
      {Round, std::nearbyint},
      {Sqrt, std::sqrt},
      {Rsqrt, [](double x) { return std::pow(x, -0.5); }},
      {Exp, std::exp},
      {Expm1, std::expm1},
      {Log, std::log},
      {Log1p, std::log1p},
      {Sin, std::sin},
      {Cos, std::cos},
      {Tan, std::tan},
      {Asin, std::asin},
      {Acos, std::acos},
      {Atan, std::atan},
      {Sinh, std::sinh},
      {Cosh, std::cosh},
      {Tanh, std::tanh},
      {Asinh, std::asinh},
      {Acosh, std::acosh},
      {Atanh, std::atanh},
      {Erf, std::erf},
      {Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {Silu, [](double x) { return x / (1 + std::exp(-x)); }},
      {Softplus, [](double x) { return std::log(1 + std::exp(x)); }},
      {Gelu, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }},
      {GeluTanh,
       [](double x) {
         const double inner = x + 0.044715 * std::pow(x, 3);
         return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * inner)) /
                2;
       }},
  };
  const Values points = {-2.5, -0.75, 0.25, 1.5, 3};
  const Tensor x = Vector(points);
  std::vector<Row> rows;
  for (const auto& [op, formula] : functions) {
    Values expected = points;
    for (double& value : expected) value = formula(value);
    rows.push_back({op(x), {5}, expected});
  }
  Expect(rows);
}

TEST_F(ValuesTest, OperatorsAndPredicates) {
  const Tensor x = Vector({-7, 2, 12}, kI32);
  const Tensor special = Vector({kNan, -kInf, 1});
  Expect({
      {-x, {3}, {7, -2, -12}},
      {~x, {3}, {6, -3, -13}},
      {x + 2, {3}, {-5, 4, 14}},
      {2 - x, {3}, {9, 0, -10}},
      {x * 2, {3}, {-14, 4, 24}},
      {x / 2, {3}, {-3, 1, 6}},
      {x % 5, {3}, {-2, 2, 2}},
      {x & 6, {3}, {0, 2, 4}},
      {x | 6, {3}, {-1, 6, 14}},
      {x ^ 6, {3}, {-1, 4, 10}},
      {x << 2, {3}, {-28, 8, 48}},
      {x >> 1, {3}, {-4, 1, 6}},
      {x < 2, {3}, {1, 0, 0}},
      {x <= 2, {3}, {1, 1, 0}},
      {x > 2, {3}, {0, 0, 1}},
      {x >= 2, {3}, {0, 1, 1}},
      {Equal(x, 2), {3}, {0, 1, 0}},
      {NotEqual(x, 2), {3}, {1, 0, 1}},
      {Pow(x, 2), {3}, {49, 4, 144}},
      {Minimum(x, 3), {3}, {-7, 2, 3}},
      {Maximum(x, 3), {3}, {3, 3, 12}},
      {Clamp(x, 0, 5), {3}, {0, 2, 5}},
      {Select(x > 0, x, 9), {3}, {9, 2, 12}},
      {Cast(x, kU8), {3}, {249, 2, 12}},
      {Atan2(Vector({1}), -2), {1}, {std::atan2(1, -2)}},
      {Softplus(Vector({200, -200})), {2}, {200, 0}},
      {IsNan(special), {3}, {1, 0, 0}},
      {IsInf(special), {3}, {0, 1, 0}},
      {IsFinite(special), {3}, {0, 0, 1}},
  });
}

TEST_F(ValuesTest, Movement) {
  const Tensor x = Counting({kI32, {2, 3}});
  const Values all = {0, 1, 2, 3, 4, 5};
  const std::vector<Tensor> by_two = Split(x, 2, -1);
  Expect({
      {b.Zeros({kBool, {2}}), {2}, {0, 0}},
      {b.Full({kF16, {2}}, 1.5), {2}, {1.5, 1.5}},
      {b.Iota({kU8, {2, 2}}, -1), {2, 2}, {0, 1, 0, 1}},
      {Broadcast(Vector({1, 2}), {2, 2}), {2, 2}, {1, 2, 1, 2}},
      {Reshape(x, {-1, 2}), {3, 2}, all},
      {ExpandDims(x, -1), {2, 3, 1}, all},
      {Squeeze(Reshape(x, {1, 6, 1})), {6}, all},
      {Squeeze(Reshape(x, {1, 6, 1}), -1), {1, 6}, all},
      {Transpose(x, {-1, 0}), {3, 2}, {0, 3, 1, 4, 2, 5}},
      {SwapAxes(x, 0, -1), {3, 2}, {0, 3, 1, 4, 2, 5}},
      {Reverse(x, 1), {2, 3}, {2, 1, 0, 5, 4, 3}},
      {Slice(x, {{1}, {0, 2}}), {1, 2}, {3, 4}},
      {Pad(Vector({1, 2}), {1}, {2}), {5}, {0, 1, 2, 0, 0}},
      {Pad(Vector({1, 2}), {0}, {1}, 9, {1}), {4}, {1, 9, 2, 9}},
      {Concat({by_two[1], by_two[0]}, -1), {2, 3}, {2, 0, 1, 5, 3, 4}},
      {Stack({Int(4), 5}), {2}, {4, 5}},
      {Stack({Vector({1, 2}), Vector({3, 4})}, -1), {2, 2}, {1, 3, 2, 4}},
      {Split(x, {1, 0, 2}, 1)[2], {2, 2}, {1, 2, 4, 5}},
  });
}

// The expected values are Python's, for list(range(5))[start:stop:step].
TEST_F(ValuesTest, SliceFollowsPython) {
  constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
  const Tensor x = Counting({kI32, {5}});
  const std::vector<std::pair<SliceRange, Values>> cases = {
      {{}, {0, 1, 2, 3, 4}},
      {{-2}, {3, 4}},
      {{1, -1, 2}, {1, 3}},
      {{3, 1}, {}},
      {{9}, {}},
      {{kLowest, kHighest, 3}, {0, 3}},
      {{.step = -2}, {4, 2, 0}},
      {{3, 0, -1}, {3, 2, 1}},
      {{kHighest, kLowest, -3}, {4, 1}},
      {{.start = -9, .step = -1}, {}},
      {{.step = kLowest}, {4}},
      {{.step = kHighest}, {0}},
  };
  std::vector<Row> rows = {{Reverse(Vector({}), 0), {0}, {}}};
  for (const auto& [range, values] : cases) {
    rows.push_back({Slice(x, 0, range), {std::ssize(values)}, values});
  }
  Expect(rows);
}

TEST_F(ValuesTest, RunTimeIndices) {
  const Tensor x = Counting({kF32, {3, 2}});
  const Tensor ids = Data({kI64, {2, 2}}, {2, 0, -1, 7});
  const Tensor column = Data({kI32, {3, 1}}, {1, 0, 1});
  Expect({
      {Take(x, ids), {2, 2, 2}, {4, 5, 0, 1, 4, 5, 4, 5}},
      {Take(x, 1, -1), {3}, {1, 3, 5}},
      {Take(x, Vector({}, kI32)), {0, 2}, {}},
      {Gather(x, column, -1), {3, 1}, {1, 2, 5}},
      {Scatter(x, column, 9, -1), {3, 2}, {0, 9, 9, 3, 4, 9}},
      {Scatter(x, ids, Cast(ids, kF32), 0, Combiner::kSum),
       {3, 2},
       {0, 1, 2, 3, 5, 5}},
      {DynamicSlice(x, 0, Int(9), {2}), {2, 2}, {2, 3, 4, 5}},
      {DynamicSlice(x, {-1, 0}, {1, Int(1)}, {1, 2}), {2, 1}, {3, 5}},
      {DynamicUpdate(x, Data({kF32, {1, 2}}, {8, 9}), 0, Int(1)),
       {3, 2},
       {0, 1, 8, 9, 4, 5}},
  });
}

TEST_F(ValuesTest, Reductions) {
  const Tensor x = Data({kF32, {2, 3}}, {1, 5, 5, 4, 2, 2});
  const Tensor holes = Vector({3, kNan, 9, kNan, -kInf});
  Expect({
      {Sum(x), {}, {19}},
      {Sum(x, {}), {2, 3}, {1, 5, 5, 4, 2, 2}},
      {Sum(x, {1, 0}, {.keep_dims = true}), {1, 1}, {19}},
      {Product(x, -1), {2}, {25, 16}},
      {Min(x, 0), {3}, {1, 2, 2}},
      {Max(x, 1, {.keep_dims = true}), {2, 1}, {5, 4}},
      {Mean(x, 0), {3}, {2.5, 3.5, 3.5}},
      {Mean(Vector({})), {}, {kNan}},
      {ArgMax(x, 1), {2}, {1, 0}},
      {ArgMin(x, -1, {.keep_dims = true}), {2, 1}, {0, 1}},
      {ArgMax(holes, 0), {}, {1}},
      {ArgMin(holes, 0), {}, {1}},
      {ArgMax(Vector({0, 1, 1}, kBool), 0), {}, {1}},
      {CumSum(x, 1), {2, 3}, {1, 6, 11, 4, 6, 8}},
      {CumSum(x, 0, {.reverse = true}), {2, 3}, {5, 7, 7, 4, 2, 2}},
      {CumProduct(x, -1), {2, 3}, {1, 5, 25, 4, 8, 16}},
  });
  EXPECT_EQ(ArgMax(x, 0).dtype(), kI64);
}

TEST_F(ValuesTest, ProductsAndWindows) {
  const Tensor matrix = Counting({kF32, {2, 3}});
  const Tensor line = Data({kF32, {1, 1, 4}}, {1, 2, 3, 4});
  const Tensor taps = Data({kF32, {2, 1, 2}}, {1, 10, -1, 1});
  Expect({
      {MatMul(matrix, Vector({1, 2, 3})), {2}, {8, 26}},
      {MatMul(Vector({1, 2}), matrix), {3}, {6, 9, 12}},
      {MatMul(Vector({1, 2}), Vector({3, 4})), {}, {11}},
      {MatMul(Vector({1, 2}), Counting({kF32, {2, 2, 1}})), {2, 1}, {2, 8}},
      {Conv(line, taps, {.bias = Vector({100, 200})}),
       {1, 2, 3},
       {121, 132, 143, 201, 201, 201}},
      {Conv(line, taps, {.strides = {2}, .padding = {1}}),
       {1, 2, 3},
       {10, 32, 4, 1, 1, -4}},
      {Conv(line, taps, {.padding_high = {1}, .dilations = {3}}),
       {1, 2, 2},
       {41, 2, 3, -2}},
      {Conv(Reshape(line, {1, 2, 2}), taps, {.groups = 2}), {1, 2, 1}, {21, 1}},
      {MaxPool(-line, {2}, {.padding = {1}}), {1, 1, 3}, {-1, -2, -4}},
      {MaxPool(Reshape(line, {1, 1, 2, 2}), {2}), {1, 1, 1, 1}, {4}},
      {AveragePool(line, {2}, {.strides = {1}}), {1, 1, 3}, {1.5, 2.5, 3.5}},
      {AveragePool(line, {2}, {.padding = {1}}), {1, 1, 3}, {1, 2.5, 4}},
      {AveragePool(line, {2}, {.padding = {1}, .count_padding = true}),
       {1, 1, 3},
       {0.5, 2.5, 2}},
  });
}

TEST_F(ValuesTest, SoftmaxAndNormsFollowTheirFormulas) {
  constexpr int kRows = 3;
  constexpr int kWidth = 7;
  const Tensor x = Noise({kRows, kWidth});
  const Tensor scale = Noise({kWidth});
  const Tensor bias = Noise({kWidth});
  const std::vector<Values> data = Evaluate({x, scale, bias});
  Values softmax, log_softmax, layer_norm, rms_norm;
  for (int row = 0; row < kRows; ++row) {
    const double* values = &data[0][size_t{kWidth} * row];
    double exps = 0, mean = 0, squares = 0;
    for (int i = 0; i < kWidth; ++i) {
      exps += std::exp(values[i]);
      mean += values[i] / kWidth;
      squares += values[i] * values[i] / kWidth;
    }
    const double deviation = std::sqrt(squares - mean * mean + 1e-5);
    for (int i = 0; i < kWidth; ++i) {
      softmax.push_back(std::exp(values[i]) / exps);
      log_softmax.push_back(std::log(softmax.back()));
      layer_norm.push_back((values[i] - mean) / deviation * data[1][i] +
                           data[2][i]);
      rms_norm.push_back(values[i] / std::sqrt(squares + 0.5) * data[1][i]);
    }
  }
  Expect({
      {Softmax(x), x.shape(), softmax},
      {Softmax(x + 1000), x.shape(), softmax},
      {SwapAxes(Softmax(SwapAxes(x, 0, 1), 0), 0, 1), x.shape(), softmax},
      {LogSoftmax(x + 1000), x.shape(), log_softmax},
      {LayerNorm(x, {.scale = scale, .bias = bias}), x.shape(), layer_norm},
      {RmsNorm(x, {.scale = scale, .epsilon = 0.5}), x.shape(), rms_norm},
  });
}

// Each has an intermediate value beyond 65504, the highest f16.
TEST_F(ValuesTest, HalfPrecisionCompositesComputeInF32) {
  constexpr int kCount = 1 << 16;
  const Tensor large = Vector({60000, 60000}, kF16);
  const Tensor mean = Mean(large);
  EXPECT_EQ(mean.dtype(), kF16);
  Expect({
      {mean, {}, {60000}},
      {LayerNorm(Vector({-1000, 1000}, kF16)), {2}, {-1, 1}},
      {AveragePool(Reshape(large, {1, 1, 2}), {2}), {1, 1, 1}, {60000}},
      {Sum(Softmax(Broadcast(Vector({1}, kF16), {kCount}))), {}, {1}},
  });
}

TEST_F(ValuesTest, Rt1SequenceLength2DCountsIdsOtherThanPadding) {
  const Tensor ids = Data({kI64, {3, 3}}, {0, 1, 1, 2, 0, 0, 3, 3, 3});
  EXPECT_EQ(SequenceLength2D(ids).dtype(), kI64);
  Expect({{SequenceLength2D(ids), {3}, {3, 2, 3}},
          {SequenceLength2D(ids, /*padding_id=*/0), {3}, {2, 1, 3}}});
}

TEST_F(ValuesTest, Rt2SequenceLength3DCountsStepsWithAFeature) {
  const Tensor lengths = SequenceLength3D(
      Data({kI32, {2, 2, 3}}, {-1, 0, 1, 1, -2, 0, 0, 0, 0, 3, 0, -2}));
  EXPECT_EQ(lengths.dtype(), kI32);
  Expect({{lengths, {2}, {2, 1}}});
}

TEST_F(ValuesTest, Rt9SequenceLengthsDoNotStopAtPadding) {
  const Tensor ids = Data({kI32, {3, 3}}, {2, 2, 2, 0, 0, 0, 5, 2, 5});
  const Tensor features = Data({kI32, {1, 3, 2}}, {2, 2, 0, 0, 1, -1});
  Expect({{SequenceLength2D(ids), {3}, {0, 3, 2}},
          {SequenceLength3D(features), {1}, {2}}});
}

TEST_F(ValuesTest, SequenceLengthsHandleEdgeValuesAndRefuseOtherRanks) {
  Expect({
      {SequenceLength3D(Data({kF32, {2, 1, 1}}, {kNan, -0.0})), {2}, {1, 0}},
      {SequenceLength3D(Data({kI8, {1, 1, 1}}, {-128})), {1}, {1}},
      {SequenceLength3D(Noise({1, 2, 0})), {1}, {0}},
      {SequenceLength2D(Counting({kI32, {1, 0}})), {1}, {0}},
  });
  EXPECT_TRUE(Fails(ErrorOf([&] { SequenceLength2D(Noise({2})); }),
                    "needs [batch, time], not rank 1"));
  EXPECT_TRUE(Fails(ErrorOf([&] { SequenceLength3D(Noise({2, 2})); }),
                    "needs [batch, time, features], not rank 2"));
}

}  // namespace
}  // namespace sluice
