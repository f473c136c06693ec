#include "sluice/backends/lowering/checkpoints/segmented_loops.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

using Values = std::vector<ValueId>;
using ValueSpan = absl::Span<const ValueId>;
// The operands of a loop, in groups that keep their meaning within its body.
using Groups = std::vector<Values>;

ValueId Apply(GraphWriter& writer, ScalarFunction function,
              ValueSpan operands) {
  return writer.Add(prim::Elementwise{function}, operands);
}

ValueId RowAt(GraphWriter& writer, ValueId stack, ValueId row, Shape shape) {
  return writer.Add(prim::Reshape{std::move(shape)},
                    {writer.Add(prim::DynamicSlice{{0}, {1}}, {stack, row})});
}

ValueId ZerosOf(GraphWriter& writer, DType dtype, Shape shape) {
  return writer.Add(prim::Broadcast{std::move(shape)},
                    {writer.AddConstant(*Array::Zeros({dtype, {}}))});
}

// A loop over the numbers from `first` to `last`, if that is not backwards.
struct CountedLoop {
  const FlatOp& model;  // Gives the names.
  ValueId first;
  ValueId last;
  int64_t step = 1;
  double passes = 1;  // On average.
  Groups carried;
  Groups fixed;
  // Ops that the body may keep. It has neither inputs nor outputs.
  FlatGraph kept;
};

// `pass` gets the body's writer, its number and its inputs, and turns those
// that are carried into their next values. Returns the last of these.
Groups AddLoop(
    GraphWriter& outer, Additions& additions, CountedLoop loop,
    absl::FunctionRef<void(GraphWriter&, ValueId, Groups&, const Groups&)>
        pass) {
  const ScalarFunction goes_on = loop.step > 0 ? ScalarFunction::kLessEqual
                                               : ScalarFunction::kGreaterEqual;
  Values operands = {Apply(outer, goes_on, {loop.first, loop.last})};
  std::vector<TensorType> results;
  GraphWriter body(loop.kept, additions);
  body.NameAfter(loop.model);
  const auto take = [&](ValueId& value, bool is_carried) {
    operands.push_back(value);
    if (is_carried) results.push_back(outer.type(value));
    value = body.AddInput(outer.type(value));
  };
  take(loop.first, true);
  for (Values& group : loop.carried) {
    for (ValueId& value : group) take(value, true);
  }
  take(loop.last, false);
  for (Values& group : loop.fixed) {
    for (ValueId& value : group) take(value, false);
  }

  const ValueId next =
      Apply(body, ScalarFunction::kAdd, {loop.first, body.Integer(loop.step)});
  body.AddOutput(Apply(body, goes_on, {next, loop.last}));
  body.AddOutput(next);
  pass(body, loop.first, loop.carried, loop.fixed);
  for (const Values& group : loop.carried) {
    for (const ValueId value : group) body.AddOutput(value);
  }

  FlatOp& op = outer.Add(prim::While{}, operands, results);
  FlatBody& added = op.bodies.emplace_back(
      FlatBody{.graph = std::move(body).Finish(),
               .name = absl::StrCat(loop.model.name, "/"),
               .first_slot = 1,
               .results = {FlatBody::kNextCondition},
               .expected_passes = loop.passes});
  for (int32_t i = 0; i < results.size(); ++i) added.results.push_back(i);
  auto* result = op.results.begin();
  for (Values& group : loop.carried) {
    for (ValueId& value : group) value = *++result;
  }
  return std::move(loop.carried);
}

class PairWriter {
 public:
  PairWriter(const FlatGraph& graph, const LoopPair& pair,
             const Segmenting& segmenting, Additions& additions)
      : graph_(graph),
        pair_(pair),
        forward_(graph.ops[pair.forward]),
        segmenting_(segmenting),
        segments_(CeilDiv(pair.count, segmenting.length)),
        additions_(additions) {
    const Timetable table(segments_, segmenting.checkpoints);
    checkpoint_ = *Array::FromValues<int64_t>({segments_}, table.checkpoint);
    restart_ = *Array::FromValues<int64_t>({segments_}, table.restart);
  }

  void WriteForward(GraphWriter& writer) {
    std::vector<Carry> wanted = pair_.state.carries;
    for (const Carry& carry : NeededCarries(forward_)) {
      if (std::ranges::count(wanted, carry) == 0 &&
          std::ranges::count(pair_.stacks, carry) == 0) {
        wanted.push_back(carry);
      }
    }
    const LoopPart part = PartFor(forward_, std::move(wanted), pair_.rows);
    for (const Carry& stack : pair_.stacks) {
      TensorType type = graph_.type(stack.result);
      type.shape[0] = segmenting_.length;
      stacks_.push_back(ZerosOf(writer, type.dtype, type.shape));
    }
    for (const Carry& state : pair_.state.carries) {
      const TensorType& type = graph_.type(state.result);
      checkpoints_.push_back(ZerosOf(
          writer, type.dtype, {segmenting_.checkpoints, type.element_count()}));
    }
    const Groups ends =
        RunSegments(writer, part,
                    {.model = forward_,
                     .first = writer.Integer(0),
                     .last = writer.Integer(segments_ - 1),
                     .passes = static_cast<double>(segments_),
                     .carried = {Starts(forward_, part), stacks_, checkpoints_},
                     .fixed = {Operands(forward_, part.fixed)}});
    Deliver(writer, forward_, part, ends[kOwn]);
    stacks_ = ends[kStacks];
    checkpoints_ = ends[kCheckpoints];
  }

  void WriteBackward(GraphWriter& writer, const FlatOp& backward) const {
    LoopPart part = PartFor(backward, NeededCarries(backward));
    std::vector<std::pair<int32_t, int64_t>> stack_slots;  // And which stack.
    std::erase_if(part.fixed, [&](int32_t slot) {
      const auto stack = std::ranges::find(
          pair_.stacks, backward.operands[slot], &Carry::result);
      if (stack == pair_.stacks.end()) return false;
      stack_slots.emplace_back(slot, stack - pair_.stacks.begin());
      return true;
    });
    const auto undo_segment = [&](GraphWriter& body, ValueId segment,
                                  Groups& carried, const Groups& fixed) {
      RunAgain(body, segment, carried, fixed[1]);
      Values stacks;
      stacks.reserve(stack_slots.size());
      for (const auto& [slot, stack] : stack_slots)
        stacks.push_back(carried[kStacks][stack]);
      const auto pass = [&](GraphWriter& inner, ValueId row, Groups& own,
                            const Groups& given) {
        Values inputs;
        for (int i = 0; i < stack_slots.size(); ++i) {
          inputs.push_back(BodyOf(backward).inputs[stack_slots[i].first]);
          inner.Replace(inputs.back(), given[1][i]);
        }
        KeepPass(inner, backward, part, inputs, row, own[kOwn], given[0]);
      };
      carried[kOwn] = AddLoop(body, additions_,
                              {.model = backward,
                               .first = body.Integer(segmenting_.length - 1),
                               .last = FirstRow(body, segment),
                               .step = -1,
                               .passes = MeanLength(),
                               .carried = {carried[kOwn]},
                               .fixed = {fixed[0], stacks},
                               .kept = Unbound(BodyOf(backward))},
                              pass)[kOwn];
    };
    const Groups ends =
        AddLoop(writer, additions_,
                {.model = backward,
                 .first = writer.Integer(segments_ - 1),
                 .last = writer.Integer(0),
                 .step = -1,
                 .passes = static_cast<double>(segments_),
                 .carried = {Starts(backward, part), stacks_, checkpoints_},
                 .fixed = {Operands(backward, part.fixed),
                           Operands(forward_, pair_.state.fixed)}},
                undo_segment);
    Deliver(writer, backward, part, ends[kOwn]);
  }

 private:
  // The groups of carried values.
  enum : uint8_t { kOwn, kStacks, kCheckpoints };

  static const FlatGraph& BodyOf(const FlatOp& loop) {
    return loop.bodies[0].graph;
  }
  static FlatGraph Unbound(FlatGraph graph) {
    graph.inputs.clear();
    graph.outputs.clear();
    return graph;
  }
  static Values Operands(const FlatOp& op, const std::vector<int32_t>& slots) {
    Values values;
    values.reserve(slots.size());
    for (const int32_t slot : slots) values.push_back(op.operands[slot]);
    return values;
  }
  static Values Starts(const FlatOp& loop, const LoopPart& part) {
    Values values;
    values.reserve(part.carries.size());
    for (const Carry& carry : part.carries)
      values.push_back(loop.operands[carry.slot]);
    return values;
  }

  std::vector<Carry> NeededCarries(const FlatOp& loop) const {
    std::vector<Carry> carries = CarriesOf(loop);
    std::erase_if(carries, [&](const Carry& carry) {
      return !graph_.needed[carry.result.index()];
    });
    return carries;
  }

  // A result that no pass delivers is the operand that it starts as.
  static void Deliver(GraphWriter& writer, const FlatOp& loop,
                      const LoopPart& part, const Values& ends) {
    const std::vector<int32_t>& updates = loop.source->updates;
    const int64_t carried = std::ssize(loop.results) - std::ssize(updates);
    for (int i = 0; i < loop.results.size(); ++i) {
      writer.Replace(loop.results[i],
                     loop.operands[i < carried ? i : updates[i - carried]]);
    }
    for (int i = 0; i < ends.size(); ++i)
      writer.Replace(part.carries[i].result, ends[i]);
  }

  // Writes the old body, in which `stacks` are now indexed by `row`.
  static void KeepPass(GraphWriter& body, const FlatOp& loop,
                       const LoopPart& part, const Values& stacks, ValueId row,
                       Values& carried, const Values& fixed) {
    const FlatGraph& old = BodyOf(loop);
    for (int i = 0; i < carried.size(); ++i) {
      if (part.carries[i].input.valid())
        body.Replace(part.carries[i].input, carried[i]);
    }
    for (int i = 0; i < fixed.size(); ++i)
      body.Replace(old.inputs[part.fixed[i]], fixed[i]);
    for (int32_t i = 0; i < old.ops.size(); ++i) {
      const FlatOp& op = old.ops[i];
      if (op.operands.empty() ||
          std::ranges::count(stacks, op.operands[0]) == 0) {
        body.Keep(i);
        continue;
      }
      Values operands(op.operands.begin(), op.operands.end());
      operands.front() = body.Current(operands.front());
      operands.back() = row;
      body.StandFor({i});
      body.Replace(op.results[0], body.Add(op.source->primitive, operands));
    }
    for (int i = 0; i < carried.size(); ++i)
      carried[i] = body.Current(part.carries[i].output);
  }

  double MeanLength() const {
    return static_cast<double>(pair_.count) / static_cast<double>(segments_);
  }

  // The first segment is short of its first rows.
  ValueId FirstRow(GraphWriter& writer, ValueId segment) const {
    const int64_t missing = segments_ * segmenting_.length - pair_.count;
    const ValueId zero = writer.Integer(0);
    if (missing == 0) return zero;
    return Apply(writer, ScalarFunction::kSelect,
                 {Apply(writer, ScalarFunction::kEqual, {segment, zero}),
                  writer.Integer(missing), zero});
  }

  ValueId CheckpointOf(GraphWriter& writer, ValueId segment) const {
    return RowAt(writer, writer.AddConstant(checkpoint_), segment, {});
  }

  // The forward loop over some segments. The part starts with the state.
  Groups RunSegments(GraphWriter& writer, const LoopPart& part,
                     CountedLoop segments) const {
    const auto pass = [&](GraphWriter& body, ValueId row, Groups& carried,
                          const Groups& fixed) {
      Values inputs;
      for (int i = 0; i < pair_.stacks.size(); ++i) {
        inputs.push_back(pair_.stacks[i].input);
        body.Replace(inputs.back(), carried[kStacks][i]);
      }
      KeepPass(body, forward_, part, inputs, row, carried[kOwn], fixed[0]);
      for (int i = 0; i < pair_.stacks.size(); ++i)
        carried[kStacks][i] = body.Current(pair_.stacks[i].output);
    };
    const auto run_segment = [&](GraphWriter& body, ValueId segment,
                                 Groups& carried, const Groups& fixed) {
      const ValueId checkpoint = CheckpointOf(body, segment);
      for (int i = 0; i < carried[kCheckpoints].size(); ++i) {
        const ValueId state = carried[kOwn][i];
        const ValueId row = body.Add(
            prim::Reshape{{1, body.type(state).element_count()}}, {state});
        ValueId& kept = carried[kCheckpoints][i];
        kept = body.Add(prim::DynamicUpdate{{0}}, {kept, row, checkpoint});
      }
      Groups ends = AddLoop(body, additions_,
                            {.model = forward_,
                             .first = FirstRow(body, segment),
                             .last = body.Integer(segmenting_.length - 1),
                             .passes = MeanLength(),
                             .carried = {carried[kOwn], carried[kStacks]},
                             .fixed = fixed,
                             .kept = Unbound(BodyOf(forward_))},
                            pass);
      std::ranges::move(ends, carried.begin());
    };
    return AddLoop(writer, additions_, std::move(segments), run_segment);
  }

  // Fills the stacks with the rows of `segment`.
  void RunAgain(GraphWriter& writer, ValueId segment, Groups& carried,
                const Values& fixed) const {
    const ValueId first =
        RowAt(writer, writer.AddConstant(restart_), segment, {});
    const ValueId checkpoint = CheckpointOf(writer, first);
    Values state;
    for (int i = 0; i < pair_.state.carries.size(); ++i) {
      state.push_back(RowAt(writer, carried[kCheckpoints][i], checkpoint,
                            graph_.type(pair_.state.carries[i].result).shape));
    }
    const Groups ends = RunSegments(
        writer, pair_.state,
        {.model = forward_,
         .first = first,
         .last = segment,
         .passes =
             segmenting_.repeated_passes / static_cast<double>(pair_.count),
         .carried = {state, carried[kStacks], carried[kCheckpoints]},
         .fixed = {fixed}});
    carried[kStacks] = ends[kStacks];
    carried[kCheckpoints] = ends[kCheckpoints];
  }

  const FlatGraph& graph_;
  const LoopPair& pair_;
  const FlatOp& forward_;
  Segmenting segmenting_;
  int64_t segments_;
  Additions& additions_;
  Array checkpoint_;  // The timetable.
  Array restart_;
  // As the forward loop leaves them.
  Values stacks_;
  Values checkpoints_;
};

}  // namespace

FlatGraph SegmentLoops(
    FlatGraph graph, const std::vector<std::pair<LoopPair, Segmenting>>& pairs,
    Additions& additions) {
  std::deque<PairWriter> writers;
  // By op: the writer of its pair.
  std::vector<PairWriter*> forwards(graph.ops.size());
  std::vector<const PairWriter*> backwards(graph.ops.size());
  for (const auto& [pair, segmenting] : pairs) {
    forwards[pair.forward] =
        &writers.emplace_back(graph, pair, segmenting, additions);
    for (const int32_t backward : pair.backwards) {
      backwards[backward] = &writers.back();
      for (const int32_t gate : pair.gates)
        graph.ops[gate].after.push_back(backward);
    }
  }
  GraphWriter writer(graph, additions);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    if (forwards[i] != nullptr) {
      writer.StandFor({i});
      forwards[i]->WriteForward(writer);
    } else if (backwards[i] != nullptr) {
      writer.StandFor({i});
      backwards[i]->WriteBackward(writer, graph.ops[i]);
    } else {
      writer.Keep(i);
    }
  }
  return std::move(writer).Finish();
}

}  // namespace sluice::lowering
