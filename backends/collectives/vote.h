// How replicas find out that they are in step, before anything could hang.
//
// A vote is one small all-reduce. All votes have the same size, so any two
// match, and replicas that are at different things learn of it.

#ifndef SLUICE_BACKENDS_COLLECTIVES_VOTE_H_
#define SLUICE_BACKENDS_COLLECTIVES_VOTE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "sluice/backends/collectives/cluster.h"

namespace sluice::collectives {

enum class Occasion : uint8_t {
  kRun,
  kCondition,
  kEndOfRun,
  kRead,
  kSave,
  kLoad,
  kExit
};

struct Ballot {
  Occasion occasion = Occasion::kRun;
  // These must be equal on all replicas.
  int64_t program = 0;
  int64_t session = 0;  // Among those of that program.
  int64_t plan = 0;
  int64_t variables = 0;
  int64_t choice = 0;
  std::string_view subject = {};  // What the choice is of, for the message.

  int64_t number = 0;  // From 0.
  // Why this replica cannot go on. Its other claims then count for nothing.
  absl::Status failure = absl::OkStatus();
};

// A number that stands for these bytes in a ballot.
int64_t ChecksumOf(std::string_view bytes);

struct Tally {
  int64_t highest_number = 0;
  // This replica's own, or else another's with that one's index before it.
  absl::Status failure;
};

// An error is a disagreement, which every replica gets, or a lost replica.
absl::StatusOr<Tally> Vote(Cluster& cluster, const Ballot& ballot,
                           absl::Duration timeout);

}  // namespace sluice::collectives

#endif  // SLUICE_BACKENDS_COLLECTIVES_VOTE_H_
