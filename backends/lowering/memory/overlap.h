// Puts the collectives of a draft in a line, and lets each run beside other
// steps.
//
// Until here a collective is one step, so that no repeat comes between its two
// ends. Their line is the order of the draft, which is the same on all
// replicas.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_OVERLAP_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_OVERLAP_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "sluice/backends/lowering/select/draft.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/overlap.h"
#include "sluice/scheduler/pack.h"

namespace sluice::lowering {

inline constexpr int32_t kNoSource = -1;

// Follows each collective with a step that finishes it, and keeps `sources`,
// which is by step, in line. A new step has kNoSource.
std::vector<scheduler::Transfer> AddFinishes(Draft& draft,
                                             std::vector<int32_t>& sources);

// Changes the order and its packing, as far as the arena then stays within
// `room`, or does not grow.
absl::Status OverlapTransfers(const Draft& draft,
                              const scheduler::Problem& problem,
                              const std::vector<scheduler::Transfer>& transfers,
                              int64_t room, scheduler::Effort effort,
                              scheduler::Ordering& ordering,
                              scheduler::Packing& packing);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_OVERLAP_H_
