#include "sluice/backends/collectives/vote.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/crc/crc32c.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::collectives {
namespace {

enum Claim : uint8_t {
  kOccasion,
  kProgram,
  kSession,
  kPlan,
  kVariables,
  kChoice,
  kClaimCount
};

// What a replica tells the others once a vote has gone wrong.
struct Statement {
  std::array<int64_t, kClaimCount> claims = {};
  absl::StatusCode code = absl::StatusCode::kOk;
  std::array<char, 508> message = {};
};

std::string_view Doing(const Statement& statement) {
  constexpr std::string_view kDoing[] = {"starts a run",
                                         "is in a run",
                                         "ends a run",
                                         "reads a sharded variable",
                                         "saves a checkpoint",
                                         "loads a checkpoint",
                                         "exits"};
  return kDoing[statement.claims[kOccasion]];
}

absl::Status Disagreement(const std::vector<Statement>& all, Claim claim,
                          std::string_view subject) {
  const auto other = std::ranges::find_if(all, [&](const Statement& each) {
    return each.claims[claim] != all[0].claims[claim];
  });
  if (other == all.end()) return absl::OkStatus();
  const int64_t index = other - all.begin();
  const auto both = [&](const auto&... pieces) {
    return FailedPrecondition("replicas 0 and ", index, " ", pieces...);
  };
  switch (claim) {
    case kOccasion:
      return FailedPrecondition("the replicas are out of step: replica 0 ",
                                Doing(all[0]), " while replica ", index, " ",
                                Doing(*other));
    case kProgram:
      return both("have different programs");
    case kSession:
      return both(
          "use different sessions of one program; create and run them in one "
          "order");
    case kPlan:
      return both(
          "have planned different collectives; give them the same options "
          "and sizes");
    case kVariables:
      return both(
          "were given different values for variables that they train together; "
          "start them from one seed or one checkpoint");
    default:
      return both("disagree on ", subject);
  }
}

}  // namespace

int64_t ChecksumOf(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

absl::StatusOr<Tally> Vote(Cluster& cluster, const Ballot& ballot,
                           absl::Duration timeout) {
  const std::array<int64_t, kClaimCount> claims = {
      static_cast<int64_t>(ballot.occasion),
      ballot.program,
      ballot.session,
      ballot.plan,
      ballot.variables,
      ballot.choice};
  // The highest of a claim's complements shows the lowest of the claims.
  std::array<int64_t, 2 * kClaimCount + 2> highest = {};
  for (size_t i = 0; i < kClaimCount; ++i) {
    highest[2 * i] = claims[i];
    highest[2 * i + 1] = ~claims[i];
  }
  int64_t& number = highest.end()[-2] = ballot.number;
  int64_t& has_failure = highest.back() = ballot.failure.ok() ? 0 : 1;
  SLUICE_RETURN_IF_ERROR(cluster.Maximize(absl::MakeSpan(highest), timeout));
  bool is_unanimous = has_failure == 0;
  for (size_t i = 0; i < kClaimCount; ++i)
    is_unanimous &= highest[2 * i] == ~highest[2 * i + 1];
  if (is_unanimous) return Tally{number};

  Statement own = {claims, ballot.failure.code()};
  ballot.failure.message().copy(own.message.data(), own.message.size() - 1);
  std::vector<Statement> all(cluster.replicas().count);
  SLUICE_RETURN_IF_ERROR(
      cluster.Gather({reinterpret_cast<const std::byte*>(&own), sizeof(own)},
                     reinterpret_cast<std::byte*>(all.data()), timeout));
  SLUICE_RETURN_IF_ERROR(Disagreement(all, kOccasion, ballot.subject));
  if (!ballot.failure.ok()) return Tally{number, ballot.failure};
  for (int i = 0; i < all.size(); ++i) {
    if (all[i].code == absl::StatusCode::kOk) continue;
    return Tally{number,
                 Annotate({all[i].code, all[i].message.data()}, "replica ", i)};
  }
  absl::Status status;
  for (const Claim claim : {kProgram, kSession, kPlan, kVariables, kChoice})
    status.Update(Disagreement(all, claim, ballot.subject));
  return status;
}

}  // namespace sluice::collectives
