#include "sluice/backends/collectives/peers.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "absl/base/no_destructor.h"
#include "sluice/ir/status_macros.h"

namespace sluice::collectives {

void Peers::Enrol(int64_t program_digest) {
  static std::mutex mutex;
  static absl::NoDestructor<std::map<int64_t, int64_t>> sessions;
  const std::scoped_lock lock(mutex);
  program_ = program_digest;
  session_ = (*sessions)[program_digest]++;
}

absl::StatusOr<Tally> Peers::Vote(Ballot ballot) {
  ballot.program = program_;
  ballot.session = session_;
  ++votes_;
  absl::StatusOr<Tally> tally = collectives::Vote(cluster_, ballot, timeout_);
  has_disagreed_ = !tally.ok();
  return tally;
}

absl::StatusOr<int64_t> Peers::Agree(const Ballot& ballot) {
  SLUICE_ASSIGN_OR_RETURN(const Tally tally, Vote(ballot));
  SLUICE_RETURN_IF_ERROR(tally.failure);
  return tally.highest_number;
}

absl::Status Peers::Start(const lowering::CollectiveStep& step,
                          const std::byte* input, std::byte* output) {
  SLUICE_ASSIGN_OR_RETURN(const mpi::Request request,
                          cluster_.Start(step, input, output));
  under_way_.push_back({step.number, request});
  return absl::OkStatus();
}

absl::Status Peers::Advance() {
  for (UnderWay& each : under_way_) {
    // One call moves them all on.
    if (each.request != mpi::Request::kNull)
      return cluster_.Advance(each.request);
  }
  return absl::OkStatus();
}

absl::Status Peers::Finish(const lowering::CollectiveStep& step) {
  const auto found =
      std::ranges::find(under_way_, step.number, &UnderWay::number);
  SLUICE_RETURN_IF_ERROR(cluster_.Finish(found->request, timeout_));
  under_way_.erase(found);
  return absl::OkStatus();
}

void Peers::Unwind(const absl::Status& failure) {
  // A disagreement stops all replicas at one place, with the same collectives
  // started. After any other failure, they go on without this one.
  if (!has_disagreed_) cluster_.Abandon(failure);
  for (UnderWay& each : under_way_)
    cluster_.Finish(each.request, timeout_).IgnoreError();
  under_way_.clear();
}

}  // namespace sluice::collectives
