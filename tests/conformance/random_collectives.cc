#include <cstdint>
#include <vector>

#include "sluice/ir/collectives.h"
#include "sluice/tests/conformance/random_values.h"

namespace sluice::conformance {

void AddRandomCollective(Values& values, int replicas) {
  using enum prim::CollectiveKind;
  Dice& dice = values.dice();
  std::vector<ReplicaGroups> possible = {{1, 1}};
  for (int size = 2; size <= replicas; ++size) {
    for (int stride = 1; size * stride <= replicas; ++stride) {
      if (replicas % (size * stride) == 0)
        possible.insert(possible.end(), 3, {size, stride});
    }
  }
  const ReplicaGroups groups = dice.Among(possible);
  if (dice.OneIn(8)) {
    values.Apply(prim::ReplicaIndex{groups}, {}, groups.size);
    return;
  }
  prim::Collective collective = {
      .kind = dice.Among({kAllReduce, kAllReduce, kAllGather, kReduceScatter,
                          kAllToAll, kBroadcastFrom, kRingShift}),
      .groups = groups};
  if (collective.reduces())
    collective.op =
        dice.Among({ReduceOp::kSum, ReduceOp::kMin, ReduceOp::kMax});
  if (collective.kind == kBroadcastFrom)
    collective.offset = dice.Between(0, groups.size - 1);
  if (collective.kind == kRingShift) collective.offset = dice.Between(-9, 9);
  Value* x = values.Pick();
  if (collective.takes_pieces() || collective.gives_pieces()) {
    Shape shape = values.RandomShape(static_cast<int>(dice.Between(0, 1)));
    if (collective.takes_pieces()) shape.insert(shape.begin(), groups.size);
    x = values.Like({x->dtype(), shape});
  }
  if (collective.reduces() && x->dtype() == kBool)
    collective.op = ReduceOp::kMin;
  x = values.Tame(x, kInterfaceBound);
  values.Apply(collective, {x}, x->bound * groups.size);
}

}  // namespace sluice::conformance
