// Single ops where the node suite does not look: other opsets, exporters'
// forms, wide integers, f16 and NaN. Values follow from the ops' schemas.

#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/proto/onnx/model_text.h"

namespace sluice::onnx::text {
namespace {

using testing::ElementsAre;
using testing::Pointwise;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr int64_t kOdd = (int64_t{1} << 62) + 1;  // Does not fit f64.

Array Typed(DType dtype, Shape shape, const std::vector<float>& values) {
  return F32(std::move(shape), values).Cast(dtype).value();
}

auto IsAbout(const std::vector<float>& expected, float tolerance = 1e-6f) {
  return testing::ResultOf(
      [](const Array& array) {
        const Array floats = array.Cast(kF32).value();
        return std::vector(floats.values<float>().begin(),
                           floats.values<float>().end());
      },
      Pointwise(testing::NanSensitiveFloatNear(tolerance), expected));
}

class OnnxOpEdges : public ModelTest {
 protected:
  // Runs nodes that make "y" of the inputs "a", "b" and so on.
  Array RunNodes(int opset, std::string graph,
                 const std::vector<Array>& inputs) {
    const std::map<DType, int> codes = {{kF32, 1}, {kU8, 2},   {kI32, 6},
                                        {kI64, 7}, {kBool, 9}, {kF16, 10}};
    OnnxOptions options = {.allow_f16_products = allow_f16_products_};
    for (int i = 0; i < inputs.size(); ++i) {
      const std::string name(1, static_cast<char>('a' + i));
      graph += In(name, absl::StrJoin(inputs[i].shape(), " "),
                  codes.at(inputs[i].dtype()));
      options.inputs[name] = inputs[i];
    }
    const absl::StatusOr<Program> program =
        ImportOnnx(Save(graph + Out("y"), "", opset), options);
    std::vector<NamedArray> given;
    for (const Graph::Input& input : program.value().main().inputs) {
      given.push_back({input.name, options.inputs.at(input.name)});
    }
    return Run(program, given).front();
  }

  Array RunOp(std::string_view op, int opset, const std::vector<Array>& inputs,
              std::string_view attributes = "") {
    const std::string names =
        std::string("a b c d e f g h i j k l ").substr(0, 2 * inputs.size());
    return RunNodes(opset, Op("y", op, names, attributes), inputs);
  }

  bool allow_f16_products_ = true;
  const Array none_ = F32({0}, {});
};

TEST_F(OnnxOpEdges, AnOpsetChoosesTheMeaning) {
  EXPECT_THAT(RunOp("HammingWindow", 17, {I64({}, {2})}),
              IsAbout({4.0f / 46, 1}));
  EXPECT_THAT(RunOp("HammingWindow", 29, {I64({}, {2})}), IsAbout({0.08f, 1}));
  EXPECT_EQ(
      RunOp("Gemm", 29, {F32({2, 1, 2}, {1, 2, 3, 4}), F32({2, 1}, {10, 1})}),
      F32({2, 1, 1}, {12, 34}));
  EXPECT_EQ(RunOp("Mod", 28, {F32({3}, {4, -4, 5}), F32({3}, {-2, 2, -2})}),
            F32({3}, {-0.0f, 0, -1}));
  EXPECT_EQ(RunOp("Erf", 9, {I64({2}, {0, -9})}), I64({2}, {0, -1}));
  const Array row = F32({1, 2}, {1, 2});
  EXPECT_EQ(RunOp("Upsample", 7, {row},
                  Attr("scales", "type: FLOATS floats: [1, 2]")),
            F32({1, 4}, {1, 1, 2, 2}));
  EXPECT_EQ(
      RunOp("Resize", 11, {F32({4}, {1, 2, 3, 4}), none_, F32({1}, {0.5})},
            TextAttr("coordinate_transformation_mode", "tf_half_pixel_for_nn")),
      F32({2}, {2, 4}));
  const Array one = F32({1}, {1});
  EXPECT_THAT(RunOp("BatchNormalization", 9,
                    {F32({2}, {3, 5}), one, one, one, F32({1}, {4})},
                    FloatAttr("epsilon", 0)),
              IsAbout({2, 3}));
}

// With equal scores, a query gets the mean of the values that it sees.
TEST_F(OnnxOpEdges, AttentionMasksFollowTheirOpset) {
  const Array q = F32({1, 1, 2, 1}, {0, 0});
  const Array k = F32({1, 1, 3, 1}, {0, 0, 0});
  const Array v = F32({1, 1, 3, 1}, {1, 2, 6});
  const Array mask = Typed(kBool, {2, 1}, {1, 0});
  EXPECT_THAT(RunOp("Attention", 23, {q, k, v, mask}), IsAbout({3, 0}));
  EXPECT_THAT(RunOp("Attention", 24, {q, k, v, mask}), IsAbout({1, 0}));
  EXPECT_THAT(RunOp("Attention", 23, {q, k, v, Typed(kBool, {3}, {0, 1, 1})},
                    FloatAttr("softcap", 1)),
              IsAbout({4, 4}));
  EXPECT_THAT(
      RunOp("Attention", 25, {q, k, v},
            IntAttr("left_window_size", 0) + IntAttr("right_window_size", 1)),
      IsAbout({1.5, 4}));
  // The unused end of a cache holds NaN.
  EXPECT_THAT(
      RunNodes(24,
               Op("y", "Attention", "a b c _ _ _ d", IntAttr("is_causal", 1)),
               {F32({1, 1, 1, 1}, {0}), F32({1, 1, 3, 1}, {0, 0, kNan}),
                F32({1, 1, 3, 1}, {1, 2, kNan}), I64({1}, {2})}),
      IsAbout({1.5}));
}

TEST_F(OnnxOpEdges, AxesMayBeLeftOutOrSpelledInFull) {
  EXPECT_THAT(
      RunOp("STFT", 17,
            {F32({1, 4}, {1, 2, 4, 8}), I64({}, {2}), F32({2}, {1, 1})}),
      IsAbout({3, 0, -1, 0, 12, 0, -4, 0}));
  const Array x = F32({1, 1, 2}, {1, 10});
  EXPECT_EQ(
      RunOp("ConvTranspose", 11, {x, F32({1, 1, 2}, {1, 2})},
            IntsAttr("strides", "2") + IntsAttr("output_shape", "1, 1, 4") +
                IntsAttr("pads", "") + TextAttr("auto_pad", "")),
      F32({1, 1, 4}, {1, 2, 10, 20}));
  EXPECT_EQ(RunOp("ReduceSum", 13, {x, I64({2}, {2, -1})}),
            F32({1, 1, 1}, {11}));
  EXPECT_EQ(RunOp("Squeeze", 13, {x, I64({2}, {0, -3})}), F32({1, 2}, {1, 10}));
  EXPECT_EQ(RunOp("Concat", 13, {none_, x}, IntAttr("axis", 2)), x);
}

TEST_F(OnnxOpEdges, SizesAreCountedInThePrecisionOfTheOp) {
  EXPECT_THAT(
      RunOp("Range", 11, {F32({}, {0.1f}), F32({}, {1.1f}), F32({}, {0.5})}),
      IsAbout({0.1f, 0.6f}));
  EXPECT_EQ(
      RunOp("Range", 11, {I64({}, {0}), I64({}, {kOdd}), I64({}, {kOdd - 1})}),
      I64({2}, {0, kOdd - 1}));
  EXPECT_THAT(
      RunOp("Resize", 13,
            {F32({5}, {0, 5, 10, 15, 20}), none_, F32({1}, {1.2f})},
            TextAttr("mode", "linear") +
                TextAttr("coordinate_transformation_mode", "align_corners")),
      IsAbout({0, 4, 8, 12, 16, 20}, 1e-5f));
}

TEST_F(OnnxOpEdges, IntegersKeepAllTheirDigits) {
  EXPECT_EQ(RunOp("ReduceMean", 18,
                  {I64({4, 2}, {kOdd, kOdd, -kOdd, -kOdd - 1, 4, -1, -4, 1}),
                   I64({1}, {1})}),
            I64({4, 1}, {kOdd, -kOdd, 1, -1}));
  EXPECT_EQ(
      RunOp("Shrink", 9, {I64({3}, {kOdd, -kOdd, 0})}, FloatAttr("bias", 2)),
      I64({3}, {kOdd - 2, 2 - kOdd, 0}));
  EXPECT_EQ(RunOp("Pow", 15, {F32({}, {-1}), I64({}, {(1 << 24) + 1})}),
            F32({}, {-1}));
  EXPECT_EQ(RunNodes(15, Floats("p", "", "1") + Op("y", "Pow", "a p"),
                     {I64({}, {kOdd})}),
            I64({}, {kOdd}));
  const Array pixel = I64({1, 1, 1, 1}, {kOdd});
  EXPECT_EQ(RunOp("GridSample", 20, {pixel, F32({1, 1, 1, 2}, {0, 0})},
                  TextAttr("mode", "nearest")),
            pixel);
}

TEST_F(OnnxOpEdges, IntegersAreInterpolatedAndScaled) {
  EXPECT_EQ(RunOp("Resize", 13,
                  {Typed(kU8, {3}, {0, 100, 200}), none_, F32({1}, {2})},
                  TextAttr("mode", "linear")),
            Typed(kU8, {6}, {0, 25, 75, 125, 175, 200}));
  EXPECT_EQ(RunOp("Gemm", 13, {I64({1, 1}, {3}), I64({1, 1}, {4})},
                  FloatAttr("alpha", 0.5)),
            I64({1, 1}, {6}));
}

TEST_F(OnnxOpEdges, OnlyAResultMustFitF16) {
  const Array big = Typed(kF16, {1, 1}, {32768});
  EXPECT_EQ(RunOp("Mean", 13, {big, big}), big);
  EXPECT_EQ(RunOp("Sum", 13, {big, big, Typed(kF16, {1, 1}, {-32768})}), big);
  EXPECT_EQ(RunOp("Gemm", 13, {big, Typed(kF16, {1, 1}, {4})},
                  FloatAttr("alpha", 0.25)),
            big);
  EXPECT_EQ(RunOp("Einsum", 12, {big, big, Typed(kF16, {1, 1}, {1.0f / 32768})},
                  TextAttr("equation", "ij,jk,kl")),
            big);
  const Array scores = Typed(kF16, {2, 2}, {0, -49152, 0, -49152});
  for (const char* op :
       {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}) {
    EXPECT_EQ(RunOp(op, 13, {scores, I64({2}, {1, 1})}),
              Typed(kF16, {}, {49152}));
  }
  // The state passes through 65536, and the update is negative.
  EXPECT_THAT(RunOp("RNN", 14,
                    {Typed(kF16, {2, 1, 1}, {32768, -49152}),
                     Typed(kF16, {1, 1, 1}, {2}), Typed(kF16, {1, 1, 1}, {1})},
                    Attr("activations", "type: STRINGS strings: 'Relu'")),
              IsAbout({INFINITY, 0}));
}

TEST_F(OnnxOpEdges, ANormThatIsSpelledOutInF16DoesNotOverflow) {
  const std::string rest = Op("m", "ReduceMean", "p") + Op("t", "Add", "m b") +
                           Op("s", "Sqrt", "t") + Op("y", "Div", "a s");
  for (const std::string& square :
       {Op("p", "Pow", "a c"), Op("p", "Mul", "a a")}) {
    // The root of the mean square is 500.
    EXPECT_EQ(RunNodes(14, square + rest,
                       {Typed(kF16, {2}, {700, -100}), Typed(kF16, {}, {1e-5f}),
                        Typed(kF16, {}, {2})}),
              Typed(kF16, {2}, {1.4f, -0.2f}));
  }
}

TEST_F(OnnxOpEdges, AChainOfF16OpsIsRoundedOnlyAtItsEnd) {
  const Array big = Typed(kF16, {1, 1}, {32768});
  const Array four = Typed(kF16, {1, 1}, {4});
  const Array eight = Typed(kF16, {}, {8});
  EXPECT_THAT(RunNodes(14, Op("p", "MatMul", "a b") + Op("y", "Div", "p c"),
                       {big, four, eight}),
              IsAbout({16384}));
  EXPECT_THAT(RunNodes(14,
                       Op("s", "Add", "a a") + Op("t", "Transpose", "s") +
                           Op("y", "Div", "t b"),
                       {big, eight}),
              IsAbout({8192}));
  EXPECT_EQ(
      RunNodes(14,
               Op("p", "Mul", "a b") + Op("y", "Cast", "p", IntAttr("to", 1)),
               {big, four}),
      F32({1, 1}, {131072}));
}

// In f16, the sum would be 3.
TEST_F(OnnxOpEdges, AllReadersOfAnF16ResultSeeTheSameValue) {
  const std::vector<Array> inputs = {Typed(kF16, {1, 1, 2}, {2, 2}),
                                     Typed(kF16, {}, {1 - 1.0f / 2048})};
  const auto less = [&](const std::string& reader) {
    return RunNodes(14, Op("x", "Add", "a b") + reader + Op("y", "Sub", "x r"),
                    inputs);
  };
  const float fraction = 1 - 1.0f / 2048;
  EXPECT_THAT(less(Op("r", "Floor", "x")), IsAbout({fraction, fraction}));
  EXPECT_THAT(less(Op("i", "Cast", "x", IntAttr("to", 7)) +
                   Op("r", "Cast", "i", IntAttr("to", 10))),
              IsAbout({fraction, fraction}));
  EXPECT_THAT(less(Op("r", "MaxPool", "x", IntsAttr("kernel_shape", "2"))),
              IsAbout({0, 0}));
  EXPECT_THAT(less(Op("q r", "Split", "x", IntAttr("axis", 2))),
              IsAbout({0, 0}));
}

// 2,049 is the first whole number that f16 lacks.
TEST_F(OnnxOpEdges, ProductsRoundToF16OnlyIfThatIsAllowed) {
  const std::string nodes = Op("p", "MatMul", "a b") +
                            Op("q", "MatMul", "p c") +
                            Op("y", "Cast", "q", IntAttr("to", 1));
  const std::vector<Array> inputs = {Typed(kF16, {1, 2}, {2048, 1}),
                                     Typed(kF16, {2, 1}, {1, 1}),
                                     Typed(kF16, {1, 1}, {1})};
  EXPECT_THAT(RunNodes(14, nodes, inputs), IsAbout({2048}));
  allow_f16_products_ = false;
  EXPECT_THAT(RunNodes(14, nodes, inputs), IsAbout({2049}));
}

TEST_F(OnnxOpEdges, AnInverseTransformGivesBackTheSignal) {
  const Array spectrum = F32({1, 4, 2}, {10, 0, -2, 2, -2, 0, -2, -2});
  EXPECT_THAT(RunOp("DFT", 20, {spectrum}, IntAttr("inverse", 1)),
              IsAbout({1, 0, 2, 0, 3, 0, 4, 0}));
}

TEST_F(OnnxOpEdges, AScatterSumsF16InF32) {
  constexpr int kCount = 4096;
  EXPECT_THAT(RunOp("ScatterElements", 18,
                    {Typed(kF16, {1}, {0}),
                     I64({kCount}, std::vector<int64_t>(kCount, 0)),
                     Typed(kF16, {kCount}, std::vector<float>(kCount, 1))},
                    TextAttr("reduction", "add")),
              IsAbout({kCount}));
}

TEST_F(OnnxOpEdges, ExportersSpellEndsMarginsAndGroupsTheirOwnWay) {
  const Array x = F32({4}, {1, 2, 3, 4});
  EXPECT_EQ(RunOp("Slice", 13,
                  {x, I64({1}, {-1}), I64({1}, {INT64_MAX}), I64({1}, {0}),
                   I64({1}, {-1})}),
            F32({4}, {4, 3, 2, 1}));
  EXPECT_EQ(RunOp("Pad", 13, {x, I64({2}, {-1, 2})}, TextAttr("mode", "edge")),
            F32({5}, {2, 3, 4, 4, 4}));
  // Opset 18 has a scale and a bias for each group, not for each channel.
  EXPECT_THAT(RunOp("GroupNormalization", 18,
                    {F32({1, 4, 1}, {1, 3, 5, 9}), F32({2}, {1, 10}),
                     F32({2}, {0, 100})},
                    IntAttr("num_groups", 2) + FloatAttr("epsilon", 0)),
              IsAbout({-1, 1, 90, 110}, 1e-4f));
}

TEST_F(OnnxOpEdges, AKeyThatAMaskHidesMayHoldNan) {
  const Array hidden = F32({1, 1, 3, 1}, {1, 2, kNan});
  for (const Array& mask :
       {Typed(kBool, {1, 3}, {1, 1, 0}), F32({1, 3}, {0, 0, -INFINITY})}) {
    EXPECT_THAT(
        RunOp("Attention", 23, {F32({1, 1, 1, 1}, {0}), hidden, hidden, mask}),
        IsAbout({1.5}));
  }
}

TEST_F(OnnxOpEdges, NanReachesOnlyWhatDependsOnIt) {
  EXPECT_THAT(RunOp("GridSample", 20,
                    {F32({1, 1, 2, 2}, {kNan, 1, 2, 3}),
                     F32({1, 1, 3, 2}, {-3, -3, 0, 0, 1, 1})}),
              IsAbout({0, kNan, 0.75}));
  EXPECT_THAT(
      RunOp("GridSample", 20,
            {F32({1, 1, 1, 2}, {1, 2}), F32({1, 1, 1, 2}, {INFINITY, 0})},
            TextAttr("padding_mode", "border")),
      IsAbout({2}));
  EXPECT_THAT(
      RunOp("Resize", 13, {F32({2}, {1, kNan}), none_, F32({1}, {2})},
            TextAttr("mode", "linear") +
                TextAttr("coordinate_transformation_mode", "asymmetric")),
      IsAbout({1, kNan, kNan, kNan}));
}

TEST_F(OnnxOpEdges, ConvTransposeAddsEachInputWhereItsTapsFall) {
  const std::vector<float> x = {1, kNan, 100, 1000};
  for (int size = 1; size <= 5; ++size) {
    for (int stride = 1; stride <= 4; ++stride) {
      for (int dilation = 1; dilation <= 3; ++dilation) {
        std::vector<float> kernel;
        std::vector<float> expected(3 * stride + (size - 1) * dilation + 1);
        for (int k = 0; k < size; ++k) {
          kernel.push_back(static_cast<float>(k + 1));
          for (int i = 0; i < 4; ++i)
            expected[i * stride + k * dilation] += x[i] * kernel[k];
        }
        EXPECT_THAT(RunOp("ConvTranspose", 11,
                          {F32({1, 1, 4}, x), F32({1, 1, size}, kernel)},
                          IntsAttr("strides", absl::StrCat(stride)) +
                              IntsAttr("dilations", absl::StrCat(dilation))),
                    IsAbout(expected))
            << size << " " << stride << " " << dilation;
      }
    }
  }
}

TEST_F(OnnxOpEdges, ConvTransposeRefusesGroupsThatDoNotDivideItsWeights) {
  const std::string graph =
      In("x", "1 2 3 3") + In("w", "1 2 3 3") + Out("y") +
      Op("y", "ConvTranspose", "x w", IntAttr("group", 2));
  EXPECT_EQ(ImportOnnx(Save(graph)).status().code(),
            absl::StatusCode::kInvalidArgument);
}

TEST_F(OnnxOpEdges, TheSpectrumOfARealSignalLiesJustAboveTheRealAxis) {
  const Array spectrum = RunOp("DFT", 20, {F32({1, 2, 1}, {-1, -1})});
  EXPECT_THAT(spectrum, IsAbout({-2, 0, 0, 0}, 1e-37f));
  EXPECT_GT(spectrum.values<float>()[1], 0);
  EXPECT_GT(spectrum.values<float>()[3], 0);
}

// The n-th power of this matrix is {1, n, 0, 1}.
TEST_F(OnnxOpEdges, EinsumMultipliesAChainWithoutAnOuterProduct) {
  for (const auto& [equation, count] :
       {std::pair("ij,kl,jk->il", 3),
        {"ab,cd,ef,gh,ij,kl,bc,de,fg,hi,jk->al", 11}}) {
    std::string names;
    for (int i = 0; i < count; ++i) names += "a ";
    const absl::StatusOr<Program> program = Import(
        In("a", "2 2") +
        Op("y", "Einsum", names, TextAttr("equation", equation)) + Out("y"));
    for (const TensorType& type : program.value().main().values)
      EXPECT_LE(type.element_count(), 4);
    EXPECT_THAT(Run(program, {{"a", F32({2, 2}, {1, 1, 0, 1})}}),
                ElementsAre(F32({2, 2}, {1, static_cast<float>(count), 0, 1})));
  }
}

}  // namespace
}  // namespace sluice::onnx::text
