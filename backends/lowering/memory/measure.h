// The figures of an ordered block: its peak and bounds, its cost, and why.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_MEASURE_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_MEASURE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "sluice/backends/lowering/memory/arrange.h"
#include "sluice/backends/lowering/memory/block_problem.h"
#include "sluice/backends/lowering/memory/placement.h"
#include "sluice/scheduler/order.h"

namespace sluice::lowering {

// Fills in result.footprint, whose arena_bytes are known, and
// result.beside_bodies. The temporaries must have their places.
absl::Status Measure(const Draft& draft, const BlockProblem& posed,
                     const scheduler::Ordering& ordering,
                     const BodyFootprints& bodies, const BufferTable& buffers,
                     const ArrangeOptions& options, Arrangement& result);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_MEASURE_H_
