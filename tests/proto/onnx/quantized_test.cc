// Quantised ops and models, each beside the same arithmetic in floats.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/listing.h"
#include "sluice/tests/proto/onnx/drawn_model.h"

namespace sluice::onnx::text {
namespace {

class OnnxQuantized : public DrawnModel {
 protected:
  // Adds the scale "NAMEs" and the zero point "NAMEz".
  void Parameters(const std::string& name, DType dtype, const Shape& shape,
                  float scale) {
    Array scales = Draw(kF32, shape, scale / 2);
    for (float& x : scales.mutable_values<float>()) x += scale;
    Fixed(name + "s", scales);
    Fixed(name + "z", shape, dtype);
  }

  // "NAMEf". With `hides`, its readers cannot tell that it was quantised.
  static std::string Floated(const std::string& name, bool hides,
                             const std::string& attributes = "") {
    const std::string inputs = absl::StrCat(name, " ", name, "s ", name, "z");
    if (!hides) return Op(name + "f", "DequantizeLinear", inputs, attributes);
    return Op(name + "d", "DequantizeLinear", inputs, attributes) +
           Op(name + "n", "Neg", name + "d") +
           Op(name + "f", "Neg", name + "n");
  }

  int64_t WeightBytes(std::string_view nodes) const {
    return Session::PlanMemory(ImportNodes(nodes).value()).value().weight_bytes;
  }

  const std::string quantize_ = Op("y", "QuantizeLinear", "r ys yz");
};

TEST_F(OnnxQuantized, ConvolutionsPadWithTheZeroPointAndStayNarrow) {
  for (const DType weights : {kU8, kI8}) {
    for (const int groups : {1, 2, 64}) {
      tensors_.clear();
      inputs_.clear();
      Given("x", {1, 64, 4, 5}, kU8);
      Fixed("w", {64, 64 / groups, 3, 3}, weights);
      Fixed("b", {64});
      Parameters("x", kU8, {}, 0.02F);
      Parameters("w", weights, {64}, 0.002F);
      Parameters("y", kU8, {}, 0.5F);
      const std::string window = IntsAttr("pads", "1, 0, 1, 2") +
                                 IntsAttr("strides", "2, 1") +
                                 IntAttr("group", groups);
      const auto model = [&](bool hides, const char* inputs) {
        return Floated("x", hides) + Floated("w", hides, IntAttr("axis", 0)) +
               Op("r", "Conv", inputs, window);
      };
      const std::string shown = Op("y", "Identity", "r");
      ExpectSame(model(false, "xf wf b") + shown,
                 model(true, "xf wf b") + shown, 1e-3);
      ExpectSame(model(false, "xf wf") + quantize_,
                 model(true, "xf wf") + quantize_, 1);
      ExpectSame(Op("y", "QLinearConv", "x xs xz w ws wz ys yz", window),
                 model(true, "xf wf") + quantize_, 1);
      if (groups == 1) {
        EXPECT_LT(WeightBytes(model(false, "xf wf b") + quantize_),
                  1.15 * 64 * 64 * 9);
      }
    }
  }
}

TEST_F(OnnxQuantized, ProductsTakeZeroPointsByColumnAndStayNarrow) {
  Given("x", {5, 96}, kI8);
  Given("plain", {5, 96});
  Fixed("w", {64, 96}, kU8);
  Parameters("x", kI8, {}, 0.02F);
  Parameters("w", kU8, {64}, 0.002F);
  Parameters("y", kI8, {}, 0.2F);
  const std::string transposed = IntAttr("transB", 1);
  const auto model = [&](bool hides, const std::string& input) {
    return Floated("x", hides) + Floated("w", hides, IntAttr("axis", 0)) +
           Op("r", "Gemm", input + " wf", transposed);
  };
  const std::string shown = Op("y", "Identity", "r");
  for (const char* input : {"xf", "plain"}) {
    ExpectSame(model(false, input) + shown, model(true, input) + shown, 1e-4);
    EXPECT_LT(WeightBytes(model(false, input) + shown), 1.25 * 64 * 96);
  }
  const std::string expected = model(true, "xf");
  ExpectSame(Contrib("y", "QGemm", "x xs xz w ws wz _ ys yz", transposed),
             expected + quantize_, 1);
  const std::string columns = Op("t", "Transpose", "w");
  ExpectSame(columns + Op("y", "QLinearMatMul", "x xs xz t ws wz ys yz"),
             expected + quantize_, 1);
  ExpectSame(columns + Contrib("y", "MatMulIntegerToFloat", "x t xs ws xz wz"),
             expected + shown, 1e-4);
  ExpectSame(columns + Contrib("y", "DynamicQuantizeMatMul", "plain t ws wz"),
             Op("d ds dz", "DynamicQuantizeLinear", "plain") +
                 Floated("d", true) + model(true, "df") + shown,
             1e-4);
}

TEST_F(OnnxQuantized, QLinearOpsRoundOnlyTheirResult) {
  for (const std::string name : {"a", "b"}) {
    Given(name, {1, 2, 4, 4}, kU8);
    Parameters(name, kU8, {}, 0.02F);
  }
  Parameters("y", kU8, {}, 0.04F);
  const auto plain = [&](const char* op, const char* inputs,
                         const std::string& attributes = "") {
    return Floated("a", true) + Floated("b", true) +
           Op("r", op, inputs, attributes) + quantize_;
  };
  const char* two = "a as az b bs bz ys yz";
  ExpectSame(Contrib("y", "QLinearAdd", two), plain("Add", "af bf"), 0);
  ExpectSame(Contrib("y", "QLinearMul", two), plain("Mul", "af bf"), 0);
  const std::string axis = IntAttr("axis", 2);
  ExpectSame(Contrib("y", "QLinearConcat", "ys yz a as az b bs bz", axis),
             plain("Concat", "af bf", axis), 0);
  const char* one = "a as az ys yz";
  ExpectSame(Contrib("y", "QLinearSoftmax", one, axis + IntAttr("opset", 13)),
             plain("Softmax", "af", axis), 0);
  ExpectSame(Contrib("y", "QLinearSoftmax", one, IntAttr("opset", 11)),
             plain("Softmax", "af", IntAttr("axis", -1)), 0);
  const std::string window = IntsAttr("kernel_shape", "2, 3");
  EXPECT_THAT(ImportNodes(Contrib("y", "QLinearAveragePool", one,
                                  window + IntAttr("ceil_mode", 1) +
                                      IntAttr("count_include_pad", 1)))
                  .status(),
              FailsWith("ceil_mode with count_include_pad"));
  ExpectSame(Contrib("y", "QLinearAveragePool", one, window),
             plain("AveragePool", "af", window), 0);
  ExpectSame(Op("t", "Transpose", "a", IntsAttr("perm", "0, 2, 3, 1")) +
                 Contrib("p", "QLinearGlobalAveragePool", "t as az ys yz",
                         IntAttr("channels_last", 1)) +
                 Op("y", "Transpose", "p", IntsAttr("perm", "0, 3, 1, 2")),
             plain("GlobalAveragePool", "af"), 0);
}

TEST_F(OnnxQuantized, ASumOfBytesIsQuantisedWithoutDividing) {
  Given("a", {4, 50}, kU8);
  Given("b", {50}, kI8);
  Parameters("a", kU8, {}, 0.02F);
  Parameters("b", kI8, {1}, 0.03F);
  Parameters("y", kU8, {}, 0.04F);
  const auto model = [&](bool hides) {
    return Floated("a", hides) + Floated("b", hides) + Op("r", "Add", "af bf") +
           quantize_;
  };
  ExpectSame(model(false), model(true), 0);
  const auto divides = testing::HasSubstr("f32[4,50] = y/Div");
  EXPECT_THAT(Listing(ImportNodes(model(true)).value()), divides);
  EXPECT_THAT(Listing(ImportNodes(model(false)).value()),
              testing::Not(divides));

  // A mask's scale is huge, and its zero point must leave the other term whole.
  tensors_.clear();
  inputs_.clear();
  Given("a", Array::FromValues<uint8_t>({2}, {255, 0}).value());
  Given("b", {50, 1}, kI8);
  Fixed("as", Array::Scalar(4e6F));
  Fixed("az", Array::Scalar(uint8_t{255}));
  Parameters("b", kI8, {1}, 0.03F);
  Parameters("y", kU8, {}, 0.04F);
  ExpectSame(model(false), model(true), 0);
}

TEST_F(OnnxQuantized, FourBitsLieLowHalfFirstAcrossRows) {
  const Array bytes =
      Array::FromValues<uint8_t>({5}, {0x10, 0xf7, 0x98, 0x32, 0x04}).value();
  Fixed("u", bytes, kUint4, {3, 3});
  Fixed("i", bytes, kInt4, {3, 3});
  Fixed("z", Array::FromValues<uint8_t>({2}, {0xf1, 0x02}).value(), kInt4, {3});
  tensors_ += Floats("one", "", "1") + Floats("s", "3", "1, 2, 3");
  EXPECT_EQ(RunNodes(Op("y", "DequantizeLinear", "u one")),
            F32({3, 3}, {0, 1, 7, 15, 8, 9, 2, 3, 4}));
  EXPECT_EQ(RunNodes(Op("y", "DequantizeLinear", "i s z", IntAttr("axis", 0))),
            F32({3, 3}, {-1, 0, 6, 0, -14, -12, 0, 3, 6}));
  for (const std::string& node :
       {Op("y", "Identity", "i"), Op("y", "Add", "i s"),
        Op("y", "QuantizeLinear", "s s z")}) {
    EXPECT_THAT(ImportNodes(node).status(),
                FailsWith("dtype int4 is supported only"));
  }
}

TEST_F(OnnxQuantized, BlocksOf4BitsStayNarrowUnderProductsAndLookups) {
  Given("x", {3, 128});
  Given("rows", I64({2, 2}, {5, -1, 0, 127}));
  Fixed("w", Draw(kU8, {128 * 64}), kInt4, {128, 128});
  const std::string blocks = IntAttr("block_size", 32);
  for (const int axis : {0, 1}) {
    const Shape shape = axis == 0 ? Shape{4, 128} : Shape{128, 4};
    const std::string before = tensors_;
    Fixed("ws", shape);
    Fixed("wz", Draw(kU8, {256}), kInt4, shape);
    const auto model = [&](bool hides) {
      return Floated("w", hides, blocks + IntAttr("axis", axis)) +
             (axis == 0 ? Op("y", "MatMul", "x wf")
                        : Op("y", "Gather", "wf rows"));
    };
    ExpectSame(model(false), model(true), 1e-4);
    EXPECT_LT(WeightBytes(model(false)), 1.15 * (128 * 64 + 512 * 4.5));
    if (axis == 1) {
      ExpectSame(Contrib("y", "GatherBlockQuantized", "w rows ws wz", blocks),
                 model(true));
    }
    tensors_ = before;
  }
}

// Three blocks, of which the last is short and has a byte of zeros to itself.
TEST_F(OnnxQuantized, MatMulNBitsFollowsItsFormula) {
  const Array x = Draw(kF32, {2, 40});
  const Array codes = Draw(kU8, {3, 3, 8});
  const Array scales = Draw(kF32, {9});
  const Array packed = Draw(kU8, {6});
  const Array floats = Draw(kF32, {3, 3}, 8);
  const Array bias = Draw(kF32, {3});
  Given("x", x);
  for (const auto& [name, array] : {std::pair("w", codes),
                                    {"s", scales},
                                    {"packed", packed},
                                    {"floats", floats},
                                    {"b", bias}})
    Fixed(name, array);
  const auto nibble = [](const Array& bytes, int64_t i) {
    return static_cast<float>(bytes.values<uint8_t>()[i / 2] >> (i % 2 * 4) &
                              15);
  };
  for (const std::string zeros : {"_", "packed", "floats"}) {
    std::vector<float> expected;
    for (int i = 0; i < 6; ++i) {
      const int n = i % 3;
      float sum = bias.values<float>()[n];
      for (int k = 0; k < 40; ++k) {
        const int block = 3 * n + k / 16;
        const float zero = zeros == "_"        ? 8
                           : zeros == "packed" ? nibble(packed, 4 * n + k / 16)
                                               : floats.values<float>()[block];
        sum += x.values<float>()[i / 3 * 40 + k] *
               (nibble(codes, 48 * n + k) - zero) *
               scales.values<float>()[block];
      }
      expected.push_back(sum);
    }
    ExpectNear(RunNodes(Contrib("y", "MatMulNBits", "x w s " + zeros + " _ b",
                                IntAttr("K", 40) + IntAttr("N", 3) +
                                    IntAttr("block_size", 16))),
               F32({2, 3}, expected), 1e-4);
  }
}

TEST_F(OnnxQuantized, ALookupInBytesCentresItsCodesAndGivesZerosOutside) {
  Given("rows", I64({3}, {1, 2, -2}));
  Fixed("w",
        Array::FromValues<uint8_t>({2, 2}, {0x80, 0x9f, 0x21, 0x43}).value());
  Fixed("s", F32({2, 2}, {1, 2, 3, 4}));
  EXPECT_EQ(RunNodes(Contrib("y", "GatherBlockQuantized", "w rows s",
                             IntAttr("block_size", 2))),
            F32({3, 4}, {-21, -18, -20, -16, 0, 0, 0, 0, -8, 0, 14, 2}));
  EXPECT_THAT(ImportNodes(Contrib("y", "GatherBlockQuantized", "w rows s",
                                  IntAttr("block_size", 1)))
                  .status(),
              FailsWith("not one for each block"));
}

// Quantising the inputs and the states moves each by at most 1 / 255.
TEST_F(OnnxQuantized, TheQuantisedLstmStaysNearTheFloatOne) {
  Given("x", {3, 2, 5});
  Fixed("w", {2, 5, 16}, kI8);
  Fixed("r", {2, 4, 16}, kI8);
  Fixed("b", {2, 32});
  Parameters("w", kI8, {2}, 0.002F);
  Parameters("r", kI8, {2}, 0.002F);
  const std::string attributes =
      IntAttr("hidden_size", 4) + TextAttr("direction", "bidirectional");
  std::string plain = Op("y", "LSTM", "x wt rt b", attributes);
  for (const std::string name : {"w", "r"}) {
    plain +=
        Floated(name, true, IntAttr("axis", 0)) +
        Op(name + "t", "Transpose", name + "f", IntsAttr("perm", "0, 2, 1"));
  }
  ExpectSame(Contrib("y", "DynamicQuantizeLSTM", "x w r b _ _ _ _ ws wz rs rz",
                     attributes),
             plain, 0.004);
}

}  // namespace

}  // namespace sluice::onnx::text
