// What has no fixed shape in the model, but gets one at import: sequences,
// loops that must be unrolled, and windows that move.

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/proto/onnx/model_text.h"

namespace sluice::onnx::text {
namespace {

using testing::Contains;
using testing::ElementsAre;

class OnnxUnroll : public ModelTest {
 protected:
  // A loop of `count` passes from "first" to "y", whose body makes "next" of
  // "v".
  static std::string Loop(std::string_view count, std::string_view body) {
    return Op("y", "Loop", absl::StrCat(count, " _ first"),
              GraphAttr("body", absl::StrCat(In("i"), In("go"), In("v"), body,
                                             Out("go"), Out("next"))));
  }

  const std::string values_ = In("x", "5") + Longs("one", "1", "1") +
                              Longs("two", "1", "2") + Longs("three", "", "3") +
                              Longs("last", "", "-1");
  const std::string axis_ = IntAttr("axis", 0);
  // Adds up x[2 i : 2 (i + 1)].
  const std::string add_pair_ =
      Op("start", "Mul", "i two") + Op("j", "Add", "one i") +
      Op("end", "Mul", "two j") + Op("pair", "Slice", "x start end") +
      Op("sum", "ReduceSum", "pair") + Op("next", "Add", "v sum");
  const Array x_ = F32({5}, {1, 2, 4, 8, 16});
};

TEST_F(OnnxUnroll, SequencesAreListsAtImport) {
  const std::string graph =
      values_ + Longs("size", "", "2") + Op("a", "SplitToSequence", "x size") +
      Op("tail", "SequenceAt", "a last") + Op("b", "SequenceErase", "a one") +
      Op("c", "SequenceInsert", "b x last") + Op("d", "Identity", "c") +
      Op("n", "SequenceLength", "d") +
      Op("y", "ConcatFromSequence", "d", axis_);
  EXPECT_THAT(
      Run(Import(graph + Out("tail") + Out("n") + Out("y")), {{"x", x_}}),
      ElementsAre(F32({1}, {16}), I64({}, {3}),
                  F32({8}, {1, 2, 1, 2, 4, 8, 16, 16})));
  EXPECT_THAT(Import(graph + Out("d")).status(),
              FailsWith(R"(output "d": a sequence is not supported here)"));
  EXPECT_THAT(Import(graph + Op("z", "Neg", "d")).status(),
              FailsWith("a sequence is not supported here"));
  EXPECT_THAT(Import(graph + Op("z", "SequenceAt", "a three")).status(),
              FailsWith("position 3 is outside a sequence of 3"));
}

TEST_F(OnnxUnroll, AnInputChoosesBetweenBranchesThatCannotBothBeImported) {
  // One gives another shape, and the other is not valid for these shapes.
  for (const std::string& other :
       {Op("z", "Concat", "x x", axis_), Op("z", "Reshape", "x two")}) {
    const absl::StatusOr<Program> program =
        Import(values_ + In("p", "1", kBoolean) + Out("y") +
                   Op("y", "If", "p",
                      GraphAttr("then_branch", Out("x")) +
                          GraphAttr("else_branch", other + Out("z"))),
               {.inputs = {{"p", Array::Scalar(true).Reshape({1}).value()}}});
    EXPECT_THAT(Run(program, {{"x", x_}}), ElementsAre(x_));
  }
}

TEST_F(OnnxUnroll, ALoopFillsOneSequenceFromAnother) {
  const std::string graph =
      values_ + Longs("size", "", "1") +
      Op("all", "SplitToSequence", "x size", IntAttr("keepdims", 0)) +
      Op("first", "SequenceEmpty", "") +
      Loop("three", Op("e", "SequenceAt", "all i") + Op("m", "Neg", "e") +
                        Op("next", "SequenceInsert", "v m")) +
      Op("z", "ConcatFromSequence", "y", axis_ + IntAttr("new_axis", 1));
  EXPECT_THAT(Run(Import(graph + Out("z")), {{"x", x_}}),
              ElementsAre(F32({3}, {-1, -2, -4})));
}

TEST_F(OnnxUnroll, ACarriedValueMayGrowInAKnownNumberOfPasses) {
  const std::string start =
      values_ + In("n", "", kInt64) + Out("y") + Floats("first", "1", "7");
  const std::string body = Op("next", "Concat", "v first", axis_);
  EXPECT_THAT(Run(Import(start + Loop("three", body)),
                  {{"x", x_}, {"n", I64({}, {0})}}),
              ElementsAre(F32({4}, {7, 7, 7, 7})));
  EXPECT_THAT(Import(start + Loop("n", body)).status(),
              FailsWith("differs between passes: f32[1] and f32[2]"));
}

TEST_F(OnnxUnroll, AWindowIsCutShortIfItsPlaceIsKnown) {
  const std::string graph =
      values_ + Floats("first", "1", "0") + Loop("three", add_pair_) + Out("y");
  EXPECT_THAT(Run(Import(graph), {{"x", x_}}), ElementsAre(F32({1}, {31})));
}

TEST_F(OnnxUnroll, TheCounterHasTheAxisThatTheBodyDeclares) {
  const std::string pick = In("i", "1", kInt64) + In("go", "", kBoolean) +
                           In("v") + Op("e", "Gather", "x i");
  // One stays a loop, and the other grows.
  for (const std::string& next :
       {Op("next", "Neg", "v"), Op("next", "Concat", "v e", axis_)}) {
    const std::string body =
        GraphAttr("body", pick + next + Out("go") + Out("next") + Out("e"));
    EXPECT_THAT(Run(Import(values_ + Op("y all", "Loop", "three _ x", body) +
                           Out("all")),
                    {{"x", x_}}),
                ElementsAre(F32({3, 1}, {1, 2, 4})));
  }
}

// An import for each loop would pass the limit on unrolled nodes.
TEST_F(OnnxUnroll, ManyLoopsAreUnrolledInOneImport) {
  std::string graph =
      values_ + Op("none", "SequenceEmpty", "") + Op("x0", "Identity", "x");
  for (int i = 0; i < 501; ++i) {
    const std::string body =
        In("i") + In("go") + In("v") + Op("m", "Neg", absl::StrCat("x", i)) +
        Op("next", "SequenceInsert", "v m") + Out("go") + Out("next");
    graph += Op(absl::StrCat("s", i), "Loop", "three _ none",
                GraphAttr("body", body)) +
             Op(absl::StrCat("x", i + 1), "SequenceAt",
                absl::StrCat("s", i, " last"));
  }
  const absl::StatusOr<Program> program = Import(graph + Out("x501"));
  EXPECT_EQ(program.value().graphs.size(), 1);
  EXPECT_THAT(Run(program, {{"x", x_}}),
              ElementsAre(F32({5}, {-1, -2, -4, -8, -16})));
}

// Its width is known only while it lies within the axis.
TEST_F(OnnxUnroll, AWindowThatMovesAtRunTimeIsRefused) {
  const std::string start = values_ + In("n", "", kInt64) + Out("y");
  EXPECT_THAT(
      Import(start + Floats("first", "1", "0") + Loop("n", add_pair_)).status(),
      FailsWith("Slice"));
  EXPECT_THAT(
      Import(start + Op("from", "Sub", "n two") + Op("to", "Reshape", "n one") +
             Op("y", "Slice", "x from to"))
          .status(),
      FailsWith("if they do change, use ImportOnnxFamily"));
}

}  // namespace
}  // namespace sluice::onnx::text
