#include "sluice/backends/lowering/fit.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/repeater.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/recompute.h"

namespace sluice::lowering {
namespace {

constexpr int kMostAttempts = 4;
constexpr int kLastPass = 4;

// The arrangement within `allowance` that repeats least, or else the smallest.
absl::StatusOr<Arrangement> ArrangeWithin(int64_t allowance, const Draft& draft,
                                          BufferId arena, int64_t alignment,
                                          BufferTable& buffers,
                                          const LowerOptions& options) {
  auto arrange = [&](Draft attempt) {
    for (const Draft::Temporary& temporary : attempt.temporaries) {
      buffers[temporary.buffer].place = {};
    }
    return Arrange(std::move(attempt), arena, alignment, buffers, options);
  };
  SLUICE_ASSIGN_OR_RETURN(Arrangement result, arrange(draft));
  const int64_t plain_bytes = result.footprint.arena_bytes;
  if (plain_bytes <= allowance) return result;

  Repeater repeater(draft, result, arena, alignment, buffers);
  const scheduler::Computation& computation = repeater.computation();
  int64_t limit = allowance;
  for (int attempt = 1; true; ++attempt) {
    const scheduler::Recomputation found =
        scheduler::Recompute(computation, limit, options.effort);
    if (found.sequence.size() > computation.steps.size()) {
      SLUICE_ASSIGN_OR_RETURN(result, arrange(repeater.Apply(found.sequence)));
    }
    const int64_t excess = result.footprint.arena_bytes - allowance;
    if (excess <= 0) return result;
    if (found.peak_bytes > limit || limit == 0) break;
    // The peak was low enough, but the packing left holes.
    limit = attempt < kMostAttempts
                ? std::max<int64_t>(found.peak_bytes - excess * attempt, 0)
                : 0;
  }
  if (result.footprint.arena_bytes <= plain_bytes) return result;
  return arrange(draft);
}

}  // namespace

absl::StatusOr<Arrangement> Fitter::Fit(Draft draft, BufferId arena,
                                        int64_t alignment, BufferTable& buffers,
                                        const LowerOptions& options) {
  SLUICE_ASSIGN_OR_RETURN(
      Arrangement result,
      recomputes()
          ? ArrangeWithin(allowances_[outcomes_.size()], draft, arena,
                          alignment, buffers, options)
          : Arrange(std::move(draft), arena, alignment, buffers, options));
  outcomes_.push_back(
      {arena, result.footprint.arena_bytes, std::move(result.bodies)});
  return result;
}

bool Fitter::NextPass(int64_t budget) {
  const std::vector<Outcome> outcomes = std::exchange(outcomes_, {});
  allowances_.resize(outcomes.size());
  absl::flat_hash_map<BufferId, int64_t> rooms;  // By arena.
  bool can_shrink = !recomputes();
  bool is_hopeful = !recomputes();
  for (int64_t i = std::ssize(outcomes) - 1; i >= 0; --i) {
    const auto& [arena, arena_bytes, bodies] = outcomes[i];
    const int64_t room = rooms.emplace(arena, budget).first->second;
    for (const auto& [inner, beside_bytes] : bodies) {
      // A block that holds much first tries to make the room itself, since what
      // a loop's body repeats is paid for in every pass.
      const int64_t kept =
          recomputes() || beside_bytes <= room / 16 ? beside_bytes : 0;
      rooms[inner] = std::max<int64_t>(room - kept, 0);
    }
    // One that missed its allowance is as small as it gets.
    const bool was_met = arena_bytes <= std::exchange(allowances_[i], room);
    can_shrink |= was_met && arena_bytes > 0;
    is_hopeful |= was_met && arena_bytes > room;
  }
  if (!can_shrink) return false;
  if (++pass_ >= kLastPass || !is_hopeful) std::ranges::fill(allowances_, 0);
  return true;
}

}  // namespace sluice::lowering
