// ONNX Runtime's fused ops, each beside the standard ops that it stands for.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/proto/onnx/drawn_model.h"

namespace sluice::onnx::text {
namespace {

using OnnxContrib = DrawnModel;

Array I32(const Shape& shape, const std::vector<int32_t>& values) {
  return Array::FromValues<int32_t>(shape, values).value();
}

TEST_F(OnnxContrib, ActivationsAndSkipNorms) {
  Given("x", {2, 3, 8});
  Given("skip", {3, 8});
  for (const char* name : {"bias", "gamma", "beta"}) Fixed(name, {8});
  const std::string biased = Op("b", "Add", "x bias");
  ExpectSame(Contrib("y", "BiasGelu", "x bias"), biased + Op("y", "Gelu", "b"));
  ExpectSame(Contrib("y", "FastGelu", "x bias"),
             biased + Op("y", "Gelu", "b", TextAttr("approximate", "tanh")));
  ExpectSame(Contrib("y", "QuickGelu", "x"),
             Floats("k", "", "1.702") + Op("kx", "Mul", "k x") +
                 Op("s", "Sigmoid", "kx") + Op("y", "Mul", "x s"));
  const std::string sum = biased + Op("sum", "Add", "b skip");
  const std::string epsilon = FloatAttr("epsilon", 0.25);
  ExpectSame(
      Contrib("y", "SkipLayerNormalization", "x skip gamma beta bias", epsilon),
      sum + Op("y", "LayerNormalization", "sum gamma beta", epsilon));
  ExpectSame(
      Contrib("y", "SkipSimplifiedLayerNormalization", "x skip gamma bias"),
      sum + Op("y", "SimplifiedLayerNormalization", "sum gamma",
               FloatAttr("epsilon", 1e-12)));
  ExpectSame(
      Contrib("n _ _ y", "SkipLayerNormalization", "x skip gamma _ bias"),
      sum + Op("y", "Identity", "sum"));
  EXPECT_THAT(
      ImportNodes(Contrib("n y", "SkipLayerNormalization", "x skip gamma"))
          .status(),
      FailsWith("output 1 is not supported"));
}

TEST_F(OnnxContrib, TheEmbeddingNormAlsoCountsTheTokens) {
  Given("ids", I32({2, 3}, {4, 0, 2, 1, 1, 3}));
  Given("kinds", I32({2, 3}, {0, 1, 1, 0, 0, 1}));
  Given("mask", I32({2, 3}, {1, 1, 1, 1, 0, 0}));
  for (const char* name : {"words", "places", "segments"}) Fixed(name, {5, 4});
  for (const char* name : {"gamma", "beta"}) Fixed(name, {4});
  const char* inputs = "ids kinds words places segments gamma beta mask";
  ExpectSame(Contrib("y", "EmbedLayerNormalization", inputs),
             Longs("first", "3", "0, 1, 2") + Op("w", "Gather", "words ids") +
                 Op("p", "Gather", "places first") +
                 Op("s", "Gather", "segments kinds") +
                 Op("sum", "Sum", "w p s") +
                 Op("y", "LayerNormalization", "sum gamma beta",
                    FloatAttr("epsilon", 1e-12)));
  EXPECT_EQ(RunNodes(Contrib("n y", "EmbedLayerNormalization", inputs)),
            I32({2}, {3, 1}));
}

TEST_F(OnnxContrib, FusedProducts) {
  Given("x", {1, 2, 4, 4});
  Given("z", {1, 3, 2, 2});
  Fixed("w", {3, 2, 2, 2});
  Fixed("b", {3});
  const std::string strides = IntsAttr("strides", "2, 2");
  ExpectSame(
      Contrib("y", "FusedConv", "x w b z",
              strides + TextAttr("activation", "HardSigmoid") +
                  Attr("activation_params", "type: FLOATS floats: [2, 0.25]")),
      Op("c", "Conv", "x w b", strides) + Op("s", "Add", "c z") +
          Op("y", "HardSigmoid", "s",
             FloatAttr("alpha", 2) + FloatAttr("beta", 0.25)));
  Given("a", {4, 2, 3});
  Fixed("m", {4, 3});
  ExpectSame(Contrib("y", "FusedMatMul", "a m",
                     IntAttr("transBatchA", 1) + IntAttr("transA", 1) +
                         FloatAttr("alpha", 0.5)),
             Floats("half", "", "0.5") +
                 Op("t", "Transpose", "a", IntsAttr("perm", "1, 2, 0")) +
                 Op("p", "MatMul", "t m") + Op("y", "Mul", "p half"));
  ExpectSame(
      Contrib("y", "FusedGemm", "m m b",
              IntAttr("transA", 1) + TextAttr("activation", "LeakyRelu") +
                  FloatAttr("activation_alpha", 0.5)),
      Op("p", "Gemm", "m m b", IntAttr("transA", 1)) +
          Op("y", "LeakyRelu", "p", FloatAttr("alpha", 0.5)));
}

TEST_F(OnnxContrib, AttentionTakesEachFormOfMaskAndAPast) {
  Given("x", {2, 3, 5});
  Given("past", {2, 2, 2, 2, 4});
  Given("ends", I32({2}, {5, 4}));
  Given("ones", I32({2, 5}, {1, 1, 1, 1, 1, 1, 1, 1, 1, 0}));
  Fixed("w", {5, 24});
  Fixed("b", {24});
  const std::string plain =
      Longs("zero", "", "0") + Longs("one", "", "1") +
      Longs("flat", "4", "2, 1, 1, 5") + Op("p", "MatMul", "x w") +
      Op("all", "Add", "p b") +
      Op("q k v", "Split", "all",
         IntAttr("axis", 2) + IntAttr("num_outputs", 3)) +
      Op("old_k", "Gather", "past zero") + Op("old_v", "Gather", "past one") +
      Op("seen", "Cast", "ones", IntAttr("to", kBoolean)) +
      Op("mask", "Reshape", "seen flat");
  const std::string standard =
      Op("y", "Attention", "q k v mask old_k old_v",
         IntAttr("q_num_heads", 2) + IntAttr("kv_num_heads", 2) +
             IntAttr("is_causal", 1));
  const std::string causal =
      IntAttr("num_heads", 2) + IntAttr("unidirectional", 1);
  for (const std::string mask : {"ends", "ones"}) {
    ExpectSame(Contrib("y", "Attention", absl::StrCat("x w b ", mask, " past"),
                       causal),
               plain + standard);
    ExpectSame(plain + Contrib("y", "MultiHeadAttention",
                               absl::StrCat("q k v _ ", mask, " _ old_k old_v"),
                               causal),
               plain + standard);
  }
  EXPECT_THAT(ImportNodes(Contrib("y", "Attention", "x w b",
                                  causal + IntAttr("do_rotary", 1)))
                  .status(),
              FailsWith("do_rotary is not supported"));
}

TEST_F(OnnxContrib, GroupedAttentionRotatesFromThePastLength) {
  Given("q", {1, 2, 16});
  for (const char* name : {"k", "v"}) Given(name, {1, 2, 8});
  for (const char* name : {"old_k", "old_v"}) Given(name, {1, 2, 3, 4});
  Given("last", I32({1}, {4}));
  Fixed("total", I32({}, {5}));
  for (const char* name : {"cos", "sin"}) Fixed(name, {6, 2});
  const std::string rotated =
      Longs("places", "1, 2", "3, 4") + Longs("start", "1", "3") +
      Op("rq", "RotaryEmbedding", "q cos sin places", IntAttr("num_heads", 4)) +
      Contrib("rk", "RotaryEmbedding", "k start cos sin");
  const std::string heads = IntAttr("kv_num_heads", 2);
  const std::string grouped =
      heads + IntAttr("num_heads", 4) + IntAttr("do_rotary", 1);
  const std::string causal =
      heads + IntAttr("q_num_heads", 4) + IntAttr("is_causal", 1);
  for (const char* outputs : {"y", "o y", "o p y"}) {
    const std::string plain =
        rotated + Op(outputs, "Attention", "rq rk v _ old_k old_v", causal);
    ExpectSame(Contrib(outputs, "GroupQueryAttention",
                       "q k v old_k old_v last total cos sin", grouped),
               plain);
    ExpectSame(Op("all", "Concat", "q k v", IntAttr("axis", 2)) +
                   Contrib(outputs, "GroupQueryAttention",
                           "all _ _ old_k old_v last total cos sin", grouped),
               plain);
  }
}

TEST_F(OnnxContrib, RefusesAttentionsWhoseMeaningIsUnclear) {
  Given("q", {1, 2, 8});
  Given("k", {1, 3, 8});
  Given("last", I32({1}, {1}));
  Fixed("total", I32({}, {2}));
  Fixed("table", {4, 4});
  const auto refusal = [&](const char* op, const char* inputs,
                           const std::string& more) {
    return ImportNodes(Longs("start", "1", "0") +
                       Contrib("y", op, inputs, IntAttr("num_heads", 1) + more))
        .status();
  };
  EXPECT_THAT(
      refusal("MultiHeadAttention", "q k k", IntAttr("unidirectional", 1)),
      FailsWith("more new keys than queries"));
  EXPECT_THAT(refusal("RotaryEmbedding", "q start table table",
                      IntAttr("rotary_embedding_dim", 4)),
              FailsWith("half as wide"));
  EXPECT_THAT(
      refusal("GroupQueryAttention", "q q q _ _ last total",
              IntAttr("kv_num_heads", 1) + IntAttr("local_window_size", 0)),
      FailsWith("a window of 0"));
}

// With keys of zeros, a query takes the mean of the values that it sees.
TEST_F(OnnxContrib, GroupedAttentionWritesEachRowAtItsOwnLength) {
  Given("q", F32({2, 1, 1}, {1, 1}));
  Given("k", F32({2, 1, 1}, {0, 0}));
  Given("v", F32({2, 1, 1}, {10, 20}));
  Given("old_k", F32({2, 1, 4, 1}, std::vector<float>(8)));
  Given("old_v", F32({2, 1, 4, 1}, {1, 2, 3, 4, 5, 6, 7, 8}));
  Given("last", I32({2}, {2, 1}));
  Fixed("total", I32({}, {3}));
  const auto run = [&](const char* outputs, int window) {
    return RunNodes(
        Contrib(outputs, "GroupQueryAttention", "q k v old_k old_v last total",
                IntAttr("num_heads", 1) + IntAttr("kv_num_heads", 1) +
                    IntAttr("local_window_size", window)));
  };
  ExpectNear(run("y", -1), F32({2, 1, 1}, {13.0F / 3, 12.5}));
  ExpectNear(run("y", 2), F32({2, 1, 1}, {6, 12.5}));
  EXPECT_EQ(run("o p y", -1), F32({2, 1, 4, 1}, {1, 2, 10, 4, 5, 20, 7, 8}));
}

}  // namespace

}  // namespace sluice::onnx::text
