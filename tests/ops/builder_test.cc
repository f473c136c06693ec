// Handles, literals, updates in place, and what happens after an error.

#include <cstdint>
#include <functional>
#include <limits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;
using BuilderTest = BuilderFixture;

TEST_F(BuilderTest, ErrorNamesTheLineTheOpTheOperandsAndTheRule) {
  const Tensor x = b.Input("x", {kF32, {2, 3}});
  const Tensor y = b.Input("y", {kI32, {3}});
  const int line = __LINE__ + 1;
  x + y;
  EXPECT_EQ(b.Build().status(),
            absl::InvalidArgumentError(absl::StrCat(
                __FILE__, ":", line,
                ": Add(f32[2,3], i32[3]): dtypes f32 and i32 differ; cast one "
                "of them")));
}

TEST_F(BuilderTest, EveryFormOfCallKnowsItsLine) {
  const std::vector<std::pair<int, std::function<void()>>> cases = {
      {__LINE__, [&] { 0.5 * Int(1); }},
      {__LINE__, [&] { Int(1) += 0.5; }},
      {__LINE__, [&] { -Bool(true); }},
      {__LINE__, [&] { Gelu(Int(1)); }},
      {__LINE__, [&] { Concat({Int(1)}); }},
      {__LINE__, [&] { Int(1)[Dim("i")]; }},
      {__LINE__, [&] { Int(1).Order({Dim("i")}); }},
      {__LINE__, [&] { Int(1).Split(1); }},
      {__LINE__, [&] { b.Input("", {}); }},
      {__LINE__, [&] { b.Output("", 1); }},
      {__LINE__, [&] { b.Subgraph("g", Neg, Tensor()); }},
      {__LINE__, [&] { Call(b.Subgraph("g", [] {}), {1}); }},
  };
  for (const auto& [line, build] : cases) {
    EXPECT_TRUE(
        Fails(ErrorOf(build), absl::StrCat("builder_test.cc:", line, ": ")));
  }
}

TEST_F(BuilderTest, RefusedCompositeIsNamedAndAddsNothing) {
  const InSequence scope;
  const Tensor x = Abs(Noise({2, 3}));
  const Tensor scale = Noise({4});
  const Program before = b.program();
  LayerNorm(x, {.scale = scale});
  EXPECT_TRUE(Fails(b.status(), "LayerNorm(f32[2,3], f32[4]): shapes"));
  EXPECT_TRUE(b.program() == before);
}

TEST_F(BuilderTest, FirstErrorIsKeptAndLaterHandlesAreInert) {
  const Tensor x = Noise({2, 3});
  const Tensor bad = Reshape(x, {7});
  const absl::Status first = b.status();
  const Program before = b.program();
  for (const Tensor& later :
       {bad, Exp(x), MatMul(x, x), Conv(bad, bad), AveragePool(bad, {2}),
        ArgMax(bad, 3), Take(bad, bad), Split(x, {1, 1})[1], bad[Dim("i")],
        bad.Order({}), b.Input("y", {}), b.Zeros({}), bad += 1}) {
    EXPECT_EQ(later.status(), first);
    EXPECT_EQ(later.rank(), 0);
    EXPECT_FALSE(later.value().valid() || later.producer().ok());
    EXPECT_FALSE(later.constant().has_value());
  }
  EXPECT_EQ(b.Build().status(), first);
  EXPECT_TRUE(b.program() == before);
}

TEST_F(BuilderTest, MistakesAreNamed) {
  auto fails = [&](const char* words, const std::function<void()>& build) {
    EXPECT_TRUE(Fails(ErrorOf(build), words)) << words;
  };
  const TensorType type = {kF32, {2}};
  fails("Input: it needs a name", [&] { b.Input("", type); });
  fails(R"(the name "x\n" is taken)", [&] {
    b.Input("x\n", type);
    b.Variable("x\n", Array::Zeros(type));
  });
  fails("the name \"y\" is taken", [&] {
    b.Output("y", 1);
    b.Output("y", 2);
  });
  fails("negative extent", [&] { b.Input("x", {kF32, {-1}}); });
  fails("only a subgraph's", [&] { b.Input("x", ByRef(type)); });
  fails("Variable \"w\": ",
        [&] { b.Variable("w", Array::FromValues<float>({2}, {1})); });
  fails("the Tensor handle is empty", [&] { Int(1) + Tensor(); });
  fails("another builder", [&] { Int(1) + Builder().Zeros({kI32, {}}); });
  fails("another builder", [&] { b.Output("y", Builder().Zeros(type)); });
  fails("is a constant", [&] { b.Constant(Array::Scalar(1)) += 1; });
  fails("cannot be stored in place", [&] { Noise({}) += Noise({2}); });
  fails("the value is i32, not f32", [&] { b.Full(type, Int(1)); });
  fails("i32 cannot hold the literal 0.5", [&] { Int(1) * 0.5; });
  fails("u8 cannot hold the literal 300", [&] { Counting({kU8}) + 300; });
  fails("u64 cannot hold the literal -1", [&] { Counting({kU64}) + -1; });
  fails("bool cannot hold the literal 2", [&] { Bool(true) & 2; });
  fails("i64 cannot hold the literal", [&] { Counting({kI64}) + 0x1p63; });
  fails("i32 cannot hold the literal nan",
        [&] { Int(1) + std::numeric_limits<double>::quiet_NaN(); });
  fails("shapes [2] and [3] do not broadcast",
        [&] { Noise({2}) * Noise({3}); });
  fails("the condition must be bool", [&] { Select(Int(1), 1, 2); });
  fails("more than one -1", [&] { Reshape(Noise({4}), {-1, -1}); });
  fails("shape [3,-1] 4 elements", [&] { Reshape(Noise({4}), {3, -1}); });
  fails("shape [0,-1] 0 elements", [&] { Reshape(Noise({0}), {0, -1}); });
  fails("axis -3 is out of range for rank 2", [&] { Sum(Noise({2, 2}), -3); });
  fails("axis 1 is listed twice", [&] { Sum(Noise({2, 2}), {1, -1}); });
  fails("has extent 2, not 1", [&] { Squeeze(Noise({2}), 0); });
  fails("a step cannot be 0", [&] { Slice(Noise({2}), 0, {.step = 0}); });
  fails("2 ranges are too many", [&] { Slice(Noise({2}), {{0, 1}, {0, 1}}); });
  fails("differ in shape", [&] { Stack({Noise({2}), Noise({3})}); });
  fails("add up to 3, but the axis has extent 4",
        [&] { Split(Noise({4}), {1, 2}); });
  fails("a size is negative", [&] { Split(Noise({4}), {5, -1}); });
  fails("must be positive", [&] { Split(Noise({4}), 0); });
  fails("pieces are above the limit",
        [&] { Split(b.Input("x", {kU8, {int64_t{1} << 40}}), 1); });
  fails("Mean(i32[]): needs a float dtype", [&] { Mean(Int(1)); });
  fails("the axis is empty", [&] { ArgMax(Noise({0}), 0); });
  fails("indices: needs an integer", [&] { Take(Noise({2}), Noise({2})); });
  fails("at least one axis", [&] { MatMul(Noise({2}), 2); });
  fails("the bias must have shape [4]", [&] {
    Conv(Noise({1, 1, 3}), Noise({4, 1, 1}), {.bias = Noise({1})});
  });
  fails("one to three spatial axes", [&] { AveragePool(Noise({4}), {2}); });
  fails("window needs 1 entries", [&] { MaxPool(Noise({1, 1, 4}), {}); });
  fails("dtypes f16 and f32 differ",
        [&] { RmsNorm(Noise({2}, kF16), {.scale = Noise({2})}); });
  fails("graph 5 is no finished subgraph",
        [&] { b.Apply(prim::Call{GraphId(5)}, {}); });
}

TEST_F(BuilderTest, OpsNeedACurrentGraph) {
  EXPECT_TRUE(Fails(Add(1, 2).status(), "no current graph", kWrongState));
  b.Output("y", Exp(Add(1, 2)));
  EXPECT_TRUE(Fails(b.status(), "Add(1, 2): there is no current", kWrongState));

  b = Builder();
  const Builder copy = b;
  const Tensor x = Int(1);
  ASSERT_TRUE(std::move(b).Build().ok());
  EXPECT_TRUE(Fails(copy.Build().status(), "already moved", kWrongState));
  EXPECT_TRUE(Fails((x + 1).status(), "no current graph", kWrongState));
}

TEST_F(BuilderTest, BuildCopiesAndIsRefusedInsideABody) {
  const Tensor x = Int(1);
  const Program first = b.Build().value();
  b.Subgraph("g", [&] {
    EXPECT_TRUE(Fails(b.Build().status(), "body of a subgraph", kWrongState));
  });
  b.Output("y", x + 1);
  EXPECT_EQ(first.main().ops.size(), 0);
  EXPECT_EQ(b.Build().value().main().ops.size(), 1);
}

TEST_F(BuilderTest, HandlesOutliveTheBuilder) {
  const Tensor x = Builder().Input("x", {kF32, {2}});
  EXPECT_EQ((x + 1).shape(), Shape{2});
}

TEST_F(BuilderTest, LiteralsAreFreshConstantsOfTheTensorsDType) {
  constexpr uint64_t kHighest = std::numeric_limits<uint64_t>::max();
  auto literal = [](const Tensor& result) {
    return result.producer().input(1).constant().value_or(Array());
  };
  EXPECT_EQ(literal(Counting({kU64}) + kHighest), Array::Scalar(kHighest));
  EXPECT_EQ(literal(Counting({kF64}) + 0.1), Array::Scalar(0.1));
  EXPECT_EQ(literal(Counting({kF16}) + 3), Array::Scalar(Float16(3)));
  EXPECT_EQ(literal(Int(1) + 2.0), Array::Scalar(2));
  EXPECT_EQ(literal(Int(1) + 2), Array::Scalar(2));
  EXPECT_EQ(graph().constants.size(), 5);
  EXPECT_EQ(Select(Bool(true), 1, 0).dtype(), kI32);
  EXPECT_EQ(Select(Bool(true), 1, 0.5).dtype(), kF32);
  EXPECT_EQ(Select(Bool(true), false, true).dtype(), kBool);
  EXPECT_FALSE(Int(1).constant().has_value());
}

TEST_F(BuilderTest, EveryCopyOfAHandleSeesAnUpdate) {
  const Tensor x = Counting({kI32, {3}});
  const std::vector<Tensor> copies = {x};
  const Tensor slice = Slice(x, 0, {1});
  const Tensor reshaped = Reshape(x, {3});
  b.Output("before", x);
  EXPECT_EQ(Accumulate(x, 10), x);
  EXPECT_NE(graph().outputs[0].value, x.value());
  EXPECT_THAT(Evaluate({copies[0], slice, reshaped}),
              ElementsAre(ElementsAre(10, 11, 12), ElementsAre(1, 2),
                          ElementsAre(0, 1, 2)));
}

TEST_F(BuilderTest, CompoundOperatorsUpdateInPlace) {
  const Tensor x = Int(6);
  int expected = 6;
  std::vector<Tensor> steps;
  Values expected_steps;
  auto both = [&](auto update) {
    update(x);
    update(expected);
    steps.push_back(Copy(x));
    expected_steps.push_back(expected);
  };
  both([](auto& v) { v += 7; });
  both([](auto& v) { v -= 2; });
  both([](auto& v) { v *= 9; });
  both([](auto& v) { v /= 2; });
  both([](auto& v) { v %= 20; });
  both([](auto& v) { v |= 7; });
  both([](auto& v) { v &= 29; });
  both([](auto& v) { v ^= 6; });
  both([](auto& v) { v <<= 3; });
  both([](auto& v) { v >>= 1; });
  EXPECT_EQ(Scalars(steps), expected_steps);
}

TEST_F(BuilderTest, InPlaceOpsWriteTheirTarget) {
  const Tensor x = b.Zeros({kI32, {4}});
  Assign(x, 1);
  DynamicUpdateInPlace(x, Data({kI32, {2}}, {5, 6}), 0, Int(1));
  ScatterInPlace(x, Data({kI32, {2}}, {3, 3}), 10, 0, Combiner::kSum);
  EXPECT_THAT(Evaluate(x), ElementsAre(1, 5, 6, 21));
}

TEST_F(BuilderTest, ApplyAddsAnyPrimitive) {
  const Tensor x = Int(1);
  const Tensor y = Int(2);
  const Operation add =
      b.Apply(prim::Elementwise{ScalarFunction::kAdd}, {x, 5}, true);
  EXPECT_THAT(add.outputs(), ElementsAre(x));
  EXPECT_THAT(Evaluate(x), ElementsAre(6));

  const Operation launch = b.Apply(prim::Launch{"k", {1}, {1}}, {x, y});
  EXPECT_TRUE(launch.outputs().empty());
  EXPECT_EQ(x.producer().id(), add.id());
  EXPECT_EQ(y.producer().id(), launch.id());
  b.AddEdge(add, launch);
  EXPECT_TRUE(b.Build().ok());
}

}  // namespace
}  // namespace sluice
