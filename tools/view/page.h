// A program and its memory plan as one HTML page that needs nothing else.

#ifndef SLUICE_TOOLS_VIEW_PAGE_H_
#define SLUICE_TOOLS_VIEW_PAGE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "sluice/backends/session_options.h"
#include "sluice/ir/program.h"

namespace sluice::view {

// What a page may hold, once each call site has its own copy of its callees.
inline constexpr int64_t kMostOps = 200'000;
// Values, operands and ordering edges.
inline constexpr int64_t kMostParts = 10 * kMostOps;

// The program must be verified. The plan is that of a session with `options`.
// The curve of time against memory takes a search for each of its points.
absl::StatusOr<std::string> Page(const Program& program,
                                 const SessionOptions& options,
                                 std::string_view title,
                                 bool with_curve = false);

}  // namespace sluice::view

#endif  // SLUICE_TOOLS_VIEW_PAGE_H_
