// Each stage of lowering alone: its text before and after, and its verifier.

#include <cstdint>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/assemble.h"
#include "sluice/backends/lowering/graph/flatten.h"
#include "sluice/backends/lowering/graph/text.h"
#include "sluice/backends/lowering/graph/verifier.h"
#include "sluice/backends/lowering/memory/place.h"
#include "sluice/backends/lowering/memory/text.h"
#include "sluice/backends/lowering/memory/verifier.h"
#include "sluice/backends/lowering/plan/text.h"
#include "sluice/backends/lowering/plan/verifier.h"
#include "sluice/backends/lowering/select/select.h"
#include "sluice/backends/lowering/select/text.h"
#include "sluice/backends/lowering/select/verifier.h"
#include "sluice/ir/listing.h"
#include "sluice/ops/ops.h"

namespace sluice::lowering {
namespace {

constexpr int kNormalContext = static_cast<int>(ExecutionContext::kNormal);

class SimplestTarget final : public Target {
 public:
  int64_t alignment() const override { return 64; }
  bool FusesRows(int64_t, int64_t) const override { return true; }
  std::optional<Needs> Query(const Work&) override { return Needs(); }
};

FlatProgram Flattened(const Program& program, int64_t speculation_limit = 0) {
  return Flatten(program, speculation_limit).value();
}

Selection Selected(const Program& program) {
  SimplestTarget target;
  return Select(Flattened(program), target);
}

Placement Placed(const Program& program) {
  return Place(Selected(program), {.alignment = 64}).value();
}

// On a new line, as the raw strings below start.
std::string Text(const auto& stage) {
  EXPECT_EQ(Verify(stage), absl::OkStatus());
  return "\n" + ToText(stage);
}

std::string Fault(const auto& stage) {
  return std::string(Verify(stage).message());
}

TensorType Square() { return {kF32, {4, 4}}; }

// Three products in a row, so that the third could take the first's bytes.
Program Products() {
  Builder b;
  const Tensor x = b.Input("x", Square());
  b.Output("y", Exp(MatMul(MatMul(MatMul(x, x), x), x)));
  return b.Build().value();
}

Program CountingLoop() {
  Builder b;
  const Tensor x = b.Input("x", Square());
  const Tensor zero = b.Zeros({kI32, {}});
  const auto pass = [](const Tensor& t, const Tensor& count) {
    return std::vector{-t, count + 1};
  };
  b.Output("y",
           Repeat(3, {b.Subgraph("pass", pass, x, zero), {x, zero}}).output(0));
  return b.Build().value();
}

TEST(GraphStage, InlinesCallsAndDropsDeadOps) {
  Builder b;
  const Tensor x = b.Input("x", Square());
  const auto both = [](const Tensor& t) { return std::vector{Exp(t), Log(t)}; };
  b.Output("y", -Call(b.Subgraph("both", both, x), {x}).output(1));
  const Program program = b.Build().value();
  EXPECT_EQ("\n" + Listing(program), R"(
graph 0 "main" {
  %0: f32[4,4] = input "x"
  %1: f32[4,4], %2: f32[4,4] = Call#0(%0, callee=1)
  %3: f32[4,4] = Neg#1(%2)
  output "y" = %3
}
graph 1 "both" {
  %0: f32[4,4] = input ""
  %1: f32[4,4] = Exp#0(%0)
  %2: f32[4,4] = Log#1(%0)
  output "" = %1
  output "" = %2
}
)");
  EXPECT_EQ(Text(Flattened(program)), R"(
normal
  %0: f32[4,4] = input "x"
  0: %2: f32[4,4] = Log(%0) "Call#0/Log#1"
  1: %3: f32[4,4] = Neg(%2) "Neg#1"
  output "y" = %3
)");
}

TEST(GraphStage, ACheapBranchIsASelect) {
  Builder b;
  const Tensor x = b.Input("x", Square());
  const Subgraph negate =
      b.Subgraph("negate", [](const Tensor& t) { return -t; }, x);
  const Subgraph keep =
      b.Subgraph("keep", [](const Tensor& t) { return t; }, x);
  b.Output("y",
           If(b.Input("c", {kBool, {}}), {negate, {x}}, {keep, {x}}).output(0));
  const Program program = b.Build().value();
  EXPECT_EQ(Text(Flattened(program)), R"(
normal
  %0: f32[4,4] = input "x"
  %1: bool[] = input "c"
  0: %2: f32[4,4] = If(%1, %0, %0, then=1, else=2) "If#0"
    "If#0/then/"
      %0: f32[4,4] = operand 1
      0: %1: f32[4,4] = Neg(%0) "If#0/then/Neg#0"
      result 0 = %1
    "If#0/else/"
      %0: f32[4,4] = operand 2
      result 0 = %0
  output "y" = %2
)");
  EXPECT_EQ(Text(Flattened(program, /*speculation_limit=*/10'000)), R"(
normal
  %0: f32[4,4] = input "x"
  %1: bool[] = input "c"
  0: %2: f32[4,4] = Neg(%0) "If#0/then/Neg#0"
  1: %3: f32[4,4] = Select(%1, %2, %0) "If#0"
  output "y" = %3
)");
}

TEST(SelectStage, ALoopCarriesOnlyWhatIsReadAndGetsABodyOfItsOwn) {
  const Program program = CountingLoop();
  EXPECT_EQ(Text(Flattened(program)), R"(
normal
  %0: f32[4,4] = input "x"
  %1: i32[] {0} = constant
  0: %2: i32[] = Broadcast(%1, shape=[]) "Broadcast#0"
  1: %3: f32[4,4], %4: i32[] = Repeat(%0, %2, body=1, count=3) "Repeat#1"
    "Repeat#1/"
      %0: f32[4,4] = operand 0
      0: %3: f32[4,4] = Neg(%0) "Repeat#1/Neg#0"
      result 0 = %3
  output "y" = %3
)");
  EXPECT_EQ(Text(Selected(program)), R"(
b1: input, 64 bytes
b2: output, 64 bytes
b4: constant, 4 bytes
b6: temporary, 64 bytes
b7: constant, 4 bytes
b8: temporary, 64 bytes
b9: temporary, 8 bytes
normal
  0: fused "Repeat#1"
    for [16]
    v0 = load f32 at b1 strides [1]
    store v0 as f32 at b6 strides [1]
  1: loop "Repeat#1"
    workspace of 8 bytes at b9
    at most 3 passes
    body
      0: fused "Repeat#1/Neg#0"
        for [16]
        v0 = load f32 at b6 strides [1]
        v1 = Neg(v0)
        store v1 as f32 at b8 strides [1]
      1: fused "Repeat#1/result" after 0
        for [16]
        v0 = load f32 at b8 strides [1]
        store v0 as f32 at b6 strides [1]
  2: barrier "barrier" after 0, 1
  3: fused "result" after 2
    for [16]
    v0 = load f32 at b6 strides [1]
    store v0 as f32 at b2 strides [1]
)");
}

TEST(SelectStage, MovesWorkOnWeightsOutOfTheRun) {
  Builder b;
  const Tensor weights = -b.Constant(Array::Zeros(Square()));
  b.Output("y", Relu(MatMul(b.Input("x", Square()), weights)));
  const Program program = b.Build().value();
  EXPECT_EQ(Text(Flattened(program)), R"(
normal
  %0: f32[4,4] = input "x"
  %1: f32[4,4] {0, 0, 0, 0, 0, 0, 0, 0, ...} = constant
  0: %2: f32[4,4] = Neg(%1) "Neg#0"
  1: %3: f32[4,4] = MatMul(%0, %2) "MatMul#1"
  2: %4: f32[4,4] = Relu(%3) "Relu#2"
  output "y" = %4
)");
  EXPECT_EQ(Text(Selected(program)), R"(
b1: input, 64 bytes
b2: output, 64 bytes
b4: constant, 64 bytes
b5: prepared, 64 bytes
b6: temporary, 64 bytes
on constants
  0: fused "Neg#0"
    for [16]
    v0 = load f32 at b4 strides [1]
    v1 = Neg(v0)
    store v1 as f32 at b5 strides [1]
normal
  0: matmul "MatMul#1, Relu#2"
    input f32[4,4] at b1
    weights f32[4,4] at b5, stable
    relu
    output f32[4,4] at b6
  1: fused "result" after 0
    for [16]
    v0 = load f32 at b6 strides [1]
    store v0 as f32 at b2 strides [1]
)");
}

// Compare the selection of the same program above.
TEST(MemoryStage, RemovesCopiesAcrossALoop) {
  const Program program = CountingLoop();
  EXPECT_EQ(Text(Placed(program)), R"(
b0: arena, 64 bytes
b1: input, 64 bytes
b2: output, 64 bytes
b4: constant, 4 bytes
b6: temporary, 64 bytes, at b2
b7: constant, 4 bytes
b8: temporary, 64 bytes, at b6
b9: temporary, 8 bytes, at b0
normal
  0: fused "Repeat#1"
    for [16]
    v0 = load f32 at b1 strides [1]
    store v0 as f32 at b6 strides [1]
  1: loop "Repeat#1" after 0
    workspace of 8 bytes at b9
    at most 3 passes
    body
      0: fused "Repeat#1/Neg#0"
        for [16]
        v0 = load f32 at b6 strides [1]
        v1 = Neg(v0)
        store v1 as f32 at b8 strides [1]
)");
}

TEST(PlanStage, ResolvesEveryAddressAndKeepsOnlyWhatIsAllocated) {
  const Program program = Products();
  EXPECT_EQ(Text(Placed(program)), R"(
b0: arena, 128 bytes
b1: input, 64 bytes
b2: output, 64 bytes
b4: temporary, 64 bytes, at b0
b5: temporary, 64 bytes, at b0+64
b6: temporary, 64 bytes, at b2
b7: temporary, 64 bytes, at b2
normal
  0: matmul "MatMul#0"
    input f32[4,4] at b1
    weights f32[4,4] at b1
    output f32[4,4] at b4
  1: matmul "MatMul#1" after 0
    input f32[4,4] at b4
    weights f32[4,4] at b1
    output f32[4,4] at b5
  2: matmul "MatMul#2" after 1
    input f32[4,4] at b5
    weights f32[4,4] at b1
    output f32[4,4] at b6
  3: fused "Exp#3" after 2
    for [16]
    v0 = load f32 at b6 strides [1]
    v1 = Exp(v0)
    store v1 as f32 at b7 strides [1]
)");
  EXPECT_EQ(Text(Assemble(program, Placed(program)).value()), R"(
b0: arena, 128 bytes
b1: setup arena, 0 bytes
b2: input, 64 bytes, "x" f32[4,4]
b3: output, 64 bytes, "y" f32[4,4]
run
  0: matmul "MatMul#0"
    input f32[4,4] at b2
    weights f32[4,4] at b2
    output f32[4,4] at b0
  1: matmul "MatMul#1" after 0
    input f32[4,4] at b0
    weights f32[4,4] at b2
    output f32[4,4] at b0+64
  2: matmul "MatMul#2" after 1
    input f32[4,4] at b0+64
    weights f32[4,4] at b2
    output f32[4,4] at b3
  3: fused "Exp#3" after 2
    for [16]
    v0 = load f32 at b3 strides [1]
    v1 = Exp(v0)
    store v1 as f32 at b3 strides [1]
)");
}

TEST(Verifiers, EachNoticesAFaultInItsStage) {
  using testing::HasSubstr;
  const Program program = Products();

  FlatProgram flat = Flattened(program);
  std::vector<FlatOp>& ops = flat.contexts[kNormalContext]->graph.ops;
  std::swap(ops[0], ops[1]);
  EXPECT_THAT(Fault(flat), HasSubstr("read before it is defined"));

  Selection selection = Selected(program);
  selection.contexts[kNormalContext]->notes[0].accesses.clear();
  EXPECT_THAT(Fault(selection), HasSubstr("read before it is written"));

  Placement placement = Placed(program);
  placement.contexts[kNormalContext]->block.steps[1].after.clear();
  EXPECT_THAT(Fault(placement), HasSubstr("share bytes, in no order"));
  placement = Placed(program);
  placement.buffers[placement.arena].bytes = 1;
  EXPECT_THAT(Fault(placement), HasSubstr("lies inside no other buffer"));

  Plan plan = Assemble(program, Placed(program)).value();
  Address& output = std::get<MatMulStep>(plan.run.steps[0].work).output.address;
  output.offset += 1000;
  EXPECT_THAT(Fault(plan), HasSubstr("reaches outside its buffer"));
  output = {plan.inputs[0].buffer};
  EXPECT_THAT(Fault(plan), HasSubstr("may not be written"));
}

TEST(Verifiers, SeeWhatABodyAccesses) {
  using testing::HasSubstr;
  const Program program = CountingLoop();

  Selection selection = Selected(program);
  selection.contexts[kNormalContext]->notes[0].accesses.clear();
  EXPECT_THAT(Fault(selection), HasSubstr("Neg#0\": b6 is read before it"));

  Placement placement = Placed(program);
  placement.contexts[kNormalContext]->block.steps[1].after.clear();
  EXPECT_THAT(Fault(placement), HasSubstr("share bytes, in no order"));
}

TEST(Stages, EscapeANameOnce) {
  Builder b;
  const Tensor x = b.Input("x", Square());
  b.Output("y", -x);
  Program program = b.Build().value();
  program.graphs[0].ops[0].scope = "a\033";
  for (const std::string& text :
       {Listing(program), Text(Flattened(program)), Text(Placed(program))}) {
    EXPECT_THAT(text, testing::HasSubstr(R"(a\033/Neg#0)"));
  }
}

TEST(Stages, TheArchitecturePageShowsRealText) {
  // [example]
  Builder b;
  const Tensor x = b.Input("x", {kF32, {4, 4}});
  const Subgraph layer = b.Subgraph(
      "layer", [](const Tensor& t) { return Tanh(MatMul(t, t) / 2); }, x);
  b.Output("y", Sum(Call(layer, {x}).output(0), 1));
  // [/example]
  const Program program = b.Build().value();
  const std::string page =
      (std::ostringstream() << std::ifstream("docs/architecture.md").rdbuf())
          .str();
  for (const std::string& text :
       {"\n" + Listing(program), Text(Flattened(program)),
        Text(Selected(program)), Text(Placed(program)),
        Text(Assemble(program, Placed(program)).value())}) {
    EXPECT_NE(page.find("```text" + text + "```"), std::string::npos) << text;
  }
}

}  // namespace
}  // namespace sluice::lowering
