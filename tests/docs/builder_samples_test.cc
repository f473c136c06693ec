// The samples of the pages on the builder, its ops, named dimensions and
// sequence lengths.

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Outputs RunOnce(const Builder& b, const std::vector<NamedArray>& inputs = {}) {
  return Session::Create(b.Build().value()).value().Run(inputs).value();
}

TEST(BuilderSamples, FirstProgram) {
  // [first]
  Builder b;
  Tensor x = b.Input("x", {kF32, {2}});
  Tensor w = b.Variable("w", Array::FromValues<float>({2, 2}, {1, 2, 3, -4}));
  b.Output("y", Relu(MatMul(x, w)) + 0.5);
  absl::StatusOr<Program> program = std::move(b).Build();
  // [/first]
  const Array ones = Array::FromValues<float>({2}, {1, 1}).value();
  const Outputs outputs =
      Session::Create(program.value()).value().Run({{"x", ones}}).value();
  EXPECT_THAT(outputs[0].values<float>(), ElementsAre(4.5, 0.5));
}

TEST(BuilderSamples, Error) {
  Builder b;
  // [error]
  Tensor x = b.Input("x", {kF32, {2, 3}});
  Tensor y = Softmax(MatMul(x, x));  // MatMul is refused, and y is inert.
  b.Output("y", y);
  absl::Status status = b.Build().status();
  // [/error]
  EXPECT_THAT(status.message(),
              HasSubstr(": MatMul(f32[2,3], f32[2,3]): the contracted extents "
                        "3 and 2 differ"));
}

TEST(BuilderSamples, InPlace) {
  Builder b;
  // [in-place]
  Tensor steps = b.Variable("steps", Array::Scalar(10));
  Tensor alias = steps;
  b.Output("before", steps);  // 10 in the first run.
  steps += 1;
  b.Output("after", alias);  // 11 in the first run.
  // [/in-place]
  const Outputs outputs = RunOnce(b);
  EXPECT_THAT(outputs[0].values<int>(), ElementsAre(10));
  EXPECT_THAT(outputs[1].values<int>(), ElementsAre(11));
}

TEST(BuilderSamples, ControlFlow) {
  Builder b;
  // [subgraphs]
  Tensor x = b.Variable("x", Array::Scalar(3));
  Tensor total = b.Variable("total", Array::Scalar(0));
  Subgraph scale = b.Subgraph(
      "scale", [](Tensor x, int factor) { return x * factor; }, x, 2);
  Subgraph add_to = b.Subgraph(
      "add_to", [](Tensor sum, Tensor x) { sum += x; }, ByRef(total), x);
  Subgraph grow = b.Subgraph(
      "grow", [](Tensor x) { return std::vector{x < 50, x * 2}; }, x);
  // [/subgraphs]
  // [calls]
  Tensor six = Call(scale, {x}).output(0);
  Tensor twelve = If(six > 5, {scale, {six}}, {scale, {0}}).output(0);
  Tensor large = While(true, {grow, {x}}, /*max_trips=*/100).output(0);
  Repeat(4, {add_to, {total}, {{add_to.input(1), twelve}}});  // total is 48.
  // [/calls]
  b.Output("large", large);
  b.Output("total", total);
  const Outputs outputs = RunOnce(b);
  EXPECT_THAT(outputs[0].values<int>(), ElementsAre(192));
  EXPECT_THAT(outputs[1].values<int>(), ElementsAre(48));
}

TEST(BuilderSamples, Ordering) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {4}});
  // [ordering]
  {
    InSequence in_order;
    b.Output("first", Exp(x));
    {
      InSequence any_order(SequenceMode::kUnordered);
      b.Output("second or third", Sin(x));
      b.Output("third or second", Cos(x));
    }
    b.Output("last", Tanh(x));
  }
  Tensor early = Abs(x);
  Tensor late = Neg(x);
  b.AddEdge(early.producer(), late.producer());
  // [/ordering]
  EXPECT_EQ(b.Build().value().main().edges.size(), 6);
}

TEST(BuilderSamples, Contexts) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {}});
  const Tensor w = b.Variable("w", Array::Scalar(4.0F));
  // [contexts]
  Tensor prepared;
  {
    InContext once(ExecutionContext::kLoadWeights);
    NameScope name("prepare");
    prepared = Sqrt(w);  // "prepare/Sqrt#0" runs again only if w is written.
  }
  b.Output("y", x * prepared);
  // [/contexts]
  EXPECT_EQ(b.program().main().OpName(OpId(0)), "prepare/Sqrt#0");
  EXPECT_THAT(RunOnce(b, {{"x", Array::Scalar(3.0F)}})[0].values<float>(),
              ElementsAre(6));
}

TEST(OpsSamples, Shapes) {
  Builder b;
  // [ops]
  Tensor image = b.Input("image", {kF32, {1, 3, 32, 32}});
  Tensor filters = b.Input("filters", {kF32, {8, 3, 3, 3}});
  Tensor y = Conv(image, filters, {.strides = {2}, .padding = {1}});
  y = MaxPool(Relu(y), {2, 2});                 // f32[1,8,8,8]
  y = Mean(y, {-2, -1}, {.keep_dims = true});   // f32[1,8,1,1]
  y = Slice(Reshape(y, {-1}), 0, {.step = 2});  // f32[4]
  Tensor best = ArgMax(Softmax(y), 0);          // i64[]
  // [/ops]
  EXPECT_EQ(y.ToString(), "f32[4]");
  EXPECT_EQ(best.ToString(), "i64[]");
}

TEST(NamedDimensionsSamples, Product) {
  Builder builder;
  const Tensor a = builder.Iota({kF32, {2, 3}}, 1);
  const Tensor b = builder.Iota({kF32, {3, 4}}, 1);
  // [product]
  auto [i, j, k] = Dims("i", "j", "k");
  Tensor named = Sum(a[{i, k}] * b[{k, j}], k);  // f32[i=2,j=4]
  Tensor plain = named.Order({i, j});            // f32[2,4]
  // [/product]
  EXPECT_EQ(named.ToString(), "f32[i=2,j=4]");
  builder.Output("product", plain);
  EXPECT_THAT(RunOnce(builder)[0].values<float>(),
              ElementsAre(0, 3, 6, 9, 0, 3, 6, 9));
}

TEST(NamedDimensionsSamples, Split) {
  Builder b;
  // [split]
  auto [row, column, left, right] = Dims("row", "column", "left", "right");
  Dim header("header", 3);
  Tensor table = b.Input("table", {kF32, {2, 14}})[{row, column}];
  std::vector<Tensor> pieces = table.Split({header, left, right}, column);
  // f32[row=2,header=3], f32[row=2,left=6] and f32[row=2,right=5].
  // [/split]
  EXPECT_EQ(pieces[1].ToString(), "f32[row=2,left=6]");
  EXPECT_EQ(pieces[2].ToString(), "f32[row=2,right=5]");
}

TEST(SequenceLengthSamples, Lengths) {
  Builder b;
  // [lengths]
  Tensor ids = b.Constant(Array::FromValues<int>({2, 3}, {7, 0, 2, 2, 9, 2}));
  b.Output("tokens", SequenceLength2D(ids));  // i64 {2, 1}
  Tensor frames = b.Constant(Array::FromValues<float>({1, 2, 2}, {0, 0, 0, 5}));
  b.Output("steps", SequenceLength3D(frames));  // i32 {1}
  // [/lengths]
  const Outputs outputs = RunOnce(b);
  EXPECT_THAT(outputs[0].values<int64_t>(), ElementsAre(2, 1));
  EXPECT_THAT(outputs[1].values<int32_t>(), ElementsAre(1));
}

}  // namespace
}  // namespace sluice
