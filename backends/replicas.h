// One program on many devices: one process for each, started by mpirun or srun.
//
// A session of a program with collectives works with the same session of the
// other replicas. All must make its runs, its checkpoints and its reads of
// sharded variables, and in the same order.

#ifndef SLUICE_BACKENDS_REPLICAS_H_
#define SLUICE_BACKENDS_REPLICAS_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace sluice {

inline constexpr absl::Duration kReplicaTimeout = absl::Minutes(10);

// Where this process stands among those that were launched together.
struct Replicas {
  int index = 0;
  int count = 1;
  // The same among those on its machine, as for Device::Cuda(local_index).
  int local_index = 0;
  int local_count = 1;

  bool operator==(const Replicas&) const = default;
};

// The first call opens MPI and waits for the other processes. One that was not
// launched with others is alone, and needs no MPI. Any thread may call it.
//
// MPI cannot break off that wait, so after `timeout` it ends the process.
absl::StatusOr<Replicas> JoinReplicas(absl::Duration timeout = kReplicaTimeout);

// What the replicas of a data-parallel program divide among themselves.
enum class Sharding : uint8_t {
  kNone,
  kState,    // The optimiser's state, the gradients and the work of updating.
  kWeights,  // The weights too, each of which is gathered just before its use.
};

// "none", "state" or "weights".
absl::StatusOr<Sharding> ParseSharding(std::string_view text);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_REPLICAS_H_
