// Finds the updates that nothing can ever read, which are most likely mistakes.

#ifndef SLUICE_OPS_INTERNAL_UNREAD_UPDATES_H_
#define SLUICE_OPS_INTERNAL_UNREAD_UPDATES_H_

#include <string>
#include <vector>

#include "sluice/ops/internal/state.h"

namespace sluice::internal {

// Of the current graph, as if it ended here: one for each line that made any.
std::vector<std::string> WarningsOfUnreadUpdates(BuilderState& builder);

// Logs those that this process has not logged before.
void LogWarnings(const std::vector<std::string>& warnings);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_UNREAD_UPDATES_H_
