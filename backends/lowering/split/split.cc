#include "sluice/backends/lowering/split/split.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/backends/lowering/split/cuts.h"
#include "sluice/backends/lowering/split/loop_writer.h"
#include "sluice/backends/lowering/split/slicing.h"
#include "sluice/backends/lowering/split/stretches.h"
#include "sluice/backends/lowering/split/tensors.h"
#include "sluice/backends/lowering/split/through_bodies.h"

namespace sluice::lowering {
namespace {

// What the splitters of all graphs share.
struct Splitting {
  const Target& target;
  Additions& additions;
  int64_t ops_left;  // That may still be written.
  std::vector<SplitOps> splits;
};

int64_t OpsAtAnyDepth(const FlatGraph& graph) {
  int64_t count = std::ssize(graph.ops);
  for (const FlatOp& op : graph.ops) {
    for (const FlatBody& body : op.bodies) count += OpsAtAnyDepth(body.graph);
  }
  return count;
}

class GraphSplitter {
 public:
  // `depth` counts the split loops around the graph. The `lasting` outputs
  // bear on a variable or a stream, and so count after a run is stopped.
  GraphSplitter(Splitting& shared, const FlatGraph& graph,
                const SplitOptions& options, int depth,
                const std::vector<ValueId>& lasting = {})
      : shared_(shared),
        graph_(graph),
        options_(options),
        depth_(depth),
        tensors_(graph, shared.target),
        is_lasting_(OpsBehind(graph, lasting)),
        cuts_(FindCuts(tensors_, options.largest_whole, is_lasting_)),
        stretches_(FindStretches(tensors_, cuts_, options.largest_whole,
                                 options.repeats_products)),
        writer_(graph, shared.additions),
        stretch_of_(graph.ops.size(), nullptr),
        last_uses_(graph.types.size(), -1) {
    for (const Stretch& stretch : stretches_.all) {
      for (const int32_t sink : stretch.sinks) stretch_of_[sink] = &stretch;
    }
  }

  FlatGraph Run() && {
    const std::vector<int32_t> order = Order();
    for (int32_t time = 0; time < order.size(); ++time) {
      for (const int32_t op : OpsOf(order[time])) {
        for (const ValueId operand : graph_.ops[op].operands)
          last_uses_[tensors_[operand].base.index()] = time;
      }
    }
    for (const ValueId output : graph_.outputs)
      last_uses_[tensors_[output].base.index()] = INT32_MAX;

    for (int32_t time = 0; time < order.size() && shared_.ops_left >= 0;
         ++time) {
      if (const Stretch* stretch = stretch_of_[order[time]]) {
        Write(*stretch, time);
      } else {
        Keep(order[time]);
      }
    }
    return std::move(writer_).Finish();
  }

 private:
  // A task is an op without a cut, or a stretch, which its last sink stands
  // for.
  int32_t TaskOf(int32_t op) const {
    return stretch_of_[op] != nullptr ? stretch_of_[op]->sinks.back() : op;
  }
  bool IsTask(int32_t op) const {
    return !cuts_[op].exists() ||
           (stretch_of_[op] != nullptr && TaskOf(op) == op);
  }
  std::vector<int32_t> OpsOf(int32_t task) const {
    return stretch_of_[task] != nullptr ? stretch_of_[task]->ops
                                        : std::vector{task};
  }

  // The tasks, as near to the order of the ops as they can be.
  std::vector<int32_t> Order() const {
    const auto count = static_cast<int32_t>(graph_.ops.size());
    std::vector<int32_t> waiting(count);
    std::vector<std::vector<int32_t>> successors(count);
    std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> ready;
    for (int32_t task = 0; task < count; ++task) {
      if (!IsTask(task)) continue;
      const auto wait_for = [&](int32_t op) {
        if (op == kNoMaker || TaskOf(op) == task) return;
        successors[TaskOf(op)].push_back(task);
        ++waiting[task];
      };
      for (const int32_t i : OpsOf(task)) {
        const FlatOp& op = graph_.ops[i];
        std::ranges::for_each(op.after, wait_for);
        for (int slot = 0; slot < op.operands.size(); ++slot) {
          const ValueId operand = op.operands[slot];
          if (op.Reads(slot) && stretches_.is_kept[operand.index()])
            wait_for(tensors_.maker(operand));
        }
      }
      if (waiting[task] == 0) ready.push(task);
    }
    std::vector<int32_t> order;
    while (!ready.empty()) {
      order.push_back(ready.top());
      ready.pop();
      for (const int32_t next : successors[order.back()]) {
        if (--waiting[next] == 0) ready.push(next);
      }
    }
    return order;
  }

  void Keep(int32_t op) {
    for (FlatBody& body : writer_.Keep(op).bodies) {
      body.graph = GraphSplitter(shared_, body.graph, options_, depth_,
                                 is_lasting_[op] ? body.graph.outputs
                                                 : std::vector<ValueId>())
                       .Run();
    }
  }

  void Write(const Stretch& stretch, int32_t time) {
    constexpr int kMostAxes = 3;
    const Slicing slicing(tensors_, cuts_, stretch);
    const auto dies = [&](ValueId value) {
      return last_uses_[value.index()] <= time;
    };
    LoopPlan plan = {tensors_, cuts_,           stretches_, stretch,
                     slicing,  slicing.units(), dies};
    const auto [largest, largest_reach] = LargestDissolved(slicing);
    int64_t room = options_.room - WholeBytes(plan);
    if (!largest.valid() || slicing.PeakBytes(plan.width) <= room)
      return WriteWhole(stretch);

    // The search can still make room, by recomputing what lies beside the loop.
    plan.width = CeilDiv(slicing.units(), 2);
    for (const auto& [result, operand] : FindOverwrites(plan)) {
      if (!cuts_[tensors_.maker(result)].dimension.combines())
        room += tensors_.ArenaBytes(operand);
    }
    room = std::max(room, options_.room / 16);
    plan.width = std::min(plan.width, slicing.WidthFor(room));
    if (plan.width == slicing.units() ||
        slicing.RunsOf(plan.width).size() > Slicing::kMostRuns)
      return WriteWhole(stretch);

    const int64_t slices = CeilDiv(slicing.units(), plan.width);
    Report({.first_op = graph_.ops[stretch.ops.front()].name,
            .last_op = graph_.ops[stretch.ops.back()].name,
            .what = graph_.type(largest).ToString(),
            .axis = largest_reach.axis,
            .slices = slices},
           slicing);
    const bool is_too_large = slicing.PeakBytes(plan.width) > room;
    const SplitOptions inner = {std::min(options_.largest_whole, room / 2),
                                room, options_.repeats_products};
    WriteLoops(plan, writer_, shared_.additions, [&](FlatGraph body) {
      // No loop in a slice is lasting.
      const auto split_further = [&](FlatGraph& graph) {
        if (depth_ + 1 < kMostAxes && shared_.ops_left >= 0)
          graph = GraphSplitter(shared_, graph, inner, depth_ + 1).Run();
      };
      shared_.ops_left -= OpsAtAnyDepth(body);
      if (is_too_large) {
        split_further(body);
        return body;
      }
      // The estimate leaves out what branches and loops hold inside.
      for (FlatOp& op : body.ops) {
        for (FlatBody& nested : op.bodies) split_further(nested.graph);
      }
      return body;
    });
  }

  // The largest temporary that is never whole, if it is large.
  std::pair<ValueId, Reach> LargestDissolved(const Slicing& slicing) const {
    std::pair<ValueId, Reach> largest;
    int64_t most = options_.largest_whole;
    for (const Slicing::Member& member : slicing.members()) {
      const auto& results = graph_.ops[member.op].results;
      for (int i = 0; i < results.size(); ++i) {
        if (stretches_.is_kept[results[i].index()] ||
            member.dimension->results[i].is_whole() ||
            tensors_.ArenaBytes(results[i]) <= most)
          continue;
        largest = {results[i], member.dimension->results[i]};
        most = tensors_.ArenaBytes(results[i]);
      }
    }
    return largest;
  }

  // Of the temporaries that the stretch reads or leaves whole.
  int64_t WholeBytes(const LoopPlan& plan) const {
    absl::flat_hash_set<ValueId> seen;
    int64_t bytes = 0;
    for (const Slicing::Member& member : plan.slicing.members()) {
      const FlatOp& op = graph_.ops[member.op];
      for (int slot = 0; slot < op.operands.size(); ++slot) {
        const ValueId base = tensors_[op.operands[slot]].base;
        if (member.sources[slot] == Slicing::kOutside &&
            seen.insert(base).second)
          bytes += tensors_.ArenaBytes(base);
      }
      for (const ValueId result : op.results) {
        const bool is_whole =
            member.is_sink && stretches_.is_kept[result.index()];
        const bool has_place =
            tensors_[result].is_output ||
            member.dimension->combiner == Combiner::kReplace ||
            (member.dimension->combines() &&
             SoleAddition(plan, result) != nullptr);
        if (is_whole && !has_place) bytes += graph_.type(result).byte_size();
      }
      // Saturates, since only its excess over the room matters.
      bytes = std::min(bytes, INT64_MAX / 4);
    }
    return bytes;
  }

  void WriteWhole(const Stretch& stretch) {
    shared_.ops_left -= std::ssize(stretch.ops);
    for (const int32_t op : stretch.ops) {
      if (graph_.ops[op].bodies.empty()) {
        writer_.Copy(op);
      } else {
        Keep(op);
      }
    }
  }

  void Report(SplitOps split, const Slicing& slicing) {
    constexpr double kBytesForAnOp = 1024;
    for (const Slicing::Member& member : slicing.members()) {
      split.cost +=
          static_cast<double>(split.slices) *
          (kBytesForAnOp +
           RepeatedBytes(graph_, graph_.ops[member.op], *member.dimension));
    }
    shared_.splits.push_back(std::move(split));
  }

  Splitting& shared_;
  const FlatGraph& graph_;
  const SplitOptions options_;
  const int depth_;
  const Tensors tensors_;
  const std::vector<bool> is_lasting_;  // By op.
  const std::vector<Cut> cuts_;
  const Stretches stretches_;
  GraphWriter writer_;
  std::vector<const Stretch*> stretch_of_;  // By sink.
  std::vector<int32_t> last_uses_;  // By value: a position in the order.
};

void AddSizes(const FlatGraph& graph, const Target& target,
              std::vector<int64_t>& sizes) {
  const Tensors tensors(graph, target);
  for (const FlatOp& op : graph.ops) {
    for (const ValueId result : op.results)
      sizes.push_back(tensors.ArenaBytes(result));
    for (const FlatBody& body : op.bodies) AddSizes(body.graph, target, sizes);
  }
}

}  // namespace

std::optional<SplitProgram> Split(const FlatProgram& program,
                                  const Target& target,
                                  const SplitOptions& options,
                                  Additions& additions) {
  constexpr int64_t kMostGrowth = 12;
  constexpr int64_t kFewOps = 2000;
  Splitting shared = {target, additions,
                      kFewOps + kMostGrowth * CountOps(program)};
  SplitProgram split = {program};
  for (std::optional<FlatContext>& context : split.program.contexts) {
    if (!context) continue;
    std::vector<ValueId> lasting;
    for (int i = 0; i < context->destinations.size(); ++i) {
      const Global& global = program.globals[context->destinations[i]];
      if (global.kind != Buffer::Kind::kOutput)
        lasting.push_back(context->graph.outputs[i]);
    }
    context->graph =
        GraphSplitter(shared, context->graph, options, 0, lasting).Run();
  }
  if (shared.splits.empty() || shared.ops_left < 0) return std::nullopt;
  double total = 0;
  for (const SplitOps& each : shared.splits) total += each.cost;
  for (SplitOps& each : shared.splits) each.cost /= total;
  split.splits = std::move(shared.splits);
  return split;
}

std::vector<int64_t> TemporarySizes(const FlatProgram& program,
                                    const Target& target) {
  std::vector<int64_t> sizes;
  for (const std::optional<FlatContext>& context : program.contexts) {
    if (context) AddSizes(context->graph, target, sizes);
  }
  std::ranges::sort(sizes);
  std::erase(sizes, 0);
  return sizes;
}

}  // namespace sluice::lowering
