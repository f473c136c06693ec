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

// For each node, the nearest writers of its bytes in one direction of time.
void Sweep(absl::Span<const Access> accesses, bool forwards,
           std::vector<Edge>& edges) {
  absl::flat_hash_map<int32_t, Owners> writers;
  for (size_t i = 0; i < accesses.size(); ++i) {
    const Access& access = accesses[forwards ? i : accesses.size() - 1 - i];
    Owners& space = writers[access.space];
    if (forwards || !access.writes) {
      space.ForEach(access.begin, access.end, [&](int32_t writer) {
        if (writer == access.node) return;
        edges.push_back(forwards ? Edge{writer, access.node}
                                 : Edge{access.node, writer});
      });
    }
    if (access.writes) space.Claim(access.begin, access.end, access.node);
  }
}

}  // namespace

std::vector<Edge> Hazards(absl::Span<const Access> accesses) {
  if (accesses.empty()) return {};
  CHECK(accesses.front().node >= 0 &&
        std::ranges::is_sorted(accesses, {}, &Access::node))
      << "accesses must be listed by ascending node";
  std::vector<Edge> edges;
  Sweep(accesses, /*forwards=*/true, edges);
  Sweep(accesses, /*forwards=*/false, edges);
  SortUnique(edges);

  const int32_t count = accesses.back().node + 1;
  const Lists predecessors = Lists::Collect(count, [&](auto add) {
    for (Edge edge : edges) add(edge.after, edge.before);
  });
  Ancestry ancestry(predecessors);
  edges.clear();
  for (int32_t node = 0; node < count; ++node) {
    for (int32_t before : ancestry.NearestPredecessors(node)) {
      edges.push_back({before, node});
    }
  }
  std::ranges::sort(edges);
  return edges;
}

}  // namespace sluice::scheduler
