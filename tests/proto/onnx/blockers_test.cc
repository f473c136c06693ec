// A refusal names all that blocks the model, and what to try.

#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/proto/onnx/model_text.h"

namespace sluice::onnx::text {
namespace {

using testing::AllOf;
using testing::Not;

using OnnxBlockers = ModelTest;

TEST_F(OnnxBlockers, EveryKindIsListedAtOnce) {
  const absl::Status status =
      Import(
          In("x", "batch") + In("words", "2", 8) + In("from", "1", kInt64) +
          In("to", "1", kInt64) +
          "initializer { name: 'w' data_type: 17 dims: 1 raw_data: 'a' } " +
          Op("a", "Slice", "x from to") + Op("b", "Det", "x") +
          Op("c", "Gelu", "b", Attr("approximate", "type: STRING s: 'fast'")) +
          Op("d", "Relu", "x", IntAttr("leak", 1)) +
          Op("e", "Relu", "x", IntAttr("leak", 1)) + Op("f", "Neg", "w") +
          Out("c") + Out("f"))
          .status();
  EXPECT_TRUE(absl::IsUnimplemented(status));
  for (const char* part :
       {"give --dim batch=N", R"(input "words": dtype string)",
        R"(initializer "w": dtype float8e4m3fn)", "not supported: Det",
        R"(Gelu "c": attribute "approximate")",
        R"(Relu "d": attribute "leak" is not supported (and 1 more)",
        "--input from=PATH --input to=PATH", "Try: export the model"}) {
    EXPECT_THAT(status, FailsWith(part));
  }
  EXPECT_THAT(status, Not(FailsWith("not defined")));
}

TEST_F(OnnxBlockers, StatedTypesCarryTheCheckPastALackingOp) {
  const std::string graph = In("x", "2 2") + Op("d", "Det", "x") +
                            Op("y", "Relu", "d", IntAttr("leak", 1));
  EXPECT_THAT(Import(graph).status(),
              AllOf(FailsWith("could not be fully checked: 1"),
                    Not(FailsWith("leak"))));
  EXPECT_THAT(Import(graph + "value_info { name: 'd' type { tensor_type { "
                             "elem_type: 1 shape {} }}}")
                  .status(),
              AllOf(FailsWith("Det"), FailsWith("leak")));
}

TEST_F(OnnxBlockers, AGuessedSizeIsNotHeldAgainstTheModel) {
  EXPECT_THAT(Import(In("x", "n") + Longs("to", "2", "2, 3") +
                     Op("y", "Reshape", "x to"))
                  .status(),
              AllOf(FailsWith("--dim n=N"), Not(FailsWith("Reshape"))));
}

}  // namespace
}  // namespace sluice::onnx::text
