#include "sluice/backends/lowering/replicas/prepare.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

#include "sluice/backends/lowering/replicas/hoist.h"
#include "sluice/backends/lowering/replicas/join.h"
#include "sluice/backends/lowering/replicas/shard.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {
namespace {

// MPI has no floats of 16 bits, and NCCL no such integers.
DType ReducedAs(DType dtype) {
  if (dtype == kBool) return kU8;
  if (ByteSize(dtype) != 2) return dtype;
  return IsFloat(dtype) ? kF32 : kI32;
}

ValueId WriteReduction(GraphWriter& writer, const prim::Collective& given,
                       ValueId operand) {
  using enum ScalarFunction;
  const auto cast = [&](ValueId x, DType to) {
    return writer.type(x).dtype == to ? x : writer.Add(prim::Cast{to}, {x});
  };
  const auto reduce = [&](ReduceOp op, ValueId x) {
    return writer.AddEffect(prim::Collective{given.kind, given.groups, op},
                            {x});
  };
  const DType dtype = writer.type(operand).dtype;
  const DType wide = ReducedAs(dtype);
  const ValueId x = cast(operand, wide);
  if (given.op == ReduceOp::kMean) {
    const ValueId sum = reduce(ReduceOp::kSum, x);
    const ValueId size =
        writer.Number(static_cast<double>(given.groups.size), wide);
    return cast(writer.Add(prim::Elementwise{kDiv}, {sum, size}), dtype);
  }
  if (given.op < ReduceOp::kMin || !IsFloat(dtype))
    return cast(reduce(given.op, x), dtype);
  // Neither library promises that an extreme keeps a NaN.
  const ValueId is_nan = writer.Add(prim::Elementwise{kNotEqual}, {x, x});
  const ValueId has_nan =
      cast(reduce(ReduceOp::kMax, cast(is_nan, kU8)), kBool);
  const ValueId extreme = reduce(given.op, x);
  const ValueId nan =
      writer.Number(std::numeric_limits<double>::quiet_NaN(), wide);
  return cast(writer.Add(prim::Elementwise{kSelect}, {has_nan, nan, extreme}),
              dtype);
}

FlatGraph Expanded(const FlatGraph& graph, int replica, Additions& additions) {
  GraphWriter writer(graph, additions);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    const auto* collective = op.As<prim::Collective>();
    if (const auto* index = op.As<prim::ReplicaIndex>()) {
      writer.StandFor({i});
      const ValueId number =
          writer.Integer(internal::MemberNumber(index->groups, replica));
      writer.Replace(op.results[0], writer.Add(prim::Reshape{}, {number}));
    } else if (collective != nullptr && collective->reduces()) {
      writer.StandFor({i});
      writer.Replace(op.results[0],
                     WriteReduction(writer, *collective, op.operands[0]));
    } else {
      writer.Keep(i).has_effect |= Communicates(op);
    }
  }
  return std::move(writer).Finish();
}

void PrepareGraph(FlatGraph& graph, int replica, int64_t most_joined_bytes,
                  Additions& additions) {
  for (FlatOp& op : graph.ops) {
    for (FlatBody& body : op.bodies)
      PrepareGraph(body.graph, replica, most_joined_bytes, additions);
  }
  if (Communicates(graph))
    graph = JoinCollectives(HoistReductions(graph, additions),
                            most_joined_bytes, additions);
  graph = Expanded(graph, replica, additions);
}

}  // namespace

absl::Status PrepareCollectives(FlatProgram& program,
                                const Replication& replication,
                                int64_t most_joined_bytes,
                                Additions& additions) {
  SLUICE_RETURN_IF_ERROR(ShardUpdates(program, replication, additions));
  for (std::optional<FlatContext>& context : program.contexts) {
    if (context)
      PrepareGraph(context->graph, replication.index, most_joined_bytes,
                   additions);
  }
  return absl::OkStatus();
}

}  // namespace sluice::lowering
