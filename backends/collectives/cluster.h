// The processes that were launched together, as MPI reaches them.
//
// MPI matches collectives by their order alone. So a process has one of these,
// and only the thread that holds its turn calls it.

#ifndef SLUICE_BACKENDS_COLLECTIVES_CLUSTER_H_
#define SLUICE_BACKENDS_COLLECTIVES_CLUSTER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "sluice/backends/collectives/mpi.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/replicas.h"

namespace sluice::collectives {

class Cluster {
 public:
  // Null for a process that is alone. It lasts until the process ends.
  static absl::StatusOr<Cluster*> Join(
      absl::Duration timeout = kReplicaTimeout);
  // Null unless Join has given one.
  static const Cluster* Joined();

  const Replicas& replicas() const { return replicas_; }
  // This replica's share of the cores that it may run on; at least 1.
  int cores() const { return cores_; }

  // For std::scoped_lock. A stream's callback may take the turn again.
  void lock();
  void unlock();

  // After a failure here, the replicas may be anywhere among their collectives.
  // So every later call fails too, and the launcher is left to end them all.
  void Abandon(const absl::Status& cause);

  // All replicas must call these three.
  absl::Status Connect(ReplicaGroups groups);
  absl::Status Maximize(absl::Span<int64_t> numbers, absl::Duration timeout);
  // `all` has room for each replica's bytes.
  absl::Status Gather(absl::Span<const std::byte> own, std::byte* all,
                      absl::Duration timeout);

  // Its groups must have been connected.
  absl::StatusOr<mpi::Request> Start(const lowering::CollectiveStep& step,
                                     const std::byte* input, std::byte* output);
  // Bytes move only during calls to MPI. Both leave kNull once it is done.
  absl::Status Advance(mpi::Request& request);
  absl::Status Finish(mpi::Request& request, absl::Duration timeout);

 private:
  explicit Cluster(const Mpi& mpi) : mpi_(mpi) {}

  static absl::StatusOr<Cluster*> Create(absl::Duration timeout);
  absl::Status Initialize(int launched);
  absl::Status ShareCores(mpi::Comm machine);
  void Leave(int exit_status);
  absl::Status Checked(absl::Status status);
  absl::Status Wait(mpi::Request& request, absl::Duration timeout,
                    bool may_sleep);

  Mpi mpi_;
  Replicas replicas_;
  int cores_ = 1;
  int process_ = 0;
  bool finalizes_ = false;  // Sluice started MPI, and not the user.
  mpi::Comm control_ = mpi::Comm::kWorld;  // For all but the plans' steps.
  std::map<std::pair<int64_t, int64_t>, mpi::Comm>
      groups_;  // By size and stride.
  absl::Status failure_;
  std::recursive_mutex mutex_;
  int turns_ = 0;  // That its holder has taken.
};

// The number of processes, as MPICH's mpirun, Open MPI's and srun announce it.
int LaunchedCount();

// The error of a wait for other replicas that has timed out.
absl::Status NoAnswer(absl::Duration timeout);

}  // namespace sluice::collectives

#endif  // SLUICE_BACKENDS_COLLECTIVES_CLUSTER_H_
