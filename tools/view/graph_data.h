// A program's graphs, laid out, in the form that page/program.js reads.

#ifndef SLUICE_TOOLS_VIEW_GRAPH_DATA_H_
#define SLUICE_TOOLS_VIEW_GRAPH_DATA_H_

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"
#include "sluice/ir/program.h"
#include "sluice/tools/view/string_table.h"

namespace sluice::view {

// By graph. Each is there once, however many ops run it.
absl::StatusOr<nlohmann::json> GraphData(const Program& program,
                                         StringTable& strings);

}  // namespace sluice::view

#endif  // SLUICE_TOOLS_VIEW_GRAPH_DATA_H_
