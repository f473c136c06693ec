#include "sluice/backends/lowering/checkpoints/loop_writing.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

// With a `condition`, the loop is a While, and `pass` adds the next one to the
// outputs.
Groups AddLoop(
    GraphWriter& outer, Additions& additions, Primitive primitive,
    ValueId condition, double expected_passes, NewLoop loop,
    absl::FunctionRef<void(GraphWriter&, Groups&, const Groups&)> pass) {
  FlatBody added = {.name = absl::StrCat(loop.model->name, "/"),
                    .expected_passes = expected_passes};
  Values operands;
  if (condition.valid()) {
    operands.push_back(condition);
    added.first_slot = 1;
    added.results.push_back(FlatBody::kNextCondition);
  }
  loop.kept.inputs.clear();
  loop.kept.outputs.clear();
  GraphWriter body(loop.kept, additions);
  body.NameAfter(*loop.model);
  for (Groups* groups : {&loop.carried, &loop.fixed}) {
    for (Values& group : *groups) {
      for (ValueId& value : group) {
        operands.push_back(value);
        value = body.AddInput(outer.type(value));
      }
    }
  }
  pass(body, loop.carried, loop.fixed);
  std::vector<TensorType> results;
  for (const Values& group : loop.carried) {
    for (const ValueId value : group) {
      body.AddOutput(value);
      added.results.push_back(static_cast<int32_t>(results.size()));
      results.push_back(body.type(value));
    }
  }
  added.graph = std::move(body).Finish();

  FlatOp& op = outer.Add(std::move(primitive), operands, results);
  op.bodies.push_back(std::move(added));
  const auto* result = op.results.begin();
  for (Values& group : loop.carried) {
    for (ValueId& value : group) value = *result++;
  }
  return std::move(loop.carried);
}

std::vector<Carry> NeededCarries(const FlatGraph& graph, const FlatOp& loop) {
  std::vector<Carry> carries = CarriesOf(loop);
  std::erase_if(carries, [&](const Carry& carry) {
    return !graph.needed[carry.result.index()];
  });
  return carries;
}

bool HasDeadCarries(const FlatGraph& graph, const FlatOp& op) {
  return op.As<prim::Repeat>() != nullptr && !op.has_effect &&
         !op.bodies.empty() &&
         PartFor(op, NeededCarries(graph, op)).carries.size() <
             op.bodies[0].results.size();
}

}  // namespace

Groups AddRepeat(
    GraphWriter& outer, Additions& additions, int64_t count, NewLoop loop,
    absl::FunctionRef<void(GraphWriter&, Groups&, const Groups&)> pass) {
  return AddLoop(outer, additions, prim::Repeat{.count = count}, {}, 1,
                 std::move(loop), pass);
}

Groups AddLoopOver(
    GraphWriter& outer, Additions& additions, Numbers numbers, NewLoop loop,
    absl::FunctionRef<void(GraphWriter&, ValueId, Groups&, const Groups&)>
        pass) {
  const ScalarFunction goes_on = numbers.step > 0
                                     ? ScalarFunction::kLessEqual
                                     : ScalarFunction::kGreaterEqual;
  loop.carried.push_back({numbers.first});
  loop.fixed.push_back({numbers.last});
  const auto counted = [&](GraphWriter& body, Groups& carried, Groups fixed) {
    const ValueId number = carried.back()[0];
    const ValueId next = AddMap(body, ScalarFunction::kAdd,
                                {number, body.Integer(numbers.step)});
    body.AddOutput(AddMap(body, goes_on, {next, fixed.back()[0]}));
    carried.pop_back();
    fixed.pop_back();
    pass(body, number, carried, fixed);
    carried.push_back({next});
  };
  const ValueId starts = AddMap(outer, goes_on, {numbers.first, numbers.last});
  Groups ends = AddLoop(outer, additions, prim::While{}, starts,
                        numbers.expected_count, std::move(loop), counted);
  ends.pop_back();
  return ends;
}

ValueId AddMap(GraphWriter& writer, ScalarFunction function,
               absl::Span<const ValueId> operands) {
  return writer.Add(prim::Elementwise{function}, operands);
}

ValueId AddZeros(GraphWriter& writer, const TensorType& type) {
  return writer.Add(prim::Broadcast{type.shape},
                    {writer.AddConstant(*Array::Zeros({type.dtype, {}}))});
}

ValueId NewStack(GraphWriter& writer, int64_t rows, const TensorType& type) {
  return AddZeros(writer, {type.dtype, {rows, type.element_count()}});
}

ValueId PutRow(GraphWriter& writer, ValueId stack, ValueId row, ValueId value) {
  const ValueId flat = writer.Add(
      prim::Reshape{{1, writer.type(value).element_count()}}, {value});
  return writer.Add(prim::DynamicUpdate{{0}}, {stack, flat, row});
}

ValueId TakeRow(GraphWriter& writer, ValueId stack, ValueId row, Shape shape) {
  return writer.Add(prim::Reshape{std::move(shape)},
                    {writer.Add(prim::DynamicSlice{{0}, {1}}, {stack, row})});
}

OldLoop::OldLoop(const FlatOp& op, LoopPart part)
    : op_(op), part_(std::move(part)) {}

Values OldLoop::carried() const {
  Values values;
  values.reserve(part_.carries.size());
  for (const Carry& carry : part_.carries)
    values.push_back(op_.operands[carry.slot]);
  return values;
}

Values OldLoop::fixed() const {
  Values values;
  values.reserve(part_.fixed.size());
  for (const int32_t slot : part_.fixed) values.push_back(op_.operands[slot]);
  return values;
}

void OldLoop::BindInputs(GraphWriter& writer, const Values& carried,
                         const Values& fixed, int32_t shift) const {
  for (int i = 0; i < carried.size(); ++i) {
    const ValueId input = part_.carries[i].input;
    if (input.valid())
      writer.Replace(ValueId(input.index() + shift), carried[i]);
  }
  for (int i = 0; i < fixed.size(); ++i) {
    const ValueId input = body().inputs[part_.fixed[i]];
    writer.Replace(ValueId(input.index() + shift), fixed[i]);
  }
}

Values OldLoop::Outputs(const GraphWriter& writer, int32_t shift) const {
  Values values;
  values.reserve(part_.carries.size());
  for (const Carry& carry : part_.carries)
    values.push_back(writer.Current(ValueId(carry.output.index() + shift)));
  return values;
}

void OldLoop::Deliver(GraphWriter& writer, const Values& ends) const {
  // A result that no pass delivers is the operand that it starts as.
  const std::vector<int32_t>& updates = op_.source->updates;
  const int64_t carried = std::ssize(op_.results) - std::ssize(updates);
  for (int i = 0; i < op_.results.size(); ++i) {
    writer.Replace(op_.results[i],
                   op_.operands[i < carried ? i : updates[i - carried]]);
  }
  for (int i = 0; i < ends.size(); ++i)
    writer.Replace(part_.carries[i].result, ends[i]);
}

OldLoop ForwardLoop(const FlatGraph& graph, const LoopPair& pair) {
  const FlatOp& forward = graph.ops[pair.forward];
  std::vector<Carry> wanted = pair.state.carries;
  for (const Carry& carry : NeededCarries(graph, forward)) {
    if (std::ranges::count(wanted, carry) == 0 &&
        std::ranges::count(pair.stacks, carry) == 0) {
      wanted.push_back(carry);
    }
  }
  return {forward, PartFor(forward, std::move(wanted), pair.rows)};
}

OldLoop BackwardLoop(const FlatGraph& graph, const LoopPair& pair,
                     const FlatOp& backward) {
  LoopPart part = PartFor(backward, NeededCarries(graph, backward));
  const std::vector<int32_t> stacks = StacksIn(pair, backward);
  std::erase_if(part.fixed, [&](int32_t slot) { return stacks[slot] >= 0; });
  return {backward, std::move(part)};
}

std::vector<int32_t> StacksIn(const LoopPair& pair, const FlatOp& backward) {
  std::vector<int32_t> stacks;
  stacks.reserve(backward.operands.size());
  for (const ValueId operand : backward.operands) {
    const auto stack = std::ranges::find(pair.stacks, operand, &Carry::result);
    stacks.push_back(stack == pair.stacks.end()
                         ? -1
                         : static_cast<int32_t>(stack - pair.stacks.begin()));
  }
  return stacks;
}

void DropDeadCarries(FlatGraph& graph, Additions& additions) {
  // What one loop no longer reads, an earlier one need not carry.
  while (std::ranges::any_of(
      graph.ops, [&](const FlatOp& op) { return HasDeadCarries(graph, op); })) {
    GraphWriter writer(graph, additions);
    for (int32_t i = 0; i < graph.ops.size(); ++i) {
      const FlatOp& op = graph.ops[i];
      if (!HasDeadCarries(graph, op)) {
        writer.Keep(i);
        continue;
      }
      writer.StandFor({i});
      const OldLoop old(op, PartFor(op, NeededCarries(graph, op)));
      const auto pass = [&](GraphWriter& body, Groups& carried,
                            const Groups& fixed) {
        old.BindInputs(body, carried[0], fixed[0]);
        for (int32_t k = 0; k < old.body().ops.size(); ++k) body.Keep(k);
        carried[0] = old.Outputs(body);
      };
      old.Deliver(writer,
                  AddRepeat(writer, additions, op.As<prim::Repeat>()->count,
                            {&op, {old.carried()}, {old.fixed()}, old.body()},
                            pass)[0]);
    }
    graph = std::move(writer).Finish();
  }
  for (FlatOp& op : graph.ops) {
    for (FlatBody& body : op.bodies) DropDeadCarries(body.graph, additions);
  }
}

}  // namespace sluice::lowering
