// The other replicas, as one session deals with them. Every call but Enrol
// needs the cluster's turn, and all replicas must make the same calls.

#ifndef SLUICE_BACKENDS_COLLECTIVES_PEERS_H_
#define SLUICE_BACKENDS_COLLECTIVES_PEERS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "sluice/backends/collectives/cluster.h"
#include "sluice/backends/collectives/vote.h"

namespace sluice::collectives {

class Peers {
 public:
  Peers(Cluster& cluster, absl::Duration timeout)
      : cluster_(cluster), timeout_(timeout) {}

  Cluster& cluster() const { return cluster_; }
  absl::Duration timeout() const { return timeout_; }

  // Names the session in every vote: by its program, and by how many sessions
  // of that have enrolled before.
  void Enrol(int64_t program_digest);

  absl::StatusOr<Tally> Vote(Ballot ballot);
  // The highest number, where any replica's failure is an error.
  absl::StatusOr<int64_t> Agree(const Ballot& ballot);
  int64_t votes() const { return votes_; }  // So far.

  // The collectives of a run on the CPU.
  absl::Status Start(const lowering::CollectiveStep& step,
                     const std::byte* input, std::byte* output);
  absl::Status Advance();
  absl::Status Finish(const lowering::CollectiveStep& step);

  // For a run that a failure has cut short.
  void Unwind(const absl::Status& failure);

 private:
  struct UnderWay {
    int32_t number;
    mpi::Request request;
  };

  Cluster& cluster_;
  absl::Duration timeout_;
  int64_t program_ = 0;
  int64_t session_ = 0;
  int64_t votes_ = 0;
  bool has_disagreed_ = false;  // In the latest vote.
  std::vector<UnderWay> under_way_;
};

}  // namespace sluice::collectives

#endif  // SLUICE_BACKENDS_COLLECTIVES_PEERS_H_
