#include "sluice/backends/lowering/memory/block_problem.h"

#include <cstddef>
#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/scheduler/hazards.h"

namespace sluice::lowering {

BlockProblem::BlockProblem(const Draft& draft, const BufferTable& buffers,
                           int64_t alignment)
    : indices(draft.temporaries) {
  problem.num_nodes = static_cast<int32_t>(draft.steps.size());
  for (const Draft::Temporary& temporary : draft.temporaries) {
    const BufferTable::Entry& buffer = buffers[temporary.buffer];
    if (buffer.place.buffer.valid()) continue;
    indices.Set(temporary.buffer, static_cast<int32_t>(temporaries.size()));
    temporaries.push_back(&temporary);
    problem.buffers.push_back({AlignedUp(buffer.bytes, alignment)});
  }
  problem.output_bytes.resize(draft.steps.size());
  std::vector<int32_t> order;
  for (int32_t i = 0; i < draft.steps.size(); ++i) {
    order.push_back(i);
    for (int32_t before : draft.steps[i].after) {
      problem.edges.push_back({before, i});
    }
    for (const Access& access : draft.notes[i].accesses) {
      const int32_t index = indices[access.buffer];
      if (index == BufferNumbers::kNone) continue;
      scheduler::Buffer& buffer = problem.buffers[index];
      if (buffer.nodes.empty()) {
        problem.output_bytes[i] += buffer.bytes;
        buffer.nodes.reserve(4);  // A writer and a few readers.
      }
      buffer.nodes.push_back(i);
    }
  }
  for (const scheduler::Edge& edge : Hazards(draft, buffers, order)) {
    problem.edges.push_back(edge);
  }
}

std::vector<scheduler::Edge> Hazards(const Draft& draft,
                                     const BufferTable& buffers,
                                     const std::vector<int32_t>& order) {
  size_t count = 0;
  for (const Draft::Note& note : draft.notes) count += note.accesses.size();
  std::vector<scheduler::Access> accesses;
  accesses.reserve(count);
  for (int32_t position = 0; position < order.size(); ++position) {
    for (const Access& access : draft.notes[order[position]].accesses) {
      const auto [buffer, offset] = buffers.Resolve({access.buffer});
      accesses.push_back({position, buffer.index(), offset + access.begin,
                          offset + access.end, access.writes});
    }
  }
  return scheduler::Hazards(accesses);
}

}  // namespace sluice::lowering
