#include "sluice/backends/lowering/select/steps/unpacked.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ir/deferred.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

using internal::Deferred;

// What may be in memory twice: for good, and while a session is created.
constexpr int64_t kMostDoubledBytes = int64_t{8} << 20;
constexpr int64_t kMostStagedBytes = int64_t{32} << 20;

}  // namespace

UnpackedConstants::UnpackedConstants(const Program& program) {
  for (const Graph& graph : program.graphs) AddTables(graph);
  AddOversized(program);
}

bool UnpackedConstants::Contains(const Array* constant) const {
  return constant != nullptr &&
         identities_.contains(Deferred::Identity(*constant));
}

// A gather needs its table as it is: an embedding that is tied to a head.
void UnpackedConstants::AddTables(const Graph& graph) {
  absl::flat_hash_map<ValueId, const void*> large;
  for (const Graph::Data& constant : graph.constants) {
    if (constant.array.type().byte_size() <= kMostDoubledBytes) continue;
    large[constant.value] = Deferred::Identity(constant.array);
  }
  for (const Op& op : graph.ops) {
    if (op.operands.empty() || !large.contains(op.operands[0])) continue;
    const void* source = large[op.operands[0]];
    if (op.primitive.As<prim::Gather>()) identities_.insert(source);
    if (op.primitive.As<prim::Reshape>()) large[op.results[0]] = source;
  }
}

// Constants are read from their file and packed one at a time, largest first.
// Each passes through memory that the smaller ones will take later. One that is
// too large for that would raise the process's peak, so it is not packed.
void UnpackedConstants::AddOversized(const Program& program) {
  absl::flat_hash_set<const void*> seen;
  std::vector<std::pair<int64_t, const void*>> constants;
  for (const Graph& graph : program.graphs) {
    for (const Graph::Data& constant : graph.constants) {
      const void* identity = Deferred::Identity(constant.array);
      if (!Deferred::Is(constant.array) || !seen.insert(identity).second) {
        continue;
      }
      constants.emplace_back(constant.array.type().byte_size(), identity);
    }
  }
  std::ranges::stable_sort(constants, {},
                           [](const auto& constant) { return constant.first; });
  int64_t room = kMostStagedBytes;
  for (const auto& [bytes, identity] : constants) {
    if (bytes > room) identities_.insert(identity);
    room += bytes;
  }
}

}  // namespace sluice::lowering
