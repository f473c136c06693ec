// A program's plan, in the form that page/plan.js reads.
//
// All blocks go on one time axis: the execution contexts in turn, and each body
// once, after the step that runs it.

#ifndef SLUICE_TOOLS_VIEW_MEMORY_DATA_H_
#define SLUICE_TOOLS_VIEW_MEMORY_DATA_H_

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"
#include "sluice/backends/session_options.h"
#include "sluice/ir/program.h"
#include "sluice/tools/view/string_table.h"

namespace sluice::view {

absl::StatusOr<nlohmann::json> MemoryData(const Program& program,
                                          const SessionOptions& options,
                                          bool with_curve,
                                          StringTable& strings);

}  // namespace sluice::view

#endif  // SLUICE_TOOLS_VIEW_MEMORY_DATA_H_
