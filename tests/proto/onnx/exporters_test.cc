// Graphs that exporters write against the standard, and ONNX Runtime runs.

#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/proto/onnx/model_text.h"

namespace sluice::onnx::text {
namespace {

using testing::ElementsAre;

using OnnxExporters = ModelTest;

TEST_F(OnnxExporters, NodesMayBeUnsortedInBodiesToo) {
  const std::string body =
      Op("r", "Add", "n n") + Op("n", "Neg", "late") + Out("r");
  const std::string graph =
      In("p", "", kBoolean) + In("x") +
      Op("y", "If", "p",
         GraphAttr("then_branch", body) + GraphAttr("else_branch", Out("x"))) +
      Op("late", "Mul", "later x") + Op("later", "Abs", "x") + Out("y");
  EXPECT_THAT(
      Run(Import(graph), {{"p", Array::Scalar(true)}, {"x", F32({}, {-3})}}),
      ElementsAre(F32({}, {18})));
}

TEST_F(OnnxExporters, AnOutputMayBeListedTwice) {
  const absl::StatusOr<Program> program =
      Import(In("x") + Op("y", "Neg", "x") + Op("y.2", "Abs", "x") + Out("y") +
             Out("y") + Out("y.2"));
  EXPECT_THAT(Run(program, {{"x", F32({}, {1})}}),
              ElementsAre(F32({}, {-1}), F32({}, {-1}), F32({}, {1})));
  EXPECT_EQ(program->main().outputs[1].name, "y.3");
}

}  // namespace
}  // namespace sluice::onnx::text
