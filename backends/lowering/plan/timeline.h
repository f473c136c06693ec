// What is in the arena at each step of a block, for drawing a plan.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_TIMELINE_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_TIMELINE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sluice/ir/tensor_type.h"

namespace sluice::lowering {

struct Timeline;

// Of blocks that use the same bytes at different times.
using Timelines = std::vector<std::shared_ptr<const Timeline>>;

struct Timeline {
  struct StepUsage {
    std::string step;  // As Step::name.
    int64_t live_bytes = 0;
  };

  // A temporary, which is live from the first step that uses it to the last.
  struct Allocation {
    int64_t offset = 0;  // Within the block's part of the arena.
    int64_t bytes = 0;
    std::optional<TensorType> type;  // None for a workspace, or for bodies.
    std::vector<int32_t> writers;    // Positions in `scheduled`, ascending.
    std::vector<int32_t> readers;
    Timelines bodies;  // If it holds the temporaries of a control step.
  };

  struct Collective {
    int32_t start = 0;  // Positions in `scheduled`.
    int32_t finish = 0;
    std::string what;
    int64_t sent_bytes = 0;
  };

  std::vector<StepUsage> scheduled;
  // The same steps in creation order: the position of each in `scheduled`, and
  // the bytes that would be live.
  std::vector<int32_t> created;
  std::vector<int64_t> created_live_bytes;
  std::vector<Allocation> allocations;
  std::vector<Collective> collectives;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_TIMELINE_H_
