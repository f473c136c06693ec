#include "sluice/backends/lowering/memory/budget_search.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace sluice::lowering {

bool BudgetSearch::NextPass(const std::vector<BlockUsage>& usages) {
  constexpr int kLastPass = 4;
  const bool has_recomputed = pass_ > 0;
  allowances_.resize(usages.size());
  absl::flat_hash_map<BufferId, int64_t> rooms;  // By arena.
  bool can_shrink = !has_recomputed;
  bool is_hopeful = !has_recomputed;
  for (int64_t i = std::ssize(usages) - 1; i >= 0; --i) {
    const auto& [arena, arena_bytes, bodies] = usages[i];
    const int64_t room = rooms.emplace(arena, budget_).first->second;
    for (const auto& [inner, beside_bytes] : bodies) {
      // A block that holds much first tries to make the room itself, since what
      // a loop's body repeats is paid for in every pass.
      const int64_t kept =
          has_recomputed || beside_bytes <= room / 16 ? beside_bytes : 0;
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
