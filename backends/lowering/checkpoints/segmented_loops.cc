#include "sluice/backends/lowering/checkpoints/segmented_loops.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/plan/rounding.h"

namespace sluice::lowering {
namespace {

// Keeps the ops of an old body, but indexes its inputs `stacks` by `row`.
void KeepWithRow(GraphWriter& writer, const FlatGraph& old,
                 const Values& stacks, ValueId row) {
  for (int32_t i = 0; i < old.ops.size(); ++i) {
    const FlatOp& op = old.ops[i];
    if (op.operands.empty() ||
        std::ranges::count(stacks, op.operands[0]) == 0) {
      writer.Keep(i);
      continue;
    }
    Values operands(op.operands.begin(), op.operands.end());
    operands.front() = writer.Current(operands.front());
    operands.back() = row;
    writer.StandFor({i});
    writer.Replace(op.results[0], writer.Add(op.source->primitive, operands));
  }
}

class SegmentWriter final : public PairWriter {
 public:
  SegmentWriter(const FlatGraph& graph, const LoopPair& pair,
                const Segmenting& segmenting, Additions& additions)
      : graph_(graph),
        pair_(pair),
        again_(graph.ops[pair.forward], pair.state),
        segmenting_(segmenting),
        segments_(CeilDiv(pair.count, segmenting.length)),
        additions_(additions) {
    const Timetable table(segments_, segmenting.checkpoints);
    checkpoint_ = *Array::FromValues<int64_t>({segments_}, table.checkpoint);
    restart_ = *Array::FromValues<int64_t>({segments_}, table.restart);
  }

  void WriteForward(GraphWriter& writer) override {
    for (const ValueId row : pair_.rows) {
      Shape shape = again_.body().type(row).shape;
      shape[0] = segmenting_.length;
      stacks_.push_back(
          AddZeros(writer, {again_.body().type(row).dtype, shape}));
    }
    for (const ValueId state : again_.carried()) {
      checkpoints_.push_back(
          NewStack(writer, segmenting_.checkpoints, graph_.type(state)));
    }
    const OldLoop forward = ForwardLoop(graph_, pair_);
    const Groups ends = RunSegments(
        writer, forward,
        {writer.Integer(0), writer.Integer(segments_ - 1), 1,
         static_cast<double>(segments_)},
        {forward.carried(), stacks_, checkpoints_}, forward.fixed());
    forward.Deliver(writer, ends[kOwn]);
    stacks_ = ends[kStacks];
    checkpoints_ = ends[kCheckpoints];
  }

  void WriteBackward(GraphWriter& writer, const FlatOp& op) override {
    const OldLoop backward = BackwardLoop(graph_, pair_, op);
    const auto pass = [&](GraphWriter& body, ValueId segment, Groups& carried,
                          const Groups& fixed) {
      RunAgain(body, segment, carried, fixed[1]);
      UndoSegment(body, backward, segment, carried, fixed[0]);
    };
    const Groups ends =
        AddLoopOver(writer, additions_,
                    {writer.Integer(segments_ - 1), writer.Integer(0), -1,
                     static_cast<double>(segments_)},
                    {.model = &op,
                     .carried = {backward.carried(), stacks_, checkpoints_},
                     .fixed = {backward.fixed(), again_.fixed()}},
                    pass);
    backward.Deliver(writer, ends[kOwn]);
  }

 private:
  // The groups of carried values.
  enum : uint8_t { kOwn, kStacks, kCheckpoints };

  // The first segment is short of its first rows.
  Numbers RowsOf(GraphWriter& writer, ValueId segment) const {
    const int64_t missing = segments_ * segmenting_.length - pair_.count;
    ValueId first = writer.Integer(0);
    if (missing > 0) {
      first = AddMap(writer, ScalarFunction::kSelect,
                     {AddMap(writer, ScalarFunction::kEqual, {segment, first}),
                      writer.Integer(missing), first});
    }
    return {first, writer.Integer(segmenting_.length - 1), 1,
            static_cast<double>(pair_.count) / static_cast<double>(segments_)};
  }

  ValueId CheckpointOf(GraphWriter& writer, ValueId segment) const {
    return TakeRow(writer, writer.AddConstant(checkpoint_), segment, {});
  }

  // The forward loop over some segments. What it carries starts with the state.
  Groups RunSegments(GraphWriter& writer, const OldLoop& forward,
                     const Numbers& segments, Groups starts,
                     Values given) const {
    const auto run_pass = [&](GraphWriter& body, ValueId row, Groups& carried,
                              const Groups& fixed) {
      Values inputs;
      for (int i = 0; i < pair_.stacks.size(); ++i)
        body.Replace(inputs.emplace_back(pair_.stacks[i].input),
                     carried[kStacks][i]);
      forward.BindInputs(body, carried[kOwn], fixed[0]);
      KeepWithRow(body, forward.body(), inputs, row);
      carried[kOwn] = forward.Outputs(body);
      for (int i = 0; i < pair_.stacks.size(); ++i)
        carried[kStacks][i] = body.Current(pair_.stacks[i].output);
    };
    const auto run_segment = [&](GraphWriter& body, ValueId segment,
                                 Groups& carried, const Groups& fixed) {
      const ValueId checkpoint = CheckpointOf(body, segment);
      Values& kept = carried[kCheckpoints];
      for (int i = 0; i < kept.size(); ++i)
        kept[i] = PutRow(body, kept[i], checkpoint, carried[kOwn][i]);
      Groups ends = AddLoopOver(body, additions_, RowsOf(body, segment),
                                {.model = &forward.op(),
                                 .carried = {carried[kOwn], carried[kStacks]},
                                 .fixed = fixed,
                                 .kept = forward.body()},
                                run_pass);
      std::ranges::move(ends, carried.begin());
    };
    return AddLoopOver(writer, additions_, segments,
                       {.model = &forward.op(),
                        .carried = std::move(starts),
                        .fixed = {std::move(given)}},
                       run_segment);
  }

  // Fills the stacks with the rows of `segment`.
  void RunAgain(GraphWriter& writer, ValueId segment, Groups& carried,
                const Values& fixed) const {
    const ValueId first =
        TakeRow(writer, writer.AddConstant(restart_), segment, {});
    const ValueId checkpoint = CheckpointOf(writer, first);
    Values state = again_.carried();
    for (int i = 0; i < state.size(); ++i) {
      state[i] = TakeRow(writer, carried[kCheckpoints][i], checkpoint,
                         graph_.type(state[i]).shape);
    }
    const double runs =
        segmenting_.repeated_passes / static_cast<double>(pair_.count);
    const Groups ends =
        RunSegments(writer, again_, {first, segment, 1, runs},
                    {state, carried[kStacks], carried[kCheckpoints]}, fixed);
    carried[kStacks] = ends[kStacks];
    carried[kCheckpoints] = ends[kCheckpoints];
  }

  // The backward passes of `segment`, whose rows are in the stacks.
  void UndoSegment(GraphWriter& writer, const OldLoop& backward,
                   ValueId segment, Groups& all, const Values& given) const {
    const std::vector<int32_t> stacks = StacksIn(pair_, backward.op());
    const auto pass = [&](GraphWriter& body, ValueId row, Groups& carried,
                          const Groups& fixed) {
      Values inputs;
      for (int slot = 0; slot < stacks.size(); ++slot) {
        if (stacks[slot] < 0) continue;
        body.Replace(inputs.emplace_back(backward.body().inputs[slot]),
                     fixed[1][stacks[slot]]);
      }
      backward.BindInputs(body, carried[kOwn], fixed[0]);
      KeepWithRow(body, backward.body(), inputs, row);
      carried[kOwn] = backward.Outputs(body);
    };
    const Numbers rows = RowsOf(writer, segment);
    all[kOwn] = AddLoopOver(writer, additions_,
                            {rows.last, rows.first, -1, rows.expected_count},
                            {.model = &backward.op(),
                             .carried = {all[kOwn]},
                             .fixed = {given, all[kStacks]},
                             .kept = backward.body()},
                            pass)[kOwn];
  }

  const FlatGraph& graph_;
  const LoopPair& pair_;
  OldLoop again_;  // As much of the forward loop as runs again.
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

std::unique_ptr<PairWriter> SegmentedLoops(const FlatGraph& graph,
                                           const LoopPair& pair,
                                           const Segmenting& segmenting,
                                           Additions& additions) {
  return std::make_unique<SegmentWriter>(graph, pair, segmenting, additions);
}

}  // namespace sluice::lowering
