// The files of format version 1, which every release must read and run alike.

#include <cmath>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/ops/primitives/catalog.h"
#include "sluice/proto/program_file.h"

namespace sluice {
namespace {

constexpr std::string_view kFrozenFolder = "tests/proto/version1";
constexpr std::string_view kAdditionsFolder = "tests/proto/additions";

TEST(Version1, TheFilesUseEveryPrimitiveFunctionAndDType) {
  std::set<std::string> used;
  std::vector<std::filesystem::path> files(
      std::filesystem::directory_iterator(kAdditionsFolder), {});
  for (const auto& file : std::filesystem::directory_iterator(kFrozenFolder)) {
    if (file.path().extension() == ".sluice") files.push_back(file);
  }
  for (const std::filesystem::path& file : files) {
    const Program program = LoadProgram(file).value();
    for (const Graph& graph : program.graphs) {
      for (const TensorType& type : graph.values) {
        used.emplace(NameOf(type.dtype));
      }
      for (const Op& op : graph.ops) {
        used.emplace(op.primitive.name());
        used.emplace(op.primitive.label());
        used.emplace(NameOf(op.context));
      }
    }
  }
  std::vector<std::string_view> names = prim::AllNames();
  for (int i = 0; i < kScalarFunctionCount; ++i) {
    names.push_back(NameOf(static_cast<ScalarFunction>(i)));
  }
  for (DType dtype : kAllDTypes) names.push_back(NameOf(dtype));
  names.insert(names.end(), {"load-weights", "store-weights"});
  for (std::string_view name : names) {
    EXPECT_TRUE(used.contains(std::string(name)))
        << name << " needs a new file";
  }
}

// The tests below give the meaning of the text.
TEST(Version1, TheFilesOfTheSecondReleaseHoldWhatTheirTextDoes) {
  for (const char* name : {"arg_sort", "collectives", "composite", "dequantize",
                           "entry_points", "switch"}) {
    const Program text =
        LoadProgram(absl::StrCat(kAdditionsFolder, "/", name, ".txtpb"))
            .value();
    for (const char* form : {".sluice", ".json"}) {
      EXPECT_TRUE(LoadProgram(absl::StrCat("tests/proto/release2/", name, form))
                      .value() == text)
          << name << form;
    }
  }
}

TEST(Version1, ArgSortGivesTheExpectedPositions) {
  const Program program =
      LoadProgram(absl::StrCat(kAdditionsFolder, "/arg_sort.txtpb")).value();
  const Array x = Array::FromValues<float>({4}, {2, 7, 1, 5}).value();
  EXPECT_EQ(Session::Create(program).value().Run({{"x", x}}).value()[0],
            Array::FromValues<int64_t>({3}, {1, 3, 0}).value());
}

TEST(Version1, DequantizeTakesTheLowBitsFirst) {
  const Program program =
      LoadProgram(absl::StrCat(kAdditionsFolder, "/dequantize.txtpb")).value();
  const std::vector<NamedArray> inputs = {
      {"codes", Array::FromValues<uint8_t>({1, 2, 1}, {0xf0, 0x79}).value()},
      {"scales", Array::FromValues<float>({1, 2}, {0.5, 3}).value()}};
  EXPECT_EQ(Session::Create(program).value().Run(inputs).value()[0],
            Array::FromValues<float>({1, 4}, {-4, 3.5, 3, -3}).value());
}

TEST(Version1, ACompositeGivesOneResultByItsNameAndByItsBody) {
  Program program =
      LoadProgram(absl::StrCat(kAdditionsFolder, "/composite.txtpb")).value();
  Composite& composite = program.graphs[1].composite.value();
  EXPECT_EQ(composite,
            (Composite{"sluice.Attention", {{"scale", "1"}, {"cap", "0"}}}));
  // The two keys weigh 1/4 and 3/4.
  const Array q = Array::FromValues<float>({1, 1}, {std::log(3.F)}).value();
  for (const char* name : {"sluice.Attention", "unknown"}) {
    composite.name = name;
    const Outputs y = Session::Create(program).value().Run({{"q", q}}).value();
    EXPECT_FLOAT_EQ(y[0].values<float>()[0], 7) << name;
  }
}

TEST(Version1, SwitchNumbersItsBranchesFromZero) {
  const Program program =
      LoadProgram(absl::StrCat(kAdditionsFolder, "/switch.txtpb")).value();
  EXPECT_EQ(program.graphs[3].gradient, (CustomGradient{GraphId(2), {0}}));
  Session session = Session::Create(program).value();
  for (const int index : {-1, 0, 1, 2}) {
    EXPECT_EQ(session.Run({{"index", Array::Scalar(index)}}).value()[0],
              Array::Scalar(index > 0 ? 3.F : -3.F));
  }
}

TEST(Version1, StreamsGiveTheExpectedItems) {
  const auto pair = [](float a, float b) {
    return Array::FromValues<float>({2}, {a, b}).value();
  };
  for (const char* form : {"sluice", "txtpb", "json"}) {
    const Program program =
        LoadProgram(absl::StrCat(kFrozenFolder, "/streams.", form)).value();
    float count = 0;
    std::vector<Array> sent;
    const auto give = [&](Array& item) {
      ++count;
      item = pair(count, -count);
      return absl::OkStatus();
    };
    const auto take = [&](const Array& item) {
      sent.push_back(item);
      return absl::OkStatus();
    };
    const RunOptions options = {{{"in", give}}, {{"out", take}}};
    EXPECT_EQ(Session::Create(program).value().Run({}, options).value()[0],
              pair(16, 14));
    EXPECT_THAT(sent,
                testing::ElementsAre(pair(11, 19), pair(13, 17), pair(16, 14)));
  }
}

}  // namespace
}  // namespace sluice
