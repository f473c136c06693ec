// Anchors the reference to results worked out from the specification.

#include "sluice/tests/reference/interpreter.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/control_flow.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/ops/scopes.h"
#include "sluice/tests/reference/compare.h"
#include "sluice/tests/reference/dense.h"
#include "sluice/tests/reference/evaluate.h"
#include "sluice/tests/reference/number.h"

namespace sluice::reference {
namespace {

using ::testing::ElementsAre;
using enum ScalarFunction;

constexpr Number kInfinity = std::numeric_limits<Number>::infinity();

TEST(NumberTest, EdgeCasesHaveTheirDocumentedResults) {
  const struct {
    ScalarFunction function;
    DType dtype;
    Number a, b, result;
  } cases[] = {
      {kAdd, kI8, 100, 100, -56},
      {kMul, kU64, 0x1p64L - 1, 0x1p64L - 1, 1},
      {kAbs, kI16, -32768, 0, -32768},
      {kNot, kBool, 1, 0, 0},
      {kDiv, kI32, -7, 2, -3},
      {kDiv, kI32, 7, 0, 0},
      {kDiv, kI64, -0x1p63L, -1, -0x1p63L},
      {kRem, kI32, -7, 2, -1},
      {kRem, kU8, 7, 0, 7},
      {kPow, kI8, 3, 5, -13},
      {kPow, kI8, -1, -3, -1},
      {kPow, kI8, 2, -1, 0},
      {kShiftLeft, kU8, 255, 8, 0},
      {kShiftRight, kI8, -5, -1, -1},
      {kRound, kF32, 2.5, 0, 2},
      {kAdd, kF16, 2048, 1, 2048},
      {kAdd, kBF16, 256, 3, 260},
      {kMul, kF16, 256, 256, kInfinity},
      {kSigmoid, kF64, 0, 0, 0.5},
  };
  for (const auto& [function, dtype, a, b, result] : cases) {
    EXPECT_EQ(Apply(function, dtype, a, b), result) << NameOf(function);
  }
  EXPECT_TRUE(std::isnan(Apply(kRelu, kF32, std::nanl(""), 0)));
  EXPECT_EQ(Convert(-300.5, kF32, kI8), -128);
  EXPECT_EQ(Convert(-300, kI32, kI8), -44);
}

Dense Ints(const Shape& shape, const std::vector<Number>& elements) {
  return {{kI32, shape}, elements};
}

TEST(EvaluateTest, PrimitivesGiveWorkedResults) {
  const Dense x = Ints({2, 3}, {1, 2, 3, 4, 5, 6});
  const Dense line = Ints({1, 2, 3}, x.elements);
  const Dense nine = Ints({}, {9});
  const struct {
    Primitive primitive;
    std::vector<Dense> operands;
    Dense result;
  } cases[] = {
      {prim::Elementwise{kSub},
       {x, Ints({2, 1}, {1, 4})},
       Ints({2, 3}, {0, 1, 2, 0, 1, 2})},
      {prim::Iota{kI32, {2, 2}, 0}, {}, Ints({2, 2}, {0, 0, 1, 1})},
      {prim::Transpose{{2, 0, 1}}, {line}, Ints({3, 1, 2}, {1, 4, 2, 5, 3, 6})},
      {prim::Slice{{1, 2}, {1, 2}, {1, -2}}, {x}, Ints({1, 2}, {6, 4})},
      {prim::Pad{{1}, {0}, {1}},
       {Ints({2}, {1, 2}), nine},
       Ints({4}, {9, 1, 9, 2})},
      {prim::Concat{1},
       {Ints({2, 1}, {7, 8}), x},
       Ints({2, 4}, {7, 1, 2, 3, 8, 4, 5, 6})},
      {prim::DynamicSlice{{1}, {2}}, {x, nine}, Ints({2, 2}, {2, 3, 5, 6})},
      {prim::DynamicUpdate{{1}},
       {x, Ints({2, 1}, {7, 8}), Ints({}, {-1})},
       Ints({2, 3}, {7, 2, 3, 8, 5, 6})},
      {prim::Gather{1},
       {x, Ints({1, 3}, {-2, 7, -7})},
       Ints({2, 3}, {2, 3, 1, 5, 6, 4})},
      {prim::Scatter{1, Combiner::kSum},
       {x, Ints({1, 3}, {-1, 3, 2}), Ints({1, 3}, {10, 20, 40})},
       Ints({2, 3}, {1, 2, 53, 4, 5, 6})},
      {prim::Reduce{Combiner::kProduct, {0}}, {x}, Ints({3}, {4, 10, 18})},
      {prim::Reduce{Combiner::kMax, {0}},
       {Ints({0}, {})},
       Ints({}, {INT32_MIN})},
      {prim::Scan{Combiner::kSum, 1, true},
       {x},
       Ints({2, 3}, {6, 5, 3, 15, 11, 6})},
      {prim::MatMul{},
       {line, Ints({3, 2}, x.elements)},
       Ints({1, 2, 2}, {22, 28, 49, 64})},
      {prim::Conv{{{1}, {1}, {0}, {2}}, 2},
       {line, Ints({2, 1, 2}, {1, 10, 100, 1})},
       Ints({1, 2, 2}, {20, 31, 5, 406})},
      {prim::Pool{Combiner::kMin, {2}, {{2}, {0}, {1}, {1}}},
       {line},
       Ints({1, 2, 2}, {1, 3, 4, 6})},
  };
  for (const auto& [primitive, operands, result] : cases) {
    EXPECT_EQ(Evaluate(primitive, operands, result.type).elements,
              result.elements)
        << primitive.name();
  }
}

int32_t Read(Interpreter& interpreter, int variable) {
  return interpreter.ReadVariable(variable)->values<int32_t>()[0];
}

TEST(InterpreterTest, LoopsCarryValuesAndOnlyByRefUpdatesReachTheCaller) {
  Builder b;
  const Tensor total = b.Variable("total", Array::Scalar(0));
  const Tensor one = b.Variable("one", Array::Scalar(1));
  b.Output("before", total);
  const Subgraph fibonacci = b.Subgraph(
      "fibonacci",
      [](const Tensor& x, const Tensor& y, const Tensor& sum) {
        sum += y;
        x += y;
        return std::vector{y < 5, y, x};
      },
      one, one, ByRef(total));
  const CallSite loop = While(true, {fibonacci, {one, one, total}});
  b.Output("last", loop.output(1));

  Interpreter interpreter(b.Build().value());
  EXPECT_THAT(*interpreter.Run({}),
              ElementsAre(Array::Scalar(0), Array::Scalar(8)));
  EXPECT_THAT(*interpreter.Run({}),
              ElementsAre(Array::Scalar(1 + 2 + 3 + 5), Array::Scalar(8)));
  EXPECT_EQ(Read(interpreter, 0), 22);
  EXPECT_EQ(Read(interpreter, 1), 1);
}

TEST(InterpreterTest, ContextsRunWhenTheHostWritesAndReads) {
  Builder b;
  const Tensor v = b.Variable("v", Array::Scalar(1));
  {
    const InContext load(ExecutionContext::kLoadWeights);
    v *= 10;
  }
  v += 1;
  {
    const InContext store(ExecutionContext::kStoreWeights);
    v *= -1;
  }
  Interpreter interpreter(b.Build().value());
  EXPECT_EQ(Read(interpreter, 0), 1);
  ASSERT_TRUE(interpreter.Run({}).ok() && interpreter.Run({}).ok());
  EXPECT_EQ(Read(interpreter, 0), -12);
  EXPECT_EQ(Read(interpreter, 0), -12);
  ASSERT_TRUE(interpreter.WriteVariable(0, Array::Scalar(3)).ok());
  ASSERT_TRUE(interpreter.Run({}).ok());
  EXPECT_EQ(Read(interpreter, 0), -31);
}

TEST(CompareTest, AllowsNoMoreThanTheTolerance) {
  auto same = [](float actual, float expected, const Tolerance& tolerance) {
    return Compare(Array::Scalar(actual), Array::Scalar(expected), tolerance)
        .ok();
  };
  EXPECT_FALSE(same(1 + 0x1p-23f, 1, {}));
  EXPECT_TRUE(same(1 + 0x2p-23f, 1, {.ulps = 2}));
  EXPECT_FALSE(same(1 + 0x3p-23f, 1, {.ulps = 2}));
  EXPECT_TRUE(same(0x1p-23f, 0, {.ulps = 1, .scale = 1}));
  EXPECT_FALSE(same(-0.0f, 0, {}));
  EXPECT_TRUE(same(-0.0f, 0, {.either_zero = true}));
  EXPECT_TRUE(same(-std::nanf(""), std::nanf(""), {}));
  EXPECT_FALSE(same(std::nanf(""), 1, {.ulps = 1e9}));
  EXPECT_FALSE(Compare(Array::Scalar(1), Array::Scalar(2), {.ulps = 1e9}).ok());
}

}  // namespace
}  // namespace sluice::reference
