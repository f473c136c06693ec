// Plans from the structure of a computation alone, in about linear time. They
// repeat whole layers, so the auction does better where it has the time.

#ifndef SLUICE_SCHEDULER_RECOMPUTING_CHECKPOINTS_H_
#define SLUICE_SCHEDULER_RECOMPUTING_CHECKPOINTS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/scheduler/recompute.h"
#include "sluice/scheduler/recomputing/binomial.h"
#include "sluice/scheduler/recomputing/chains.h"
#include "sluice/scheduler/recomputing/repeats.h"

namespace sluice::scheduler {

class Checkpoints {
 public:
  // `repeats` has none yet.
  Checkpoints(const Computation& computation, const Repeats& repeats);

  Candidate Lowest() const;
  // The cheapest that is found within `limit`, or else one above it.
  Candidate Within(int64_t limit) const;

 private:
  std::optional<std::vector<Sweep>> SweepsWithin(
      const std::vector<Chain>& chains, int64_t limit) const;
  // The repeats of the sweeps that something reads.
  Candidate Realised(std::vector<Sweep> sweeps) const;

  const Computation& computation_;
  const Repeats& repeats_;
  int64_t plain_peak_;
  std::vector<std::vector<Chain>> ways_;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_RECOMPUTING_CHECKPOINTS_H_
