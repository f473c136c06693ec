// Tells why a budget cannot be met.

#ifndef SLUICE_BACKENDS_LOWERING_BUDGET_REFUSAL_H_
#define SLUICE_BACKENDS_LOWERING_BUDGET_REFUSAL_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "sluice/backends/memory_report.h"

namespace sluice::lowering {

// Names the step and the largest tensors.
std::string DescribePeak(const PeakExplanation& why);

// Says what sets the smallest arena found, and ends in "needs N bytes".
absl::Status Refusal(int64_t budget, const MemoryReport& smallest);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_BUDGET_REFUSAL_H_
