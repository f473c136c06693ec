#include "sluice/backends/lowering/replicas/shard_writer.h"

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {

FlatOp& ShardWriter::AddCollective(prim::CollectiveKind kind, ValueId x,
                                   ReduceOp op) {
  const prim::Collective collective = {kind, {replication_.count}, op};
  FlatOp& added =
      writer_.Add(collective, {x}, {collective.Infer(writer_.type(x)).value()});
  absl::StrAppend(&added.name, " (", collective.Label(), ")");
  return added;
}

ValueId ShardWriter::AsPieces(ValueId whole) {
  const TensorType type = writer_.type(whole);
  const int64_t length = replication_.ShardType(type).shape[0];
  const int64_t padding = length * replication_.count - type.element_count();
  if (padding > 0) {
    const ValueId flat =
        writer_.Add(prim::Reshape{{type.element_count()}}, {whole});
    whole = writer_.Add(prim::Pad{{0}, {padding}, {0}},
                        {flat, writer_.Number(0, type.dtype)});
  }
  return writer_.Add(prim::Reshape{{replication_.count, length}}, {whole});
}

ValueId ShardWriter::OwnPart(ValueId whole) {
  const Shape shape = replication_.ShardType(writer_.type(whole)).shape;
  const ValueId pieces = AsPieces(whole);
  const ValueId piece =
      writer_.Add(prim::DynamicSlice{{0}, {1}},
                  {pieces, writer_.Integer(replication_.index)});
  return writer_.Add(prim::Reshape{shape}, {piece});
}

ValueId ShardWriter::ReduceScatter(ValueId whole, ReduceOp op) {
  FlatOp& added =
      AddCollective(prim::CollectiveKind::kReduceScatter, AsPieces(whole), op);
  added.has_effect = true;
  return added.results[0];
}

ValueId ShardWriter::Gather(ValueId shard, const TensorType& whole) {
  ValueId all =
      AddCollective(prim::CollectiveKind::kAllGather, shard).results[0];
  if (const int64_t count = writer_.type(all).element_count();
      count > whole.element_count()) {
    all = writer_.Add(prim::Reshape{{count}}, {all});
    all = writer_.Add(prim::Slice{{0}, {whole.element_count()}, {1}}, {all});
  }
  return writer_.Add(prim::Reshape{whole.shape}, {all});
}

ValueId ShardWriter::Total(ValueId shard, int64_t count, const Shape& shape) {
  const TensorType type = writer_.type(shard);
  if (count % replication_.count != 0) {
    const ValueId places = writer_.Add(prim::Iota{kI64, type.shape}, {});
    const ValueId end =
        writer_.Integer(count - replication_.index * type.shape[0]);
    const ValueId counts =
        writer_.Add(prim::Elementwise{ScalarFunction::kLess}, {places, end});
    shard = writer_.Add(prim::Elementwise{ScalarFunction::kSelect},
                        {counts, shard, writer_.Number(0, type.dtype)});
  }
  const ValueId own = writer_.Add(prim::Reduce{Combiner::kSum, {0}}, {shard});
  const ValueId total =
      AddCollective(prim::CollectiveKind::kAllReduce, own).results[0];
  return writer_.Add(prim::Reshape{shape}, {total});
}

}  // namespace sluice::lowering
