#include "sluice/backends/lowering/graph/bodies.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/streams.h"

namespace sluice::lowering {
namespace {

BodyRegion Begin(const AnalysedProgram& program, const FlatOp& op,
                 GraphId graph, std::string_view part, int32_t first_slot) {
  return {{.name = absl::StrCat(op.name, "/", part), .first_slot = first_slot},
          {graph, program.orders[graph.index()]}};
}

void Deliver(ValueId value, int32_t result, BodyRegion& to) {
  to.region.outputs.push_back(value);
  to.body.results.push_back(result);
}

// Takes out of a loop's body the Receives that can open a pass: those before
// any other use of a stream that wait for no other op. An input stream that
// ends can then end the loop between two passes.
void TakeFeeds(const AnalysedProgram& program, BodyRegion& loop) {
  if (!program.effects.Has(loop.region.graph)) return;
  const Graph& body = program.program->graph(loop.region.graph);
  std::vector<std::vector<OpId>> predecessors(body.ops.size());
  for (const auto& [before, after] : body.edges) {
    predecessors[after.index()].push_back(before);
  }
  std::vector<bool> taken(body.ops.size());
  const auto is_taken = [&](OpId id) -> bool { return taken[id.index()]; };
  for (int i = 0; i < body.ops.size(); ++i) {
    const Op& op = body.ops[i];
    if (!program.effects.UsesStream(op)) continue;
    const auto* receive = op.primitive.As<prim::Receive>();
    if (!receive || !std::ranges::all_of(predecessors[i], is_taken)) break;
    taken[i] = true;
    loop.body.feeds.push_back(receive);
    loop.region.inputs.push_back(op.results[0]);
  }
  std::erase_if(loop.region.ops, is_taken);
}

// By carried value: whether anything but its own next value depends on it.
std::vector<bool> LiveCarries(const AnalysedProgram& program,
                              const std::vector<bool>& needed, GraphId id,
                              int first) {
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
    if (needed[i]) pending.push_back(input);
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
BodyRegion LoopBody(const AnalysedProgram& program, const FlatOp& op,
                    const std::vector<bool>& needed, GraphId id, int first) {
  const Graph& body = program.program->graph(id);
  BodyRegion loop = Begin(program, op, id, "", first);
  TakeFeeds(program, loop);
  for (const Graph::Input& input : body.inputs) {
    loop.region.inputs.push_back(input.value);
  }
  if (first == 1)
    Deliver(body.outputs[0].value, FlatBody::kNextCondition, loop);
  const std::vector<bool> live = LiveCarries(program, needed, id, first);
  const auto carried = static_cast<int32_t>(live.size());
  for (int32_t i = 0; i < carried; ++i) {
    const ValueId next = body.outputs[first + i].value;
    if (live[i] && next != body.inputs[i].value) Deliver(next, i, loop);
  }
  const std::vector<int32_t>& updates = op.source->updates;
  for (int32_t k = 0; k < updates.size(); ++k) {
    const int i = updates[k] - first;
    ValueId last = program.Written(id, i);
    if (!last.valid() && i < carried) last = body.inputs[i].value;
    if (last.valid()) Deliver(last, carried + k, loop);
  }
  return loop;
}

BodyRegion BranchBody(const AnalysedProgram& program, const FlatOp& op,
                      const std::vector<bool>& needed, GraphId id,
                      std::string_view part, int32_t first_slot) {
  const Graph& graph = program.program->graph(id);
  BodyRegion branch = Begin(program, op, id, part, first_slot);
  int32_t result = 0;
  for (const Graph::Output& output : graph.outputs) {
    if (needed[result]) Deliver(output.value, result, branch);
    ++result;
  }
  // By tensor, since several branches may take the same one.
  absl::flat_hash_map<ValueId, int32_t> updated;
  const std::vector<ValueId>& tensors = op.source->operands;
  for (const int32_t slot : op.source->updates)
    updated[tensors[slot]] = result++;
  for (int i = 0; i < graph.inputs.size(); ++i) {
    branch.region.inputs.push_back(graph.inputs[i].value);
    const ValueId last = program.Written(id, i);
    if (last.valid())
      Deliver(last, updated.at(tensors[first_slot + i]), branch);
  }
  return branch;
}

}  // namespace

std::vector<BodyRegion> BodiesOf(const AnalysedProgram& program,
                                 const FlatGraph& graph, const FlatOp& op) {
  const bool is_switch = op.As<prim::Switch>() != nullptr;
  const bool branches = is_switch || op.As<prim::If>() != nullptr;
  if (!branches && !op.traits.is_loop) return {};
  std::vector<bool> needed;
  needed.reserve(op.results.size());
  for (const ValueId result : op.results)
    needed.push_back(graph.needed[result.index()]);

  std::vector<BodyRegion> bodies;
  if (branches) {
    int32_t slot = 1;
    for (const GraphId id : op.source->primitive.callees()) {
      const int number = static_cast<int>(bodies.size());
      bodies.push_back(BranchBody(program, op, needed, id,
                                  internal::BranchName(is_switch, number) + "/",
                                  slot));
      slot += static_cast<int32_t>(bodies.back().region.inputs.size());
    }
  } else if (const auto* repeat = op.As<prim::Repeat>()) {
    if (repeat->count != 0)
      bodies.push_back(LoopBody(program, op, needed, repeat->body, 0));
  } else if (const auto* loop = op.As<prim::While>(); loop->max_trips != 0) {
    bodies.push_back(LoopBody(program, op, needed, loop->body, 1));
  }
  return bodies;
}

}  // namespace sluice::lowering
