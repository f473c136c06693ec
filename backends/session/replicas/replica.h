// A session as one of several: its variables as its caller sees them, whole,
// and its checkpoints, which all replicas make together.

#ifndef SLUICE_BACKENDS_SESSION_REPLICAS_REPLICA_H_
#define SLUICE_BACKENDS_SESSION_REPLICAS_REPLICA_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sluice/backends/collectives/peers.h"
#include "sluice/backends/lowering/replicas/replication.h"
#include "sluice/backends/session/instance.h"

namespace sluice {

class Replica {
 public:
  Replica(const lowering::Replication& replication,
          collectives::Cluster& cluster, absl::Duration timeout,
          Instance& instance)
      : replication_(replication),
        instance_(instance),
        peers_(cluster, timeout) {
    instance.set_peers(&peers_);
  }
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;

  collectives::Peers& peers() { return peers_; }
  bool IsSharded(std::string_view variable) const {
    return replication_.sharded.contains(variable);
  }

  // Does what all replicas must do together. Should it fail before they have
  // met, the others learn why.
  absl::Status Together(collectives::Occasion occasion,
                        absl::FunctionRef<absl::Status()> work);

  // This replica alone.
  absl::Status Write(const std::string& variable, const Array& whole);
  void CopyDigestsFrom(const Replica& other);

  // All replicas: the arrays that they hold under that name, end to end, as far
  // as that type goes. Of a sharded variable, that is its value.
  absl::StatusOr<Array> Gather(const NamedType& wanted);

  // All replicas. Replica 0 writes the file.
  absl::Status Save(absl::Span<const NamedType> variables,
                    const std::filesystem::path& path);

 private:
  // By variable: whether the replicas hold different values.
  absl::StatusOr<std::vector<bool>> FindDiffering(
      absl::Span<const NamedType> variables);

  const lowering::Replication& replication_;
  Instance& instance_;
  collectives::Peers peers_;
  // Of what the host last gave each variable that all must hold alike.
  std::map<std::string, int64_t> digests_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_REPLICAS_REPLICA_H_
