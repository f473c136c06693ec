#include "sluice/ops/collectives.h"

#include <cstdint>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"

namespace sluice {
namespace {

using internal::Compose;
using internal::Emit;
using internal::MoveAxis;
using internal::Reshaped;
using internal::Result;
using prim::CollectiveKind;

// Cuts `axis` into a piece for each member, along a new first axis.
Result CutIntoPieces(const Tensor& x, ReplicaGroups groups, int64_t axis) {
  SLUICE_ASSIGN_OR_RETURN(axis, internal::WrapAxis(axis, x.rank()));
  if (groups.size < 1) return x;  // The type rule refuses it.
  Shape shape = x.shape();
  if (shape[axis] % groups.size != 0) {
    return InvalidArgument("an extent of ", shape[axis],
                           " does not divide into ", groups.size,
                           " equal parts");
  }
  shape[axis] /= groups.size;
  shape.insert(shape.begin() + axis, groups.size);
  return MoveAxis(Reshaped(x, shape), axis, 0);
}

// The inverse.
Result JoinPieces(const Tensor& pieces, int64_t axis) {
  if (!pieces.ok()) return pieces;
  Shape shape(pieces.shape().begin() + 1, pieces.shape().end());
  SLUICE_ASSIGN_OR_RETURN(axis, internal::WrapAxis(axis, pieces.rank() - 1));
  shape[axis] *= pieces.shape()[0];
  return Reshaped(MoveAxis(pieces, 0, axis), shape);
}

Tensor WholeCollective(const Operand& x, const prim::Collective& collective) {
  return Compose(collective.Label(), {x},
                 [&](const Tensor& x) { return Emit(collective, {x}); });
}

}  // namespace

Tensor AllReduce(const Operand& x, ReduceOp op, ReplicaGroups groups) {
  return WholeCollective(x, {CollectiveKind::kAllReduce, groups, op});
}

Tensor AllGather(const Operand& x, ReplicaGroups groups, int64_t axis) {
  return Compose("AllGather", {x}, [&](const Tensor& x) {
    const prim::Collective gather = {CollectiveKind::kAllGather, groups};
    return JoinPieces(Emit(gather, {x.rank() == 0 ? Reshaped(x, {1}) : x}),
                      axis);
  });
}

Tensor ReduceScatter(const Operand& x, ReplicaGroups groups, int64_t axis,
                     ReduceOp op) {
  return Compose("ReduceScatter", {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(const Tensor pieces,
                            CutIntoPieces(x, groups, axis));
    return Emit(prim::Collective{CollectiveKind::kReduceScatter, groups, op},
                {pieces});
  });
}

Tensor AllToAll(const Operand& x, ReplicaGroups groups, int64_t split_axis,
                int64_t concat_axis) {
  return Compose("AllToAll", {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(const Tensor pieces,
                            CutIntoPieces(x, groups, split_axis));
    return JoinPieces(
        Emit(prim::Collective{CollectiveKind::kAllToAll, groups}, {pieces}),
        concat_axis);
  });
}

Tensor BroadcastFrom(const Operand& x, int64_t root, ReplicaGroups groups) {
  return WholeCollective(x, {.kind = CollectiveKind::kBroadcastFrom,
                             .groups = groups,
                             .offset = root});
}

Tensor RingShift(const Operand& x, int64_t offset, ReplicaGroups groups) {
  return WholeCollective(
      x,
      {.kind = CollectiveKind::kRingShift, .groups = groups, .offset = offset});
}

Tensor Builder::ReplicaIndex(ReplicaGroups groups, Location where) {
  return internal::OpCall("ReplicaIndex", {}, where, state_).Run([&] {
    return Emit(prim::ReplicaIndex{groups}, {});
  });
}

}  // namespace sluice
