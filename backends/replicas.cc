#include "sluice/backends/replicas.h"

#include <string_view>

#include "sluice/backends/collectives/cluster.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

absl::StatusOr<Replicas> JoinReplicas(absl::Duration timeout) {
  SLUICE_ASSIGN_OR_RETURN(const collectives::Cluster* cluster,
                          collectives::Cluster::Join(timeout));
  return cluster != nullptr ? cluster->replicas() : Replicas();
}

absl::StatusOr<Sharding> ParseSharding(std::string_view text) {
  if (text == "none") return Sharding::kNone;
  if (text == "state") return Sharding::kState;
  if (text == "weights") return Sharding::kWeights;
  return InvalidArgument(Quoted(text), " is not none, state or weights");
}

}  // namespace sluice
