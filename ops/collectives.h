// Ops that combine the tensors of a program's replicas.
//
// Each works within a group, which by default is all the replicas. Members are
// numbered within their group. Where shapes depend on its size, that must be
// given. In a group of one, each gives its operand and costs nothing.
//
// A gradient is that of the sum of all replicas' losses.

#ifndef SLUICE_OPS_COLLECTIVES_H_
#define SLUICE_OPS_COLLECTIVES_H_

#include <cstdint>

#include "sluice/ir/collectives.h"  // IWYU pragma: export
#include "sluice/ops/tensor.h"

namespace sluice {

// Every member gets the reduction of all members' x. f16 and bf16 are reduced
// in f32.
Tensor AllReduce(const Operand& x, ReduceOp op = ReduceOp::kSum,
                 ReplicaGroups groups = {});

// All members' x, joined along `axis`. One of rank 0 counts as having one axis.
Tensor AllGather(const Operand& x, ReplicaGroups groups, int64_t axis = 0);

// Cuts the reduction into equal parts along `axis`. Member i gets part i.
Tensor ReduceScatter(const Operand& x, ReplicaGroups groups, int64_t axis = 0,
                     ReduceOp op = ReduceOp::kSum);

// Cuts x into equal parts along `split_axis`. Member i gets all members' part
// i, joined along `concat_axis`.
Tensor AllToAll(const Operand& x, ReplicaGroups groups, int64_t split_axis = 0,
                int64_t concat_axis = 0);

// Every member gets the x of member `root`.
Tensor BroadcastFrom(const Operand& x, int64_t root = 0,
                     ReplicaGroups groups = {});

// Each member's x goes to the member `offset` places on. The last is followed
// by the first.
Tensor RingShift(const Operand& x, int64_t offset = 1,
                 ReplicaGroups groups = {});

}  // namespace sluice

#endif  // SLUICE_OPS_COLLECTIVES_H_
