// Which replica a plan is for, and what it shares with the others. All the
// plans of a session have the same.

#ifndef SLUICE_BACKENDS_LOWERING_REPLICAS_REPLICATION_H_
#define SLUICE_BACKENDS_LOWERING_REPLICAS_REPLICATION_H_

#include <functional>
#include <set>
#include <string>

#include "sluice/backends/replicas.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::lowering {

struct Replication {
  using Names = std::set<std::string, std::less<>>;

  // Replica i holds part i of a sharded tensor's elements, in row-major order.
  // Those past the end mean nothing.
  TensorType ShardType(const TensorType& whole) const {
    return {whole.dtype, {(whole.element_count() + count - 1) / count}};
  }

  int count = 1;
  int index = 0;
  Sharding sharding = Sharding::kNone;
  // The variables that the replicas train together, and so hold alike.
  Names replicated;
  Names sharded;  // Some of those.
  // Those that may hold a replica's own data. See ElementFlow.
  Names local;
  // A family's inputs and streams that hold a replica's own data even at a size
  // that leaves them one element.
  Names batches;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_REPLICAS_REPLICATION_H_
