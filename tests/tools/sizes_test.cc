// The flags and commands that take a model of many sizes.

#include <cstdint>
#include <sstream>
#include <string>
#include <utility>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/proto/onnx/model_text.h"
#include "sluice/tests/tools/invoke.h"
#include "sluice/tools/cli/command_line.h"

namespace sluice::cli {
namespace {

class ManySizes : public onnx::text::ModelTest {
 protected:
  // A graph from "x", f32 [n], to "y".
  std::string ModelOf(const std::string& nodes) {
    return Save(onnx::text::In("x", "n") + nodes + onnx::text::Out("y"));
  }

  std::string InputOf(const std::vector<float>& values) {
    EXPECT_EQ(
        SaveNpy(Array::FromValues<float>({std::ssize(values)}, values).value(),
                Path("x.npy")),
        absl::OkStatus());
    return "x=" + Path("x.npy");
  }

  Array OutputOf(Arguments arguments) {
    arguments.insert(arguments.end(), {"--output-dir", Path("out")});
    Sluice(arguments);
    return LoadNpy(Path("out/y.npy")).value();
  }
};

TEST_F(ManySizes, BoundsGiveTheMemoryOfTheLargestAndRefuseTheRest) {
  using onnx::text::Op;
  const std::string model = ModelOf(
      Op("e", "Exp", "x") + Op("s", "CumSum", "e zero") + Op("y", "Neg", "s") +
      Op("zero", "Constant", "", onnx::text::IntAttr("value_int", 0)));
  std::ostringstream out;
  std::ostringstream notes;
  ASSERT_EQ(
      Main({"schedule", model, "--dim", "n=1..5000", "--json"}, out, notes), 0)
      << notes.str();
  EXPECT_EQ(Json::parse(out.str())["arena_bytes"],
            JsonOf({"schedule", model, "--dim", "n=5000"})["arena_bytes"]);

  const std::string input = InputOf({0, 0, 0});
  EXPECT_EQ(OutputOf({"run", model, "--dim", "n=1..3", "--input", input}),
            Array::FromValues<float>({3}, {-1, -2, -3}).value());
  EXPECT_THAT(Sluice({"run", model, "--dim", "n=1..2", "--input", input,
                      "--output-dir", Path("out")},
                     1),
              testing::HasSubstr(R"("n" is 3, outside its bounds 1..2)"));
  EXPECT_THAT(
      Sluice({"convert", model, Path("a.sluice"), "--dim", "n=1..2"}, 1),
      testing::HasSubstr("a saved program has one size"));
  for (const char* dim : {"n=3..2", "n=1..", "n=1..2..3", "n=-1..2"}) {
    EXPECT_THAT(Sluice({"schedule", model, "--dim", dim}, 2),
                testing::HasSubstr("NAME=MIN..MAX"));
  }
}

TEST_F(ManySizes, RunAndBenchTakeASizeThatDependsOnData) {
  using onnx::text::Op;
  const std::string model =
      ModelOf(Op("t", "Tanh", "x") + Op("y", "NonZero", "t"));
  const std::string input = InputOf({0, 2, 0, -1});
  EXPECT_EQ(OutputOf({"run", model, "--input", input}),
            Array::FromValues<int64_t>({1, 2}, {1, 3}).value());
  EXPECT_TRUE(
      JsonOf({"bench", model, "--input", input}).contains("arena_bytes"));
  EXPECT_THAT(Sluice({"schedule", model, "--input", input}, 1),
              testing::HasSubstr("a size depends on data"));
}

TEST_F(ManySizes, TheSeedDecidesTheRandomNumbers) {
  const std::string model =
      ModelOf(onnx::text::Op("y", "RandomNormalLike", "x"));
  const auto drawn = [&](const char* seed) {
    return OutputOf(
               {"run", model, "--input", InputOf({0, 0, 0}), "--seed", seed})
        .ToString();
  };
  EXPECT_EQ(drawn("1"), drawn("1"));
  EXPECT_NE(drawn("1"), drawn("2"));
}

TEST_F(ManySizes, AnEntryPointIsChosenByName) {
  const std::string program = "tests/proto/additions/entry_points.txtpb";
  EXPECT_EQ(JsonOf({"inspect", program})["entry_points"],
            Json::array({"negate"}));
  EXPECT_EQ(OutputOf({"run", program, "--entry", "negate", "--input",
                      InputOf({1, -2})}),
            Array::FromValues<float>({2}, {-1, 2}).value());
  EXPECT_THAT(Sluice({"verify", program, "--entry", "other"}, 1),
              testing::HasSubstr(R"("negate")"));
}

}  // namespace
}  // namespace sluice::cli
