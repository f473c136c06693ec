#include "sluice/backends/lowering/control.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/region.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

constexpr int64_t kCounterBytes = 8;

// The blocks of one control step.
class Bodies {
 public:
  Bodies(StepWriter& writer, const Site& site)
      : writer_(writer),
        context_(writer.context()),
        site_(site),
        arena_(context_.buffers.Add({})) {}

  BoundRegion Begin(GraphId graph, std::string_view part) const {
    return {.region = {graph, context_.program.orders[graph.index()]},
            .name_prefix = absl::StrCat(site_.op.name, "/", part)};
  }

  absl::StatusOr<Block> Lower(const BoundRegion& bound) {
    SLUICE_ASSIGN_OR_RETURN(Arrangement body,
                            LowerRegion(context_, bound, arena_));
    footprint_.Share(body.footprint);
    touches_.insert(touches_.end(), body.outer_touches.begin(),
                    body.outer_touches.end());
    return std::move(body.block);
  }

  void Write(Work work, int64_t workspace_bytes) {
    std::vector<Touch>& touches =
        writer_.Write(std::move(work), workspace_bytes).touches;
    touches.insert(touches.end(), touches_.begin(), touches_.end());
    writer_.AdoptArena(arena_, footprint_);
  }

 private:
  StepWriter& writer_;
  Context& context_;
  const Site& site_;
  BufferId arena_;
  Footprint footprint_;
  std::vector<Touch> touches_;
};

// Takes out of a loop's body the Receives that can open a pass: those before
// any other effect that wait for no other op. An input stream that ends can
// then end the loop between two passes.
std::vector<TransferStep> TakeFeeds(StepWriter& writer, BoundRegion& bound) {
  const AnalysedProgram& program = writer.context().program;
  if (!program.effects.Has(bound.region.graph)) return {};
  const Graph& body = program.program->graph(bound.region.graph);
  std::vector<std::vector<OpId>> predecessors(body.ops.size());
  for (const auto& [before, after] : body.edges) {
    predecessors[after.index()].push_back(before);
  }
  std::vector<bool> taken(body.ops.size());
  const auto is_taken = [&](OpId id) -> bool { return taken[id.index()]; };
  std::vector<TransferStep> feeds;
  for (int i = 0; i < body.ops.size(); ++i) {
    const Op& op = body.ops[i];
    if (!program.effects.Has(op)) continue;
    const auto* receive = op.primitive.As<prim::Receive>();
    if (!receive || !std::ranges::all_of(predecessors[i], is_taken)) break;
    taken[i] = true;
    bound.Read(op.results[0],
               feeds.emplace_back(Receiving(writer, *receive)).item);
  }
  std::erase_if(bound.region.ops, is_taken);
  return feeds;
}

// By carried value: whether anything but its own next value depends on it.
std::vector<bool> LiveCarries(const AnalysedProgram& program, const Site& site,
                              GraphId id, int first) {
  const Graph& body = program.program->graph(id);
  const auto carried = static_cast<int>(body.outputs.size()) - first;
  std::vector<ValueId> pending;
  std::vector<bool> live_ops(body.ops.size());
  const auto need_op = [&](int32_t i) {
    if (live_ops[i]) return;
    live_ops[i] = true;
    const std::vector<ValueId>& operands = body.ops[i].operands;
    pending.insert(pending.end(), operands.begin(), operands.end());
  };
  for (int32_t i = 0; i < body.ops.size(); ++i) {
    if (program.effects.Has(body.ops[i])) need_op(i);
  }
  if (first == 1) pending.push_back(body.outputs[0].value);
  std::vector<ValueId> next(body.values.size());  // By carried input.
  for (int i = 0; i < body.inputs.size(); ++i) {
    const ValueId input = body.inputs[i].value;
    if (body.inputs[i].by_ref) {
      pending.push_back(program.last_versions[id.index()][input.index()]);
    }
    if (i >= carried) continue;
    next[input.index()] = body.outputs[first + i].value;
    if (site.needed[i]) pending.push_back(input);
  }

  const std::vector<OpId> producers = Producers(body);
  std::vector<bool> reached(body.values.size());
  while (!pending.empty()) {
    const int32_t value = pending.back().index();
    pending.pop_back();
    if (reached[value]) continue;
    reached[value] = true;
    if (producers[value].valid()) need_op(producers[value].index());
    if (next[value].valid()) pending.push_back(next[value]);
  }
  std::vector<bool> live(carried);
  for (int i = 0; i < carried; ++i)
    live[i] = reached[body.inputs[i].value.index()];
  return live;
}

// `first` is the slot of the body's first input: 1 if there is a condition.
Results WriteLoop(StepWriter& writer, const Site& site, GraphId id, int first,
                  std::optional<int64_t> max_trips) {
  const AnalysedProgram& program = writer.context().program;
  const Graph& body = program.program->graph(id);
  const Op& op = *site.op.source;
  const auto carried = static_cast<int>(body.outputs.size()) - first;
  std::vector<View> results(site.operands.begin() + first,
                            site.operands.begin() + first + carried);
  for (int32_t slot : op.updates) results.push_back(site.operands[slot]);
  if (max_trips == 0) return results;

  Bodies bodies(writer, site);
  BoundRegion bound = bodies.Begin(id, "");
  LoopStep step = {.max_trips = max_trips, .feeds = TakeFeeds(writer, bound)};
  if (first == 1) {
    const View condition = writer.Clone(site.operands[0]);
    step.condition = condition.address;
    bound.Deliver(
        body.outputs[0].value,
        DenseView(condition.address, body.type(body.outputs[0].value)));
  }
  std::vector<View> inputs(site.operands.begin() + first, site.operands.end());
  const std::vector<bool> live = LiveCarries(program, site, id, first);
  for (int i = 0; i < carried; ++i) {
    const ValueId next = body.outputs[first + i].value;
    if (!live[i] || next == body.inputs[i].value) continue;
    inputs[i] = results[i] = writer.Clone(results[i]);
    bound.Deliver(next, results[i]);
  }
  for (int k = 0; k < op.updates.size(); ++k) {
    const int i = op.updates[k] - first;
    ValueId last = program.Written(id, i);
    if (!last.valid() && i < carried) last = body.inputs[i].value;
    if (!last.valid()) continue;
    View& result = results[carried + k] = writer.Clone(results[carried + k]);
    if (i >= carried) inputs[i] = result;
    bound.Deliver(last, result);
  }
  for (int i = 0; i < inputs.size(); ++i)
    bound.Read(body.inputs[i].value, inputs[i]);

  SLUICE_ASSIGN_OR_RETURN(step.body, bodies.Lower(bound));
  bodies.Write(std::move(step), max_trips ? kCounterBytes : 0);
  return results;
}

}  // namespace

std::vector<ValueId> ReplacedInputs(const FlatGraph& graph,
                                    const BoundRegion& bound) {
  // By value: the op that makes it, and the last that reads it.
  std::vector<int32_t> makers(graph.types.size(), -1);
  std::vector<int32_t> readers(graph.types.size(), -2);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    for (ValueId operand : graph.ops[i].operands) readers[operand.index()] = i;
    for (ValueId result : graph.ops[i].results) makers[result.index()] = i;
  }
  absl::flat_hash_map<BufferId, int> inputs;
  for (int i = 0; i < graph.inputs.size(); ++i)
    inputs[bound.sources[i].address.buffer] = i;
  std::vector<ValueId> replaced(graph.types.size());
  for (int i = 0; i < graph.outputs.size(); ++i) {
    const auto found = inputs.find(bound.destinations[i].address.buffer);
    if (found == inputs.end() ||
        bound.sources[found->second] != bound.destinations[i])
      continue;
    const ValueId input = graph.inputs[found->second];
    const ValueId output = graph.outputs[i];
    if (readers[input.index()] == makers[output.index()])
      replaced[output.index()] = input;
  }
  return replaced;
}

Results WriteSteps(StepWriter& writer, const prim::If& branch,
                   const Site& site) {
  const AnalysedProgram& program = writer.context().program;
  const Op& op = *site.op.source;
  std::vector<View> results;
  results.reserve(site.types.size());
  // Every slot with an updated tensor reads it from the result's buffer, so
  // that the original is not needed during the step.
  absl::flat_hash_map<ValueId, View> updated;
  // A result that will replace an operand is made as if it were its update.
  absl::flat_hash_map<ValueId, int32_t> free_slots;
  for (int32_t slot = 1; slot < op.operands.size(); ++slot) {
    free_slots[site.op.operands[slot]] = slot;
  }
  for (int32_t slot : op.updates) free_slots.erase(site.op.operands[slot]);
  const auto update = [&](int32_t slot) {
    updated[op.operands[slot]] =
        results.emplace_back(writer.Clone(site.operands[slot]));
  };
  while (results.size() + op.updates.size() < site.types.size()) {
    const TensorType& type = site.types[results.size()];
    if (!site.needed[results.size()]) {
      results.push_back(DenseView({writer.context().arena}, type));
    } else if (const auto heir =
                   free_slots.extract(site.replaced[results.size()])) {
      update(heir.mapped());
    } else {
      results.push_back(writer.Allocate(type));
    }
  }
  std::ranges::for_each(op.updates, update);
  auto operand = [&](int slot) {
    const auto found = updated.find(op.operands[slot]);
    return found != updated.end() ? found->second : site.operands[slot];
  };

  Bodies bodies(writer, site);
  int slot = 1;
  auto lower = [&](GraphId id, std::string_view part) {
    const Graph& graph = program.program->graph(id);
    BoundRegion bound = bodies.Begin(id, part);
    for (int i = 0; i < graph.outputs.size(); ++i) {
      if (site.needed[i]) bound.Deliver(graph.outputs[i].value, results[i]);
    }
    for (int i = 0; i < graph.inputs.size(); ++i, ++slot) {
      bound.Read(graph.inputs[i].value, operand(slot));
      const ValueId last = program.Written(id, i);
      if (last.valid()) bound.Deliver(last, operand(slot));
    }
    return bodies.Lower(bound);
  };
  IfStep step = {.condition = site.operands[0].address};
  SLUICE_ASSIGN_OR_RETURN(step.then_block, lower(branch.then_graph, "then/"));
  SLUICE_ASSIGN_OR_RETURN(step.else_block, lower(branch.else_graph, "else/"));
  bodies.Write(std::move(step), 0);
  return results;
}

Results WriteSteps(StepWriter& writer, const prim::Repeat& loop,
                   const Site& site) {
  return WriteLoop(writer, site, loop.body, 0, loop.count);
}

Results WriteSteps(StepWriter& writer, const prim::While& loop,
                   const Site& site) {
  std::optional<int64_t> max_trips;
  if (loop.max_trips != prim::While::kUnlimited) max_trips = loop.max_trips;
  return WriteLoop(writer, site, loop.body, 1, max_trips);
}

}  // namespace sluice::lowering
