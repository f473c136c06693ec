// Each pass alone, and all of them against the reference interpreter.

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/ops.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/tests/conformance/op_table.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/reference/interpreter.h"
#include "sluice/transforms/fold.h"
#include "sluice/transforms/merge.h"
#include "sluice/transforms/rewriter.h"
#include "sluice/transforms/rewritten.h"

namespace sluice::transforms {
namespace {

using testing::ElementsAre;

TensorType Square() { return {kF32, {2, 2}}; }

void Nothing(Rewriter& /*rewriter*/) {}

void MergeProducts(Rewriter& rewriter) {
  MergeEqualOps(rewriter, [](const Op& op) {
    return op.primitive.As<prim::MatMul>() != nullptr;
  });
}

Program After(const Builder& b, void (*pass)(Rewriter&)) {
  Program program = Rewritten(b.Build().value(), pass).Take();
  EXPECT_EQ(Verify(program), absl::OkStatus());
  return program;
}

std::vector<std::string> LabelsAfter(const Builder& b,
                                     void (*pass)(Rewriter&)) {
  const Program program = After(b, pass);
  std::vector<std::string> labels;
  labels.reserve(program.main().ops.size());
  for (const Op& op : program.main().ops)
    labels.emplace_back(op.primitive.label());
  return labels;
}

TEST(Rewriter, DropsDeadOpsButNoUpdateEffectOrOrderedOp) {
  Builder b;
  const Tensor x = b.Input("x", Square());
  Tensor total = b.Variable("total", Array::Zeros(Square()));
  Tanh(x * 3);
  total += x;
  b.Send("log", x);
  {
    const InSequence in_order;
    Exp(x);
    b.Output("y", -x);
  }
  const Program program = b.Build().value();
  const Rewritten rewritten(program, Nothing);
  EXPECT_EQ("\n" + Listing(rewritten.program()), R"(
graph 0 "main" {
  %0: f32[2,2] = input "x"
  %1: f32[2,2] = variable "total"
  %2: f32[2,2] = Add#0(&%1, %0)
  Send#1(%0, stream=log)
  %3: f32[2,2] = Exp#2(%0)
  %4: f32[2,2] = Neg#3(%0) after #2
  output "y" = %4
}
)");
  EXPECT_EQ(rewritten.Origin(kMainGraph, OpId(3)), OpId(5));
}

TEST(Rewriter, DoesNotCopyAProgramThatStaysTheSame) {
  Builder b;
  b.Output("y", b.Input("x", Square()) * 2);
  const Program program = b.Build().value();
  EXPECT_EQ(&Rewritten(program, FoldConstants).program(), &program);
}

TEST(Folding, ComputesWhatDependsOnSmallConstantsAlone) {
  Builder b;
  const Tensor w = b.Constant(Array::FromValues<float>({2, 2}, {1, 2, 3, 4}));
  b.Output("y", b.Input("x", Square()) + Sum(w * w, 0));
  EXPECT_EQ("\n" + Listing(After(b, FoldConstants)), R"(
graph 0 "main" {
  %0: f32[2,2] = input "x"
  %1: f32[2] {10, 20} = constant
  %2: f32[2,2] = Add#0(%0, %1)
  output "y" = %2
}
)");
}

TEST(Folding, ASumStartsFromAPositiveZero) {
  Builder b;
  b.Output("y", Sum(b.Constant(Array::FromValues<float>({2}, {-0.F, -0.F}))));
  const Program program = After(b, FoldConstants);
  EXPECT_FALSE(
      std::signbit(program.main().constants[0].array.values<float>()[0]));
}

TEST(Folding, LeavesWhatIsLargeUpdatedOrOrdered) {
  Builder b;
  const Tensor small = b.Constant(Array::Zeros(Square()));
  b.Output("large", -b.Constant(Array::Zeros({kF32, {100, 100}})));
  Tensor updated = Abs(small);
  updated += b.Input("x", Square());
  b.Output("updated", updated);
  Tensor ordered;
  {
    const InSequence in_order;
    b.Output("first", Floor(small));
    ordered = Ceil(small);
  }
  b.Output("later", Sqrt(ordered));
  EXPECT_THAT(LabelsAfter(b, FoldConstants),
              ElementsAre("Neg", "Abs", "Add", "Floor", "Ceil", "Sqrt"));
}

TEST(Merging, SeesThroughCheapOpsAndEqualLiterals) {
  Builder b;
  const Tensor x = b.Input("x", Square());
  b.Output("a", Relu(MatMul(x * 2, x)));
  b.Output("b", Relu(MatMul(x * 2, x)));
  b.Output("c", Relu(MatMul(x * 3, x)));
  EXPECT_EQ("\n" + Listing(After(b, MergeProducts)), R"(
graph 0 "main" {
  %0: f32[2,2] = input "x"
  %1: f32[] {2} = constant
  %2: f32[] {3} = constant
  %3: f32[2,2] = Mul#0(%0, %1)
  %4: f32[2,2] = MatMul#1(%3, %0)
  %5: f32[2,2] = Relu#2(%4)
  %6: f32[2,2] = Mul#3(%0, %2)
  %7: f32[2,2] = MatMul#4(%6, %0)
  %8: f32[2,2] = Relu#5(%7)
  output "a" = %5
  output "b" = %5
  output "c" = %8
}
)");
}

TEST(Merging, NeitherRevivesADeadTensorNorSharesACheapOne) {
  Builder b;
  const Tensor x = b.Input("x", Square());
  const Tensor first = MatMul(x, x);
  const Tensor early = Sum(first, 0);
  const Tensor again = MatMul(x, x);
  Tanh(first);  // A dead reader does not make it needed.
  b.Output("y", again + early);
  b.Output("a", Exp(x));
  b.Output("b", Exp(x));
  EXPECT_THAT(LabelsAfter(b, MergeProducts),
              ElementsAre("MatMul", "Sum", "MatMul", "Add", "Exp", "Exp"));
}

TEST(Merging, ProductsShareWhatTheyMakeOfWeightsButLookupsDoNot) {
  Builder b;
  const Tensor narrow = b.Constant(Array::Zeros({kI8, {100, 100}}));
  const Tensor row = b.Input("row", {kI64, {1, 1}});
  Tensor x = b.Input("x", {kF32, {1, 100}});
  for (int pass = 0; pass < 2; ++pass) {
    x = MatMul(x, Cast(narrow, kF32) * 0.5);
    x = x + Gather(Cast(narrow, kF32), row, 0);
  }
  b.Output("y", x);
  EXPECT_THAT(LabelsAfter(b, MergeProducts),
              ElementsAre("Cast", "Mul", "MatMul", "Cast", "Gather", "Add",
                          "MatMul", "Cast", "Gather", "Add"));
}

TEST(Merging, TellsApartVersionsAndResultsThatAreUpdated) {
  Builder b;
  Tensor w = b.Variable("w", Array::Zeros(Square()));
  b.Output("before", MatMul(w, w));
  w += 1;
  b.Output("after", MatMul(w, w));
  Tensor changed = MatMul(w, w);
  changed *= 2;
  b.Output("changed", changed);
  EXPECT_THAT(LabelsAfter(b, MergeProducts),
              ElementsAre("MatMul", "Add", "MatMul", "MatMul", "Mul"));
}

void FoldAndMergeAll(Rewriter& rewriter) {
  FoldConstants(rewriter);
  MergeEqualOps(rewriter, [](const Op&) { return true; });
}

absl::Status CheckAfterPasses(conformance::Case test) {
  test.program = Rewritten(test.program, FoldAndMergeAll).Take();
  if (absl::Status status = Verify(test.program); !status.ok()) return status;
  reference::Interpreter interpreter(test.program);
  return Check(test, interpreter);
}

TEST(Passes, KeepTheResultsOfRandomPrograms) {
  for (const uint64_t seed : conformance::Seeds(200)) {
    if (conformance::IsLarge(seed)) continue;
    EXPECT_EQ(CheckAfterPasses(conformance::RandomCase(seed)),
              absl::OkStatus());
  }
}

TEST(Folding, AgreesWithTheInterpreterOnEveryOp) {
  int64_t folded = 0;
  for (const std::string& name : conformance::OpCaseNames()) {
    // With its first run alone, whose inputs become constants.
    conformance::Case test = conformance::OpCase(name);
    test.actions.resize(1);
    Graph& main = test.program.graphs[0];
    for (int i = 0; i < main.inputs.size(); ++i) {
      main.constants.push_back(
          {"", main.inputs[i].value, test.actions[0].given.at(i)});
    }
    main.inputs.clear();
    test.actions[0].given.clear();
    if (!Verify(test.program).ok()) continue;  // It updates an input.
    EXPECT_EQ(CheckAfterPasses(test), absl::OkStatus());
    folded +=
        std::ssize(main.ops) -
        std::ssize(Rewritten(test.program, FoldConstants).program().main().ops);
  }
  EXPECT_GT(folded, 500);
}

}  // namespace
}  // namespace sluice::transforms
