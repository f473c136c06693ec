// What the node suite does not show: dimensions, folding, control flow with
// outer values, functions, external data and refusals.

#include "sluice/proto/onnx/import.h"

#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/tests/proto/onnx/model_text.h"

namespace sluice::onnx::text {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using OnnxImport = ModelTest;

TEST_F(OnnxImport, DimensionsComeFromOptionsOrExamples) {
  const std::string graph = In("x", "batch length") + In("y", "length -1") +
                            Op("z", "MatMul", "x y") + Out("z");
  EXPECT_THAT(Import(graph).status(),
              FailsWith("give --dim batch=N --dim length=N --dim y:1=N"));
  EXPECT_THAT(Import(graph, {.dims = {{"bach", 1}}}).status(),
              FailsWith(R"(no symbolic dimension "bach"; it has "batch")"));
  EXPECT_THAT(Import(graph, {.inputs = {{"w", Array()}}}).status(),
              FailsWith(R"(no input "w"; it has "x", "y")"));

  OnnxOptions options = {{{"y:1", 5}}, {{"x", F32({1, 2}, {0, 0})}}};
  const Graph main = Import(graph, options).value().main();
  EXPECT_EQ(main.type(main.outputs[0].value), (TensorType{kF32, {1, 5}}));

  options.dims["batch"] = 3;
  EXPECT_THAT(Import(graph, options).status(), FailsWith("is set to 3"));
  EXPECT_THAT(Import(graph, {.inputs = {{"x", I64({1, 1}, {0})}}}).status(),
              FailsWith("given as i64[1,1]: the model takes f32"));
}

TEST_F(OnnxImport, ShapeArithmeticLeavesNoOp) {
  const absl::StatusOr<Program> program = Import(
      In("x", "batch 3 4") + Longs("first", "1", "0") + Longs("two", "", "2") +
          Longs("rest", "1", "-1") + Op("shape", "Shape", "x") +
          Op("batch", "Gather", "shape first") +
          Op("rows", "Mul", "batch two") +
          Op("new", "Concat", "rows rest", IntAttr("axis", 0)) +
          Op("y", "Reshape", "x new") + Out("y"),
      {.dims = {{"batch", 5}}});
  const Graph& main = program.value().main();
  EXPECT_THAT(Labels(main), ElementsAre("Reshape"));
  EXPECT_THAT(main.constants, IsEmpty());
  EXPECT_EQ(main.type(main.outputs[0].value).shape, (Shape{10, 6}));
}

TEST_F(OnnxImport, AnInputThatDecidesAShapeBecomesAConstant) {
  const std::string graph = In("x", "4") + In("shape", "2", kInt64) +
                            Op("y", "Reshape", "x shape") + Out("y");
  EXPECT_THAT(Import(graph).status(),
              FailsWith(R"(depends on the values of input "shape")"));
  const Array x = F32({4}, {1, 2, 3, 4});
  const absl::StatusOr<Program> program =
      Import(graph, {.inputs = {{"x", x}, {"shape", I64({2}, {2, 2})}}});
  EXPECT_THAT(Run(program, {{"x", x}}), ElementsAre(F32({2, 2}, {1, 2, 3, 4})));
}

TEST_F(OnnxImport, AnInitializerIsTheDefaultOfItsInput) {
  const std::string graph =
      In("x", "1") + Floats("x", "1", "3") + Op("y", "Neg", "x") + Out("y");
  EXPECT_THAT(Run(Import(graph), {}), ElementsAre(F32({1}, {-3})));
  const Array x = F32({1}, {5});
  EXPECT_THAT(Run(Import(graph, {.inputs = {{"x", x}}}), {{"x", x}}),
              ElementsAre(F32({1}, {-5})));
}

TEST_F(OnnxImport, BatchNormFoldsIntoAConvolutionThatOnlyItReads) {
  const std::string graph =
      In("x", "1 1 2") + Floats("w", "2, 1, 1", "2, 3") +
      Floats("b", "2", "1, 0") + Floats("scale", "2", "4, 1") +
      Floats("shift", "2", "10, 20") + Floats("mean", "2", "3, 1") +
      Floats("variance", "2", "3, 15") + Op("c", "Conv", "x w b") +
      Op("y", "BatchNormalization", "c scale shift mean variance",
         Attr("epsilon", "type: FLOAT f: 1")) +
      Out("y");
  const std::vector<NamedArray> inputs = {{"x", F32({1, 1, 2}, {1, 3})}};
  const Array expected = F32({1, 2, 2}, {10, 18, 20.5, 22});
  const absl::StatusOr<Program> folded = Import(graph);
  EXPECT_THAT(Labels(folded.value().main()), ElementsAre("Conv", "Add"));
  EXPECT_THAT(Run(folded, inputs), ElementsAre(expected));
  EXPECT_THAT(Run(Import(graph + Out("c")), inputs),
              ElementsAre(expected, F32({1, 2, 2}, {3, 7, 3, 9})));

  const absl::StatusOr<Program> computed = Import(absl::StrReplaceAll(
      graph, {{Floats("b", "2", "1, 0"),
               Floats("minus_b", "2", "-1, 0") + Op("b", "Neg", "minus_b")}}));
  EXPECT_THAT(Labels(computed.value().main()), ElementsAre("Conv", "Add"));
  EXPECT_THAT(Run(computed, inputs), ElementsAre(expected));
}

// The node suite is older than these.
TEST_F(OnnxImport, GatedActivationsFollowTheirFormulas) {
  const std::string graph =
      Floats("a", "", "1") + Floats("b", "", "3") + Op("g", "GeGLU", "a b") +
      Op("s", "SwiGLU", "a b", Attr("alpha", "type: FLOAT f: 2")) + Out("g") +
      Out("s");
  const std::vector<Array> results = Run(ImportOnnx(Save(graph, "", 29)), {});
  EXPECT_NEAR(results[0].values<float>()[0], 3 * 0.8413447, 1e-5);
  EXPECT_NEAR(results[1].values<float>()[0], 3 * 0.8807971, 1e-5);
}

std::string Branches(std::string_view on_true, std::string_view on_false) {
  return GraphAttr("then_branch", on_true) + GraphAttr("else_branch", on_false);
}

TEST_F(OnnxImport, BranchesUseOuterValuesAtAnyDepth) {
  const std::string inner = Branches(Op("sum", "Add", "x w") + Out("sum"),
                                     Op("neg", "Neg", "x") + Out("neg"));
  const absl::StatusOr<Program> program =
      Import(In("p", "", kBoolean) + In("q", "", kBoolean) + In("x") +
             Floats("w", "", "10") +
             Op("y", "If", "p",
                Branches(Op("t", "If", "q", inner) + Out("t"), Out("w"))) +
             Out("y"));
  EXPECT_THAT(Labels(program.value().main()), ElementsAre("If"));
  auto run = [&](bool p, bool q) {
    return Run(program, {{"p", Array::Scalar(p)},
                         {"q", Array::Scalar(q)},
                         {"x", F32({}, {1})}})[0];
  };
  EXPECT_EQ(run(true, true), F32({}, {11}));
  EXPECT_EQ(run(true, false), F32({}, {-1}));
  EXPECT_EQ(run(false, true), F32({}, {10}));
}

TEST_F(OnnxImport, ABranchOnAShapeIsDecidedAtImport) {
  const std::string graph =
      In("x", "n") + Longs("one", "1", "1") + Op("shape", "Shape", "x") +
      Op("single", "Equal", "shape one") +
      Op("y", "If", "single",
         Branches(Op("s", "Squeeze", "x") + Out("s"), Out("x"))) +
      Out("y");
  for (const auto& [n, shape] : {std::pair(1, Shape{}), {3, Shape{3}}}) {
    const Graph main = Import(graph, {.dims = {{"n", n}}}).value().main();
    EXPECT_EQ(main.type(main.outputs[0].value).shape, shape);
  }
}

// Doubles `v` while it is below the outer `limit`, or regardless of that.
std::string Doubling(bool stops, std::string_view more = "") {
  return GraphAttr(
      "body", absl::StrCat(In("i"), In("go"), In("v"), Op("next", "Add", "v v"),
                           Op("below", "Less", "next limit"),
                           Out(stops ? "below" : "go"), Out("next"), more));
}

TEST_F(OnnxImport, LoopsStopByCountOrCondition) {
  struct Case {
    std::string inputs;
    bool stops;
    std::string op;
    float expected;
  };
  const std::string values =
      In("x") + In("limit") + In("given", "", kInt64) + In("no", "", kBoolean) +
      Longs("three", "", "3") + Longs("zero", "", "0") +
      Longs("endless", "", absl::StrCat(std::numeric_limits<int64_t>::max()));
  for (const auto& [inputs, stops, op, expected] :
       std::vector<Case>{{"three _ x", false, "Repeat", 8},
                         {"zero _ x", false, "Repeat", 1},
                         {"given _ x", false, "While", 4},
                         {"three _ x", true, "While", 8},
                         {"endless _ x", true, "While", 128},
                         {"_ _ x", true, "While", 128},
                         {"three no x", false, "While", 1}}) {
    SCOPED_TRACE(inputs);
    const absl::StatusOr<Program> program =
        Import(values + Op("y", "Loop", inputs, Doubling(stops)) + Out("y"));
    EXPECT_THAT(Labels(program.value().main()), Contains(op));
    EXPECT_THAT(Run(program, {{"x", F32({}, {1})},
                              {"limit", F32({}, {100})},
                              {"given", I64({}, {2})},
                              {"no", Array::Scalar(false)}}),
                ElementsAre(F32({}, {expected})));
  }
}

TEST_F(OnnxImport, ALoopStacksItsScanOutputs) {
  auto import = [&](std::string_view count, bool stops) {
    return Import(In("x") + In("limit") + Longs("count", "", count) +
                  Op("y all", "Loop", "count _ x", Doubling(stops, Out("v"))) +
                  Out("y") + Out("all"));
  };
  const std::vector<NamedArray> inputs = {{"x", F32({}, {1})},
                                          {"limit", F32({}, {0})}};
  EXPECT_THAT(Run(import("3", false), inputs),
              ElementsAre(F32({}, {8}), F32({3}, {1, 2, 4})));
  EXPECT_THAT(Run(import("0", false), inputs),
              ElementsAre(F32({}, {1}), F32({0}, {})));
  EXPECT_THAT(import("3", true).status(), FailsWith("cannot stop early"));
}

TEST_F(OnnxImport, ScanFollowsItsAxesAndDirections) {
  const std::string one = "type: INTS ints: 1";
  const absl::StatusOr<Program> program =
      Import(In("x", "2 3") + In("k") + Floats("zeros", "2", "0, 0") +
             Op("total sums", "Scan", "zeros x",
                IntAttr("num_scan_inputs", 1) + Attr("scan_input_axes", one) +
                    Attr("scan_input_directions", one) +
                    Attr("scan_output_axes", one) +
                    Attr("scan_output_directions", one) +
                    GraphAttr("body", In("sum") + In("column") +
                                          Op("next", "Add", "sum column") +
                                          Op("shown", "Mul", "next k") +
                                          Out("next") + Out("shown"))) +
             Out("total") + Out("sums"));
  EXPECT_THAT(
      Run(program,
          {{"x", F32({2, 3}, {1, 2, 3, 4, 5, 6})}, {"k", F32({}, {2})}}),
      ElementsAre(F32({2}, {6, 15}), F32({2, 3}, {12, 10, 6, 30, 22, 12})));
}

std::string Function(std::string_view name, std::string_view rest) {
  return absl::StrCat("functions { domain: 'my' name: '", name,
                      "' input: 'a' output: 'r' ", rest, "} ");
}
constexpr char kMine[] = "domain: 'my' ";

TEST_F(OnnxImport, FunctionsTakeAttributesAndOptionalInputs) {
  const std::string function = Function(
      "Leak",
      "input: 'top' attribute_proto { name: 's' type: FLOAT f: 0.5 } " +
          Op("b", "LeakyRelu", "a", Attr("alpha", "ref_attr_name: 's'")) +
          Op("r", "Clip", "b _ top"));
  const std::string graph =
      In("x", "2") + Floats("one", "", "1") + Op("y", "Leak", "x", kMine) +
      Op("z", "Leak", "x one", kMine + Attr("s", "type: FLOAT f: 2")) +
      Out("y") + Out("z");
  EXPECT_THAT(
      Run(ImportOnnx(Save(graph, function)), {{"x", F32({2}, {-4, 4})}}),
      ElementsAre(F32({2}, {-2, 4}), F32({2}, {-8, 1})));
}

TEST_F(OnnxImport, RecursionAndExplosiveInliningAreRefused) {
  const std::string graph = In("x") + Op("y", "F0", "x", kMine) + Out("y");
  EXPECT_THAT(ImportOnnx(Save(graph, Function("F0", Op("r", "F0", "a", kMine))))
                  .status(),
              FailsWith("functions are recursive"));
  std::string functions = Function("F40", Op("r", "Neg", "a"));
  for (int i = 0; i < 40; ++i) {
    const std::string next = absl::StrCat("F", i + 1);
    functions += Function(absl::StrCat("F", i), Op("b", next, "a", kMine) +
                                                    Op("r", next, "b", kMine));
  }
  EXPECT_THAT(ImportOnnx(Save(graph, functions)).status(),
              FailsWith("more than the limit of"));
}

TEST_F(OnnxImport, FoldingHasABudgetThatSparesShapes) {
  std::string graph = In("x", "6") + Floats("one", "", "1") +
                      Longs("size", "1", "4096") + Longs("rows", "2", "1, 2") +
                      Longs("ones", "2", "1, 1") +
                      Op("t0", "Expand", "one size");
  for (int i = 0; i < 1100; ++i) {
    graph += Op(absl::StrCat("t", i + 1), "Neg", absl::StrCat("t", i));
  }
  const absl::StatusOr<Program> program =
      Import(graph + Op("shape", "Add", "rows ones") +
             Op("y", "Reshape", "x shape") + Out("t1100") + Out("y"));
  EXPECT_THAT(Labels(program.value().main()),
              testing::Contains("Neg").Times(testing::Lt(100)));
  EXPECT_THAT(Labels(program->main()), testing::Contains("Neg"));
  EXPECT_THAT(Run(program, {{"x", F32({6}, std::vector<float>(6))}}),
              ElementsAre(F32({4096}, std::vector<float>(4096, 1)),
                          F32({2, 3}, std::vector<float>(6))));
}

TEST_F(OnnxImport, AnEmptyConstantMayHaveHugeExtents) {
  const Shape shape = {0, int64_t{1} << 42};
  EXPECT_THAT(Run(Import(Floats("w", "0, 4398046511104", "") +
                         Op("y", "Neg", "w") + Out("y")),
                  {}),
              ElementsAre(F32(shape, {})));
}

TEST_F(OnnxImport, EveryLackingOpIsListed) {
  const std::string graph =
      In("x") + Op("a", "RoiAlign", "x") + Op("b", "F", "x", kMine) +
      Op("c", "Mystery", "x", kMine) +
      Op("y", "If", "x",
         Branches(Op("d", "Det", "x"), Op("e", "RoiAlign", "x")));
  const absl::Status status =
      ImportOnnx(Save(graph, Function("F", Op("r", "DeformConv", "a"))))
          .status();
  EXPECT_TRUE(absl::IsUnimplemented(status));
  EXPECT_THAT(
      status,
      FailsWith("not supported: DeformConv, Det, RoiAlign, my.Mystery"));
  EXPECT_THAT(ImportOnnx(Save(In("x"), "", kNewestOpset + 1)).status(),
              FailsWith("is not supported; the newest is"));
}

TEST_F(OnnxImport, FaultsAreNamed) {
  std::string nested = Out("x");
  for (int i = 0; i < 60; ++i)
    nested = Op("y", "If", "x", Branches(nested, ""));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {Op("y", "Relu", "x", IntAttr("leak", 1)),
       R"(Relu "y": attribute "leak" is not supported)"},
      {Op("y", "Relu", "x x"), "input 1 is not supported"},
      {Op("y z", "Relu", "x"), "output 1 is not supported"},
      {Op("y", "Gelu", "x", Attr("approximate", "type: STRING s: 'fast'")),
       R"("approximate" is "fast"; supported are none, tanh)"},
      {Op("y", "Softmax", "x", Attr("axis", "type: FLOAT f: 1")),
       R"("axis" has the wrong type)"},
      {Op("y", "Cast", "x", IntAttr("to", 8)), "dtype string is not supported"},
      {In("c", "", 14), R"(input "c": dtype complex64 is not supported)"},
      {Op("y", "Add", "x"), "input 1 is missing"},
      {Op("y", "Gemm", "x x"), "input 0 is f32[3], but needs 2 axes"},
      {In("z", "2") + Op("y", "Add", "x z"), R"(Add "y": Add(f32[3], f32[2]))"},
      {Op("y", "Neg", "z") + Op("z", "Neg", "y"), "form a cycle"},
      {Op("x", "Neg", "x"), R"("x" is defined twice)"},
      {Out("y"), R"("y" is not defined)"},
      {Op("e", "Exp", "x") + Op("y", "NonZero", "e"),
       "must be known at import, as it decides a shape"},
      {In("p", "", kBoolean) + In("z", "2") +
           Op("y", "If", "p", Branches(Out("x"), Out("z"))),
       "differs between the branches: f32[3] and f32[2]"},
      {Floats("w", "3", "1, 2"), R"("w": f32[3] needs 3 elements, but has 2)"},
      {"initializer { name: 'w' data_type: 1 dims: 2 raw_data: 'abcde' }",
       "needs 8 bytes, but raw_data has 5"},
      {Floats("w", "-1", ""), R"(initializer "w")"},
      {Op("y", "Evil\\033", "x"), "Evil\\x1b"},
      {nested, "nested too deeply"},
  };
  for (const auto& [graph, message] : cases) {
    EXPECT_THAT(Import(In("x", "3") + graph).status(), FailsWith(message));
  }
  const std::string whole = Contents(Save(In("x") + Op("y", "Neg", "x")));
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(ImportOnnx(Write("cut.onnx", whole.substr(0, size))).ok());
  }
}

TEST_F(OnnxImport, ExternalDataStaysInTheModelsFolder) {
  namespace fs = std::filesystem;
  const float values[] = {1, 2, 3};
  const std::string bytes(reinterpret_cast<const char*>(values),
                          sizeof(values));
  fs::create_directories(Path("model/data"));
  Write("model/data/w.bin", bytes);
  fs::create_symlink(Write("private.bin", bytes), Path("model/link.bin"));
  auto save = [&](std::string_view location, std::string_view offset) {
    return Save(
        absl::StrCat("initializer { name: 'w' data_type: 1 dims: 2 ",
                     "data_location: EXTERNAL external_data { key: 'location' ",
                     "value: '", location, "' } external_data { key: 'offset' ",
                     "value: '", offset, "' } }", Out("w")),
        "", 18, "model/m.onnx");
  };
  EXPECT_THAT(Run(ImportOnnx(save("data/w.bin", "4")), {}),
              ElementsAre(F32({2}, {2, 3})));
  for (const std::string& location :
       std::vector<std::string>{"../private.bin", "data/../../private.bin",
                                Path("private.bin"), "link.bin"}) {
    EXPECT_THAT(ImportOnnx(save(location, "0")).status(),
                FailsWith("outside the model's folder"));
  }
  EXPECT_THAT(ImportOnnx(save("data/w.bin", "8")).status(),
              FailsWith("has 12 bytes, too few for 8 at offset 8"));
  EXPECT_THAT(ImportOnnx(save("data/w.bin", "-4")).status(),
              FailsWith(R"(offset is "-4")"));
  EXPECT_THAT(ImportOnnx(save("gone.bin", "0")).status(),
              FailsWith(R"("gone.bin": No such file)"));

  // The layout of a model hub's cache.
  fs::create_directory(Path("snapshot"));
  fs::create_symlink(save("w.data", "0"), Path("snapshot/m.onnx"));
  fs::create_symlink(Path("model/data/w.bin"), Path("snapshot/w.data"));
  EXPECT_THAT(Run(ImportOnnx(Path("snapshot/m.onnx")), {}),
              ElementsAre(F32({2}, {1, 2})));
}

TEST(OnnxDocs, ListEveryOp) {
  std::string expected = "| Kind | Ops |\n| --- | --- |\n";
  for (const auto& [kind, rows] : OpsByKind()) {
    std::string names;
    for (const OpRow& row : rows) {
      absl::StrAppend(&names, names.empty() ? "" : ", ",
                      absl::StripPrefix(row.name, "com.microsoft."));
      if (row.since > 9) absl::StrAppend(&names, " (opset ", row.since, " on)");
    }
    absl::StrAppend(&expected, "| ", kind, " | ", names, " |\n");
  }
  EXPECT_TRUE(
      testing::Value(Contents("docs/onnx.md"), HasSubstr(expected + "\n")))
      << "docs/onnx.md needs this table:\n"
      << expected;
}

}  // namespace
}  // namespace sluice::onnx::text
