#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/examples/example_test.h"

namespace sluice {
namespace {

using FineTune = ExampleTest;

TEST_F(FineTune, MeetsATightBudgetAndSavesWeightsByName) {
  using testing::Key;
  EXPECT_THAT(Run("fine_tune --budget 96KiB --output-dir ."),
              testing::ContainsRegex("as expected(.|\n)*as expected"));
  EXPECT_THAT(LoadSafetensors(Path("all.safetensors")).value(),
              testing::ElementsAre(Key("bias"), Key("first"), Key("inner"),
                                   Key("last")));
  EXPECT_THAT(LoadSafetensors(Path("adapters.safetensors")).value(),
              testing::Contains(Key("inner.up")));
}

TEST_F(FineTune, FailsIfTheLossesAreNotThoseExpected) {
  auto data = LoadSafetensors("examples/tiny_model.safetensors").value();
  data["adapters.losses"] = data["all.losses"];
  ASSERT_EQ(SaveSafetensors(data, Path("data.safetensors")), absl::OkStatus());
  const std::string model =
      std::filesystem::absolute("examples/tiny_model.onnx");
  EXPECT_THAT(Run(absl::StrCat("fine_tune '", model, "' data.safetensors"), 1),
              testing::HasSubstr("the loss of step 1 is"));
}

}  // namespace
}  // namespace sluice
