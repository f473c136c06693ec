// Lets a late weight be fetched while the one before it is still in use.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_FETCH_AHEAD_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_FETCH_AHEAD_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/backends/lowering/select/draft.h"
#include "sluice/scheduler/problem.h"

namespace sluice::lowering {

// The lifetimes of `order`, but each fetched copy begins with the last step
// before it that used another. It then shares no bytes with that step, and so
// need not wait for it. Nothing if that changes no lifetime.
std::optional<std::vector<scheduler::Lifetime>> LifetimesFetchingAhead(
    const Draft& draft, const scheduler::Problem& problem,
    const std::vector<int32_t>& order);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_FETCH_AHEAD_H_
