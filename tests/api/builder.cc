// Handles, control flow, scopes, the program that they make, and its schedule.

#include <string>
#include <utility>
#include <vector>

#include "sluice/sluice.h"
#include "tests/api/check.h"

namespace api {
namespace {

using In = const Tensor&;

void Handles() {
  Trial t;
  Builder& b = t.b;
  const Tensor x = t.Given({2}, {1, 2});
  Require(x.ok() && x.dtype() == kF32 && x.rank() == 1);
  Require(x.type() == TensorType{kF32, {2}} && x.ToString() == "f32[2]");
  Require(!Tensor().ok() && !x.constant().has_value());

  const Tensor tens = b.Constant(MakeArray({2}, {10, 20}), "tens");
  Require(tens.constant() == MakeArray({2}, {10, 20}));
  const Tensor sum = x + tens;
  const Operation add = sum.producer();
  Require(add.ok() && add.status().ok() && add.id().valid());
  Require(add.input(0) == x && add.output(0).value() == sum.value());
  Require(add.inputs().size() == 2 && add.outputs().size() == 1);
  Require(absl::IsOutOfRange(add.output(1).status()));

  const Primitive primitive = b.current_graph().op(add.id()).primitive;
  Require(primitive.label() == "Add" && primitive.name() == "Elementwise");
  Require(primitive.attributes().at(0).name == "function");
  t.Expect(b.Apply(primitive, {sum, x}).output(0), {12, 24});
  t.Expect(b.Full({kI8, {2}}, 5), {5, 5});
  t.Expect(b.Zeros({kBF16, {1}}), {0});
  t.Expect(b.Iota({kU16, {2, 2}}, 1), {0, 1, 0, 1});
  t.Run();

  RequireOk(b.status());
  const Tensor refused = x + b.Zeros({kF32, {3}});
  Require(!refused.ok() && !Exp(refused).ok());
  Require(b.status() == refused.status() && !std::move(b).Build().ok());
}

void ControlFlow() {
  Trial t;
  Builder& b = t.b;
  const Tensor x = t.Given({}, {3});
  const Subgraph scale =
      b.Subgraph("scale", [](In x, In by) { return x * by; }, x, ByValue(x));
  const Subgraph negate = b.DynamicSubgraph(
      "negate", [&] { return std::vector{-b.Input("x", x.type())}; });
  const Subgraph bump = b.Subgraph("bump", [](In x) { x += 1; }, ByRef(x));
  const Subgraph drain = b.Subgraph("drain", [&] {
    const Tensor total = b.Input("total", ByRef(x.type()));
    total -= 1;
    return total > 0;
  });
  Require(scale.ok() && scale.status().ok() && scale.name() == "scale");
  Require(scale.inputs().size() == 2 && scale.outputs().size() == 1);
  Require(b.program().graph(scale.id()).name == "scale");

  t.Expect(Call(scale, {x}, {Binding{scale.input(1), 2}}).output(0), {6});
  t.Expect(Repeat(3, Invocation{scale, {x, 2}}).output(0), {24});
  const Tensor count = Copy(x);
  Require(Call(bump, {count}).Modifies(0).value());
  t.Expect(count, {4});
  While(true, {drain, {count}}, 3);
  t.Expect(count, {1});
  While(count > 0, {drain, {count}});
  t.Expect(count, {0});

  const CallSite site = If(x < 0, {scale, {count, 2}}, {negate, {x}});
  t.Expect(site.output(0), {-3});
  Require(site.callees() == std::vector{scale, negate});
  Require(site.SlotOfInput(1, Branch::kThen).value() == 2);
  Require(site.InputOfSlot(3).value() == 0);
  Require(site.BranchOfSlot(3).value() == Branch::kElse);
  Require(site.OutputOfGraphOutput(0, Branch::kElse).value() == 0);
  Require(site.GraphOutputOfOutput(0).value() == 0);
  Require(site.CallerTensor(negate.input(0)) == x);
  Require(site.CallerTensor(scale.output(0)) == site.output(0));
  Require(site.GraphInput(x) == negate.input(0));

  const CallMap map(b.program(), b.current_graph().op(site.id()).primitive);
  Require(map.slot_count() == 4 && map.output_count() == 1);
  Require(map.callees() == b.current_graph().op(site.id()).primitive.callees());
  t.Run();
}

// Two large tensors, each of which is summed. They are live together only if
// the order says so.
Program TwoSums(SequenceMode mode) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {1000}});
  const InSequence sequence(mode);
  RequireOk(sequence.status());
  const Tensor first = Exp(x);
  const Tensor second = Sin(x);
  b.Output("first", Sum(first));
  b.Output("second", Sum(second));
  return std::move(b).Build().value();
}

void Scheduling() {
  for (SequenceMode mode : {SequenceMode::kUnordered, SequenceMode::kPass}) {
    const Schedule free = ScheduleGraph(TwoSums(mode)).value();
    Require(free.peak_bytes == 4008 && free.lower_bound_bytes == 4008);
    Require(free.creation_order_peak_bytes == 8004 && free.optimal);
  }
  const Program ordered = TwoSums(SequenceMode::kOrdered);
  Require(ScheduleGraph(ordered, kMainGraph, Effort::kMax).value().peak_bytes ==
          8004);

  Builder b;
  const Tensor x = b.Input("x", {kF32, {}});
  const Operation early = Exp(x).producer();
  const Operation late = Sin(x).producer();
  b.AddEdge(late, early);
  Require(b.current_graph().edges ==
          std::vector{OrderingEdge{.before = late.id(), .after = early.id()}});
  Require(ScheduleGraph(b.Build().value()).value().order ==
          std::vector{late.id(), early.id()});
  Sequenced([](In x) { return std::vector{Cos(x), Tan(x)}; })(x);
  Require(b.current_graph().edges.size() == 2);
}

void Contexts() {
  Builder b;
  const Tensor w = b.Variable("w", Array::Scalar(3.0F));
  const Tensor saved = b.Variable("saved", Array::Scalar(0.0F));
  Tensor square;
  {
    const InContext context(ExecutionContext::kLoadWeights);
    const NameScope scope("prepare");
    square = w * w;
  }
  b.Output("y", square + b.Input("x", {kF32, {}}));
  {
    const InContext context(ExecutionContext::kStoreWeights);
    Assign(saved, w);
  }
  Program program = b.Build().value();
  Session session = Session::Create(program).value();
  RequireNear(session.Run({{"x", Array::Scalar(1.0F)}}).value()[0], {10});
  RequireNear(session.ReadVariable("saved").value(), {3});

  const Graph& graph = program.main();
  const OpId id = square.producer().id();
  const Op& op = graph.op(id);
  Require(op.scope == "prepare" && NameOf(op.context) == "load-weights");
  Require(graph.OpName(id) == "prepare/Mul#0" && id.index() == 0);
  Require(op.operands == std::vector{w.value(), w.value()});
  Require(graph.type(op.results.at(0)) == square.type() && op.updates.empty());
  Require(graph.ops.at(1).context == ExecutionContext::kNormal);
  Require(graph.ops.back().updated(0) == saved.value());
  Require(graph.inputs.at(0).name == "x" && !graph.inputs.at(0).by_ref);
  Require(graph.variables.at(0).array == Array::Scalar(3.0F));
  Require(graph.constants.empty() && graph.Callees().empty());
  Require(Listing(program).find("Mul#0") != std::string::npos);

  RequireOk(Verify(program));
  program.graphs[0].outputs[0].value = ValueId(std::ssize(graph.values));
  Require(absl::IsInvalidArgument(Verify(program)));
}

}  // namespace

void UseBuilder() {
  Handles();
  ControlFlow();
  Scheduling();
  Contexts();
}

}  // namespace api
