// The ops that lead from whole tensors to shards, and back.

#ifndef SLUICE_BACKENDS_LOWERING_REPLICAS_SHARD_WRITER_H_
#define SLUICE_BACKENDS_LOWERING_REPLICAS_SHARD_WRITER_H_

#include <cstdint>

#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/lowering/replicas/replication.h"
#include "sluice/ir/collectives.h"

namespace sluice::lowering {

// Only constants depend on the replica's index, so all replicas get equal
// steps.
class ShardWriter {
 public:
  ShardWriter(GraphWriter& writer, const Replication& replication)
      : writer_(writer), replication_(replication) {}

  // Of a tensor that is alike on all replicas.
  ValueId OwnPart(ValueId whole);
  ValueId ReduceScatter(ValueId whole, ReduceOp op);
  // It is dropped again if nothing reads it.
  ValueId Gather(ValueId shard, const TensorType& whole);
  // The sum of all `count` elements, in this shape.
  ValueId Total(ValueId shard, int64_t count, const Shape& shape);

 private:
  // One row for each replica.
  ValueId AsPieces(ValueId whole);
  FlatOp& AddCollective(prim::CollectiveKind kind, ValueId x,
                        ReduceOp op = ReduceOp::kSum);

  GraphWriter& writer_;
  const Replication& replication_;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_REPLICAS_SHARD_WRITER_H_
