#include "sluice/backends/lowering/late_weights/candidates.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace sluice::lowering {
namespace {

// What the plan holds for each constant: itself, and its share of all that is
// prepared from it.
absl::flat_hash_map<ConstantKey, int64_t> HeldBytes(const Plan& plan) {
  absl::flat_hash_map<ConstantKey, int64_t> held;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.kind == Buffer::Kind::kConstant)
      held[KeyOfConstant(buffer.data)] += buffer.bytes;
  }
  const auto sum = [&](const std::vector<BufferId>& ids) {
    double bytes = 0;
    for (const BufferId id : ids)
      bytes += static_cast<double>(plan.buffers[id.index()].bytes);
    return bytes;
  };
  for (const Preparation& preparation : plan.preparations) {
    const double growth =
        sum(preparation.results) / std::max(sum(preparation.constants), 1.0);
    for (const BufferId id : preparation.constants) {
      const Buffer& source = plan.buffers[id.index()];
      held[KeyOfConstant(source.data)] +=
          static_cast<int64_t>(growth * static_cast<double>(source.bytes));
    }
  }
  return held;
}

}  // namespace

LateCandidates::LateCandidates(const FlatProgram& program, const Plan& plain,
                               const Target& target) {
  // A buffer takes its bytes from any one of the arrays that share them.
  absl::flat_hash_set<ConstantKey> refused;
  for (const Buffer& buffer : plain.buffers) {
    const bool is_constant = buffer.kind == Buffer::Kind::kConstant ||
                             buffer.kind == Buffer::Kind::kSetupSource;
    if (is_constant && !target.Fetches(buffer.data))
      refused.insert(KeyOfConstant(buffer.data));
  }
  Additions additions;
  const LateProgram all = InsertFetches(
      program,
      [&](const Array& constant) {
        return target.Fetches(constant) &&
               !refused.contains(KeyOfConstant(constant));
      },
      additions);
  absl::flat_hash_map<ConstantKey, int64_t> held = HeldBytes(plain);
  for (const Fetches& fetches : all.constants) {
    const ConstantKey key = KeyOfConstant(fetches.constant);
    if (held[key] == 0) continue;
    candidates_.push_back(
        {key, held[key], fetches.most_bytes, fetches.bytes_read});
  }
  std::ranges::stable_sort(candidates_, {}, [](const Candidate& candidate) {
    return candidate.bytes_read / static_cast<double>(candidate.held_bytes);
  });
}

void LateCandidates::Add(const Candidate& candidate, LateChoice& choice) {
  choice.late.insert(candidate.key);
  choice.freed_bytes += candidate.held_bytes;
  choice.largest_copy = std::max(choice.largest_copy, candidate.most_bytes);
  choice.bytes_read += candidate.bytes_read;
}

LateChoice LateCandidates::All(int64_t copy_limit) const {
  return Freeing(INT64_MAX, copy_limit);
}

LateChoice LateCandidates::Freeing(int64_t bytes, int64_t copy_limit) const {
  std::vector<const Candidate*> taken;
  int64_t spare = -bytes;
  for (const Candidate& candidate : candidates_) {
    if (spare >= 0) break;
    if (candidate.most_bytes > copy_limit) continue;
    taken.push_back(&candidate);
    spare += candidate.held_bytes;
  }
  // The last may have freed so much that others need not go.
  LateChoice choice;
  for (const Candidate* candidate : std::views::reverse(taken)) {
    if (candidate->held_bytes <= spare) {
      spare -= candidate->held_bytes;
    } else {
      Add(*candidate, choice);
    }
  }
  return choice;
}

LateChoice LateCandidates::Cheapest(
    int64_t copy_limit, absl::FunctionRef<Shortfall(int64_t)> shortfall) const {
  // By power of two: the largest copy up to that.
  std::map<uint64_t, int64_t> limits;
  for (const Candidate& candidate : candidates_) {
    if (candidate.most_bytes > copy_limit) continue;
    int64_t& limit = limits[std::bit_ceil<uint64_t>(candidate.most_bytes)];
    limit = std::max(limit, candidate.most_bytes);
  }
  std::optional<LateChoice> best;
  for (const auto& [power, limit] : limits) {
    const auto [needed, wanted] = shortfall(limit);
    LateChoice choice = Freeing(std::max({needed, wanted, int64_t{1}}), limit);
    if (choice.freed_bytes >= needed &&
        (!best || choice.bytes_read < best->bytes_read))
      best = std::move(choice);
  }
  return best ? *std::move(best) : All(copy_limit);
}

}  // namespace sluice::lowering
