// Programs that need late weights to fit a small total, and such totals.

#ifndef SLUICE_TESTS_BACKENDS_LATE_WEIGHTS_CASES_H_
#define SLUICE_TESTS_BACKENDS_LATE_WEIGHTS_CASES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/memory_report.h"
#include "sluice/tests/conformance/case.h"

namespace sluice::conformance {

// Tables behind random casts and views, which are looked up, sliced or read
// whole: in the main graph, in bodies and in every execution context. Indices
// may be negative or out of range. It is exact.
Case TablesCase(uint64_t seed);

// Layers of `width` by `width` weights, between a lookup in a table of `words`
// rows and, if it is `tied`, a product with the same table. It is exact.
Case LayersCase(int64_t words, int64_t width, int layers, bool tied = false);

// The bytes that a refusal says are needed.
int64_t BytesNamedBy(const absl::Status& refusal);

// The least total that a refusal names, and then `count` random ones from there
// to what the program takes with no cap.
std::vector<int64_t> RandomTotals(
    absl::FunctionRef<absl::StatusOr<MemoryReport>(std::optional<int64_t>)>
        plan,
    int count, uint64_t seed);

}  // namespace sluice::conformance

#endif  // SLUICE_TESTS_BACKENDS_LATE_WEIGHTS_CASES_H_
