#include "sluice/backends/lowering/select/steps/unpacked.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/ir/deferred.h"

namespace sluice::lowering {
namespace {

using internal::Deferred;

// What may be in memory twice: for good, and while a session is created.
constexpr int64_t kMostDoubledBytes = int64_t{8} << 20;
constexpr int64_t kMostStagedBytes = int64_t{32} << 20;

}  // namespace

UnpackedConstants::UnpackedConstants(const FlatProgram& program) {
  for (const std::optional<FlatContext>& context : program.contexts) {
    if (context) AddTables(context->graph, {});
  }
  AddOversized(*program.source);
}

bool UnpackedConstants::Contains(const Array* constant) const {
  return constant != nullptr &&
         identities_.contains(Deferred::Identity(*constant));
}

// A lookup needs its table as it is: an embedding that is tied to a head.
void UnpackedConstants::AddTables(const FlatGraph& graph,
                                  const std::vector<const Array*>& held) {
  std::vector<const Array*> large(
      graph.types.size());  // By value, views included.
  for (int i = 0; i < held.size(); ++i)
    large[graph.inputs[i].index()] = held[i];
  for (const auto& [value, array] : graph.constants) {
    if (array->type().byte_size() > kMostDoubledBytes)
      large[value.index()] = array;
  }
  for (const FlatOp& op : graph.ops) {
    for (const FlatBody& body : op.bodies) {
      std::vector<const Array*> inputs(body.graph.inputs.size());
      for (size_t i = body.feeds.size(), slot = body.first_slot;
           i < inputs.size() && slot < op.operands.size(); ++i, ++slot) {
        inputs[i] = large[op.operands[slot].index()];
      }
      AddTables(body.graph, inputs);
    }
    const Array* table =
        op.operands.empty() ? nullptr : large[op.operands[0].index()];
    if (table == nullptr) continue;
    if (op.traits.first == FirstOperand::kIndexed)
      identities_.insert(Deferred::Identity(*table));
    if (op.traits.kind == OpClass::kView ||
        op.traits.kind == OpClass::kAxisMove)
      large[op.results[0].index()] = table;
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
