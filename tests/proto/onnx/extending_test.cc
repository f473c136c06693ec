// Users' functions for ONNX ops, and importing for training.

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/description.h"
#include "sluice/tests/proto/onnx/model_text.h"
#include "sluice/transforms/compose/embed.h"

namespace sluice::onnx::text {
namespace {

using ExtendingTest = ModelTest;

TEST_F(ExtendingTest, AUsersFunctionImportsAnOpOfAnyDomain) {
  const std::string path = Save(
      In("x", "n") + Out("y") +
          Op("s", "Scale", "x", "domain: 'com.acme' " + FloatAttr("by", 3)) +
          Op("y", "Relu", "s"),
      "opset_import { domain: 'com.acme' version: 2 }");
  // [op]
  OnnxOptions options;
  options.ops["com.acme.Scale"] = [](Builder&, const OnnxNode& node) {
    return std::vector{node.inputs[0] * node.Find<float>("by").value_or(1)};
  };
  // [/op]
  const Array x = F32({2}, {1, -2});
  Session family =
      Session::Create(ImportOnnxFamily(path, options).value()).value();
  EXPECT_EQ(family.Run({{"x", x}}).value()[0], F32({2}, {3, 0}));

  options.dims = {{"n", 2}};
  options.ops["Relu"] = [](Builder&, const OnnxNode& node) {
    EXPECT_EQ(node.opset, 18);
    return std::vector{Abs(node.inputs[0])};
  };
  EXPECT_EQ(Run(ImportOnnx(path, options), {{"x", x}})[0], F32({2}, {3, 6}));

  const auto error = [&](const OnnxOp& function) {
    options.ops["com.acme.Scale"] = function;
    return std::string(ImportOnnx(path, options).status().message());
  };
  EXPECT_THAT(
      error([](Builder&, const OnnxNode& node) {
        return absl::UnimplementedError(absl::StrCat("opset ", node.opset));
      }),
      testing::HasSubstr("opset 2"));
  EXPECT_THAT(error([](Builder&, const OnnxNode& node) {
                return std::vector{node.inputs[0] += 1};
              }),
              testing::HasSubstr("updates an input"));
  EXPECT_THAT(
      error([](Builder&, const OnnxNode&) { return std::vector<Tensor>(); }),
      testing::HasSubstr("output"));
}

TEST_F(ExtendingTest, ForTrainingEveryWeightKeepsItsName) {
  const std::string body = In("i", "", kInt64) + In("go", "", kBoolean) +
                           In("h", "1 1 1") + Floats("inner", "1", "2") +
                           Op("a", "Neg", "outer") + Op("b", "Mul", "a inner") +
                           Op("next", "Mul", "h b") + Out("go") + Out("next");
  const std::string model =
      In("x", "1 1 1") + Out("y") + Floats("w", "1, 1, 1", "3") +
      Floats("scale", "1", "2") + Floats("bias", "1", "1") +
      Floats("mean", "1", "0") + Floats("variance", "1", "1") +
      Floats("outer", "1", "0.5") + Longs("trips", "", "2") +
      Op("c", "Conv", "x w") +
      Op("n", "BatchNormalization", "c scale bias mean variance",
         FloatAttr("epsilon", 0)) +
      Op("y", "Loop", "trips _ n", GraphAttr("body", body));
  Builder b;
  const Embedded embedded =
      Embed(b, Import(model, {.for_training = true}).value(),
            {.trainable = [](auto&&...) { return true; }});
  const Tensor x = b.Constant(F32({1, 1, 1}, {1}));
  const std::vector<Tensor> gradients =
      Grad(Sum(Call(embedded.graph, {x, embedded.state}).output(0)),
           embedded.weights);
  for (int i = 0; i < gradients.size(); ++i)
    b.Output(embedded.weight_names[i], Sum(gradients[i]));
  // y = ((x w - mean) / sqrt(variance) scale + bias) (outer inner)^2
  std::map<std::string, float> found;
  const Outputs outputs = Session::Create(b.Build().value())->Run({}).value();
  for (const auto& [name, array] : outputs)
    found[name] = array.values<float>()[0];
  EXPECT_EQ(found, (std::map<std::string, float>{{"w", 2},
                                                 {"scale", 3},
                                                 {"bias", 1},
                                                 {"mean", -2},
                                                 {"variance", -3},
                                                 {"outer", 28},
                                                 {"inner", 7}}));
}

TEST_F(ExtendingTest, AModelIsDescribedThoughItCannotBeImported) {
  const OnnxDescription found =
      DescribeOnnx(
          Save(In("x", "batch 3", kInt64) + In("w", "1") +
                   Floats("w", "1", "2") + Out("y") + Op("y", "Unknown", "x w"),
               "producer_name: 'me' metadata_props { key: 'a' value: 'b' }"))
          .value();
  ASSERT_EQ(found.inputs.size(), 1);
  EXPECT_EQ(found.inputs[0].type, "tensor(int64)");
  EXPECT_EQ(found.inputs[0].shape, (SymbolicShape{"batch", 3}));
  EXPECT_EQ(found.outputs.at(0).shape, std::nullopt);
  EXPECT_EQ(found.producer_name, "me");
  EXPECT_EQ(found.metadata.at("a"), "b");
  EXPECT_THAT(DescribeOnnx(Write("bad.onnx", "text")).status(),
              FailsWith("not an ONNX model"));
}

TEST_F(ExtendingTest, AConstantNodeCanHoldAWeight) {
  const std::string model =
      In("x", "2") + Out("y") +
      Op("w", "Constant", "",
         Attr("value",
              "type: TENSOR t { data_type: 1 dims: [2] float_data: [1, 2] }")) +
      Op("v", "Neg", "w") + Op("y", "Mul", "x v");
  EXPECT_THAT(WeightsOf(Import(model, {.for_training = true}).value()).value(),
              testing::ElementsAre(testing::Pair("w", F32({2}, {1, 2}))));
}

TEST_F(ExtendingTest, ACheckSeesTheModelsFaultsAndNotTheImporters) {
  const auto check = [&](const std::string& nodes,
                         const std::vector<float>& x) {
    Session session =
        Session::Create(Import(In("x", "1 2") + Out("y") + nodes).value(),
                        {.check = true})
            .value();
    return std::string(session.Run({{"x", F32({1, 2}, x)}}).status().message());
  };
  for (const char* op : {"Celu", "Elu", "Selu"})
    EXPECT_EQ(check(Op("y", op, "x"), {200, -1}), "") << op;
  EXPECT_EQ(check(Op("y", "LpNormalization", "x"), {0, 0}), "");
  EXPECT_EQ(check(Op("y", "ReduceLogSumExp", "x"), {-INFINITY, -INFINITY}), "");
  EXPECT_EQ(
      check(Longs("t", "1", "-100") + Op("y", "SoftmaxCrossEntropyLoss", "x t",
                                         IntAttr("ignore_index", -100) +
                                             TextAttr("reduction", "sum")),
            {1, 2}),
      "");

  EXPECT_THAT(check(Floats("w", "1", "-1") + Op("root", "Sqrt", "w") +
                        Op("y", "Add", "x root"),
                    {1, 2}),
              testing::HasSubstr("root/Sqrt#0: it made a NaN"));
  EXPECT_THAT(
      check(Longs("at", "1, 2", "1, -3") + Op("y", "GatherND", "x at"), {1, 2}),
      testing::HasSubstr("out of range"));
}

}  // namespace
}  // namespace sluice::onnx::text
