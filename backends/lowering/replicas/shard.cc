#include "sluice/backends/lowering/replicas/shard.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/backends/lowering/replicas/element_flow.h"
#include "sluice/backends/lowering/replicas/replicated_variables.h"
#include "sluice/backends/lowering/replicas/shard_writer.h"
#include "sluice/ir/errors.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {
namespace {

// A gathered tensor is dropped if more products, or other large ops, than this
// come before its next reader.
constexpr int kLongestWait = 2;
constexpr int kMostViews = 8;  // That are made again for each gather.
// A loop with fewer shards would save little by gathering them in every pass.
constexpr int kFewestLayers = 8;

// What the sharders of all graphs share.
struct ShardingState {
  const Replication& replication;
  const ElementFlow& flow;
  // What leads to a replicated variable, and is alike on all replicas.
  ElementFlow::Nodes is_update;
  ElementFlow::Nodes is_unproven;
  Additions& additions;
};

class GraphSharder {
 public:
  GraphSharder(const ShardingState& state, const FlatGraph& graph)
      : state_(state),
        graph_(graph),
        writer_(graph, state.additions),
        shards_(writer_, state.replication),
        values_(graph.types.size()),
        is_awaited_(AwaitedOps(graph)) {}

  // The flags say which inputs and outputs are shards.
  FlatGraph Run(const std::vector<bool>& inputs,
                const std::vector<bool>& outputs) && {
    for (int i = 0; i < inputs.size(); ++i) {
      const ValueId input = graph_.inputs[i];
      if (inputs[i]) SetShard(input, writer_.RetypeInput(i, ShardType(input)));
    }
    for (int32_t i = 0; i < graph_.ops.size(); ++i) {
      writer_.StandFor({i});
      Write(i);
      large_ops_ += graph_.ops[i].traits.kind == OpClass::kOther;
    }
    writer_.NameAfter({.name = "result"});
    for (int i = 0; i < outputs.size(); ++i)
      writer_.SetOutput(
          i, outputs[i] ? Shard(graph_.outputs[i]) : Whole(graph_.outputs[i]));
    return std::move(writer_).Finish();
  }

 private:
  struct Value {
    // Unless one of these two is set, the old value is still there, whole.
    bool is_sharded = false;
    const FlatOp* view = nullptr;  // That makes it from a gathered tensor.
    int views = 0;                 // Between it and the shard.

    ValueId shard;
    ValueId gathered;
    int last_read = 0;  // Of `gathered`, as large_ops_ counts.

    bool needs_gather() const { return is_sharded || view != nullptr; }
  };

  Value& at(ValueId value) { return values_[value.index()]; }
  TensorType ShardType(ValueId value) const {
    return state_.replication.ShardType(graph_.type(value));
  }
  bool IsUpdate(ValueId value) const {
    return state_.is_update[state_.flow.NodeOf(graph_, value)] &&
           graph_.type(value).element_count() >= kLeastShardedElements;
  }
  bool IsAlike(ValueId value) const {
    return !state_.is_unproven[state_.flow.NodeOf(graph_, value)];
  }
  bool IsScalar(ValueId value) const {
    return graph_.type(value).element_count() == 1;
  }

  void SetShard(ValueId value, ValueId shard) {
    at(value) = {.is_sharded = true, .shard = shard};
  }

  ValueId Whole(ValueId value) {
    Value& own = at(value);
    if (!own.needs_gather()) return writer_.Current(value);
    if (!own.gathered.valid() || large_ops_ - own.last_read > kLongestWait) {
      own.gathered = own.is_sharded
                         ? shards_.Gather(own.shard, graph_.type(value))
                         : writer_.Add(own.view->source->primitive,
                                       {Whole(own.view->operands[0])});
    }
    own.last_read = large_ops_;
    return own.gathered;
  }

  ValueId Shard(ValueId value) {
    if (!at(value).shard.valid())
      at(value).shard = shards_.OwnPart(Whole(value));
    return at(value).shard;
  }

  void Write(int32_t i) {
    const FlatOp& op = graph_.ops[i];
    if (op.source == nullptr) {
      writer_.Keep(i);
    } else if (!op.bodies.empty()) {
      if (!WriteSite(i)) KeepWhole(i);
    } else if (IsElementwise(graph_, op) && WorksOnShards(op)) {
      SetShard(op.results[0], OnShards(op));
    } else if (IsElementwise(graph_, op) && IsUpdate(op.results[0])) {
      // Whichever of the two forms nothing reads is dropped.
      at(op.results[0]).shard = OnShards(op);
      KeepWhole(i);
    } else if (op.As<prim::Collective>() != nullptr &&
               IsUpdate(op.results[0])) {
      SetShard(op.results[0],
               shards_.ReduceScatter(Whole(op.operands[0]),
                                     op.As<prim::Collective>()->op));
    } else if (IsTotal(graph_, op) && at(op.operands[0]).is_sharded) {
      const ValueId x = op.operands[0];
      writer_.Replace(op.results[0],
                      shards_.Total(Shard(x), graph_.type(x).element_count(),
                                    graph_.type(op.results[0]).shape));
    } else if (IsViewOfGather(i)) {
      at(op.results[0]) = {.view = &op, .views = at(op.operands[0]).views + 1};
    } else {
      KeepWhole(i);
    }
  }

  void KeepWhole(int32_t i) {
    const FlatOp& op = graph_.ops[i];
    auto operands = op.operands;
    for (int slot = 0; slot < operands.size(); ++slot) {
      if (op.Reads(slot)) operands[slot] = Whole(operands[slot]);
    }
    writer_.Keep(i).operands = operands;
  }

  // A backward pass reads the transpose that the forward pass made, which must
  // not keep the whole weight meanwhile.
  bool IsViewOfGather(int32_t i) {
    const FlatOp& op = graph_.ops[i];
    const bool is_view = op.traits.kind == OpClass::kAxisMove ||
                         op.traits.kind == OpClass::kView ||
                         op.As<prim::Cast>() != nullptr;
    return is_view && op.after.empty() && !is_awaited_[i] &&
           at(op.operands[0]).needs_gather() &&
           at(op.operands[0]).views < kMostViews;
  }

  bool WorksOnShards(const FlatOp& op) {
    bool any = false;
    bool all = true;
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      if (!op.Reads(slot)) continue;
      const ValueId x = op.operands[slot];
      any |= at(x).is_sharded;
      all &= IsScalar(x) ? IsAlike(x) : at(x).is_sharded;
    }
    return any && (all || IsUpdate(op.results[0]));
  }

  ValueId OnShards(const FlatOp& op) {
    const TensorType type = ShardType(op.results[0]);
    const auto part = [&](ValueId value) {
      return IsScalar(value) ? writer_.Add(prim::Reshape{}, {Whole(value)})
                             : Shard(value);
    };
    // Only a shard can be overwritten by one.
    const bool overwrites = at(op.operands[0]).is_sharded;
    if (!op.As<prim::Elementwise>() && !op.As<prim::Cast>() &&
        !(op.As<prim::Assign>() && overwrites)) {
      return writer_.Add(prim::Broadcast{type.shape},
                         {part(op.operands.back())});
    }
    std::vector<ValueId> operands;
    operands.reserve(op.operands.size());
    for (const ValueId operand : op.operands) operands.push_back(part(operand));
    FlatOp& added = writer_.Add(op.source->primitive, operands, {type});
    if (overwrites) added.source = op.source;
    return added.results[0];
  }

  // As a loop over micro-batches does, but not one over a stack of layers.
  bool GathersInEachPass(const FlatOp& op) {
    // With streams, the replicas may make different numbers of passes.
    if (op.As<prim::Repeat>() == nullptr || op.has_effect) return false;
    const FlatGraph& body = op.bodies[0].graph;
    std::vector<bool> is_shard(body.types.size());
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      const ValueId input = body.inputs[op.bodies[0].feeds.size() + slot];
      is_shard[input.index()] = at(op.operands[slot]).is_sharded;
    }
    return std::ranges::count(is_shard, true) >= kFewestLayers &&
           std::ranges::none_of(body.ops, [&](const FlatOp& inner) {
             return inner.As<prim::DynamicSlice>() &&
                    is_shard[inner.operands[0].index()];
           });
  }

  // False if it needs its operands whole.
  bool WriteSite(int32_t i) {
    const FlatOp& op = graph_.ops[i];
    // The shards of a result that may differ between replicas make no whole.
    std::vector<bool> must_gather(op.operands.size());
    for (int k = 0; k < op.results.size(); ++k) {
      if (const int slot = StartingSlot(op, k); slot >= 0) {
        must_gather[slot] = !IsUpdate(op.results[k]) && !IsAlike(op.results[k]);
      }
    }
    const auto takes_shard = [&](int slot) {
      return slot >= 0 && at(op.operands[slot]).is_sharded &&
             !must_gather[slot];
    };
    const bool communicates = Communicates(op) || GathersInEachPass(op);
    std::vector<FlatBody> bodies;
    for (const FlatBody& body : op.bodies) {
      std::vector<bool> inputs(body.feeds.size());
      for (int slot = body.first_slot; inputs.size() < body.graph.inputs.size();
           ++slot)
        inputs.push_back(takes_shard(slot));
      std::vector<bool> outputs;
      outputs.reserve(body.results.size());
      for (const int32_t result : body.results)
        outputs.push_back(result >= 0 && takes_shard(StartingSlot(op, result)));
      bodies.push_back({GraphSharder(state_, body.graph).Run(inputs, outputs),
                        body.name, body.feeds, body.first_slot, body.results,
                        body.expected_passes});
      // Its condition may differ between replicas.
      if (!communicates && Communicates(bodies.back().graph)) return false;
    }
    std::vector<ValueId> operands;
    operands.reserve(op.operands.size());
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      const ValueId operand = op.operands[slot];
      operands.push_back(takes_shard(slot) ? Shard(operand) : Whole(operand));
    }
    FlatOp& site = writer_.Keep(i);
    site.operands.assign(operands.begin(), operands.end());
    site.bodies = std::move(bodies);
    for (int k = 0; k < op.results.size(); ++k) {
      if (!takes_shard(StartingSlot(op, k))) continue;
      site.results[k] = writer_.NewValue(ShardType(op.results[k]));
      SetShard(op.results[k], site.results[k]);
    }
    return true;
  }

  const ShardingState& state_;
  const FlatGraph& graph_;
  GraphWriter writer_;
  ShardWriter shards_;
  std::vector<Value> values_;  // By old value.
  std::vector<bool> is_awaited_;
  int large_ops_ = 0;  // So far.
};

}  // namespace

absl::Status ShardUpdates(FlatProgram& program, const Replication& replication,
                          Additions& additions) {
  if (replication.replicated.empty()) return absl::OkStatus();
  std::vector<int32_t> replicated;
  std::vector<int32_t> others;
  std::vector<int32_t> locals;
  std::vector<bool> is_sharded(program.globals.size());
  for (int32_t i = 0; i < program.globals.size(); ++i) {
    Global& global = program.globals[i];
    const bool is_variable = global.kind == Buffer::Kind::kVariable;
    (is_variable && replication.replicated.contains(global.name) ? replicated
                                                                 : others)
        .push_back(i);
    if (is_variable && replication.local.contains(global.name))
      locals.push_back(i);
    if (!is_variable || !replication.sharded.contains(global.name)) continue;
    is_sharded[i] = true;
    global.type = replication.ShardType(global.type);
    global.initial_value = nullptr;
  }
  auto& context = program.contexts[static_cast<int>(ExecutionContext::kNormal)];
  if (!context) return absl::OkStatus();

  const ElementFlow flow(program, replication);
  const ElementFlow::Nodes is_local = flow.Local(locals);
  // The variables of a family were chosen at other sizes.
  for (const int32_t i : replicated) {
    if (!is_local[i]) continue;
    return InvalidArgument("variable ", Quoted(program.globals[i].name),
                           " is trained together at other sizes, but at these "
                           "its update may differ between replicas");
  }
  if (replication.sharding == Sharding::kNone) return absl::OkStatus();

  ShardingState state = {replication, flow, flow.Behind(replicated),
                         flow.Unproven(others), additions};
  const ElementFlow::Nodes varying = flow.Varying(others, is_local);
  for (int32_t node = 0; node < varying.size(); ++node) {
    if (varying[node]) state.is_update[node] = false;
  }
  const auto flags_of = [&](const std::vector<int32_t>& globals) {
    std::vector<bool> flags(globals.size());
    for (int i = 0; i < flags.size(); ++i) flags[i] = is_sharded[globals[i]];
    return flags;
  };
  context->graph =
      GraphSharder(state, context->graph)
          .Run(flags_of(context->sources), flags_of(context->destinations));
  return absl::OkStatus();
}

}  // namespace sluice::lowering
