// An access depends on the previous writer of each of its bytes, and the next
// writer depends on it. So one sweep in each direction, remembering only
// writers, finds every edge, and no list of readers is ever kept or copied.

#include "sluice/scheduler/hazards.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/types/span.h"
#include "sluice/scheduler/ancestry.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/owners.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {
namespace {

// For each space that is accessed, its positions in `accesses`.
Lists BySpace(absl::Span<const Access> accesses) {
  absl::flat_hash_map<int32_t, int32_t> numbers;
  std::vector<int32_t> lists;
  lists.reserve(accesses.size());
  for (const Access& access : accesses) {
    lists.push_back(
        numbers.try_emplace(access.space, numbers.size()).first->second);
  }
  return Lists::Collect(static_cast<int32_t>(numbers.size()), [&](auto add) {
    for (int32_t i = 0; i < lists.size(); ++i) add(lists[i], i);
  });
}

// For each access to one space, the nearest writers of its bytes in one
// direction of time.
void Sweep(absl::Span<const Access> accesses,
           absl::Span<const int32_t> positions, bool forwards,
           std::vector<Edge>& edges) {
  Owners writers;
  for (size_t i = 0; i < positions.size(); ++i) {
    const Access& access =
        accesses[positions[forwards ? i : positions.size() - 1 - i]];
    if (forwards || !access.writes) {
      writers.ForEach(access.begin, access.end, [&](int32_t writer) {
        if (writer == access.node) return;
        edges.push_back(forwards ? Edge{writer, access.node}
                                 : Edge{access.node, writer});
      });
    }
    if (access.writes) writers.Claim(access.begin, access.end, access.node);
  }
}

}  // namespace

std::vector<Edge> Hazards(absl::Span<const Access> accesses) {
  if (accesses.empty()) return {};
  CHECK(accesses.front().node >= 0 &&
        std::ranges::is_sorted(accesses, {}, &Access::node))
      << "accesses must be listed by ascending node";
  std::vector<Edge> edges;
  const Lists spaces = BySpace(accesses);
  for (int32_t space = 0; space < spaces.size(); ++space) {
    Sweep(accesses, spaces[space], /*forwards=*/true, edges);
    Sweep(accesses, spaces[space], /*forwards=*/false, edges);
  }

  const int32_t count = accesses.back().node + 1;
  const Lists predecessors = Lists::Collect(count, [&](auto add) {
                               for (Edge edge : edges)
                                 add(edge.after, edge.before);
                             }).SortedUnique();
  Ancestry ancestry(predecessors);
  Lists nearest;
  for (int32_t node = 0; node < count; ++node)
    nearest.Append(ancestry.NearestPredecessors(node));
  const Lists successors = nearest.Transposed(count);
  edges.clear();
  for (int32_t node = 0; node < count; ++node) {
    for (int32_t after : successors[node]) edges.push_back({node, after});
  }
  return edges;
}

}  // namespace sluice::scheduler
