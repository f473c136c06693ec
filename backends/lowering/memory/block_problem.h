// A draft as the scheduler sees it: nodes, edges, and buffers with sizes.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_BLOCK_PROBLEM_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_BLOCK_PROBLEM_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/memory/buffer_numbers.h"
#include "sluice/backends/lowering/select/buffer_table.h"
#include "sluice/backends/lowering/select/draft.h"
#include "sluice/scheduler/problem.h"

namespace sluice::lowering {

struct BlockProblem {
  // Node i is step i of the draft, which must outlive this.
  BlockProblem(const Draft& draft, const BufferTable& buffers,
               int64_t alignment);

  scheduler::Problem problem;
  // The temporary behind each of the problem's buffers, and the reverse.
  std::vector<const Draft::Temporary*> temporaries;
  BufferNumbers indices;
};

// Between positions in `order`, wherever the buffers are placed by now.
std::vector<scheduler::Edge> Hazards(const Draft& draft,
                                     const BufferTable& buffers,
                                     const std::vector<int32_t>& order);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_BLOCK_PROBLEM_H_
