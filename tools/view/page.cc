#include "sluice/tools/view/page.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_replace.h"
#include "nlohmann/json.hpp"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tools/view/graph_data.h"
#include "sluice/tools/view/memory_data.h"
#include "sluice/tools/view/string_table.h"

namespace sluice::view {
namespace {

// Defines kHtml, kStyle and kScript, from the folder page/.
#include "tools/view/page_sources.inc"

absl::Status CheckSize(const Program& program) {
  struct Size {
    int64_t ops = 0;
    int64_t parts = 0;
  };
  const size_t count = program.graphs.size();
  std::vector<Size> sizes(count);
  Size unexpanded;
  // Callees come before their callers, and the main graph, last, calls any.
  for (size_t i = 1; i <= count; ++i) {
    const Graph& graph = program.graphs[i % count];
    Size& size = sizes[i % count];
    size = {std::ssize(graph.ops), std::ssize(graph.values) +
                                       std::ssize(graph.edges) +
                                       std::ssize(graph.outputs)};
    for (const Op& op : graph.ops) size.parts += std::ssize(op.operands);
    unexpanded.ops += size.ops;
    unexpanded.parts += size.parts;
    for (const Op& op : graph.ops) {
      for (GraphId callee : op.primitive.callees()) {
        size.ops += sizes[callee.index()].ops;
        size.parts += sizes[callee.index()].parts;
      }
    }
    for (const Size& reached : {size, unexpanded}) {
      if (reached.ops <= kMostOps && reached.parts <= kMostParts) continue;
      return ResourceExhausted(
          "the program is too large to draw: a page holds ", kMostOps,
          " ops and ", kMostParts,
          " values, operands and ordering edges, after inlining");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> Page(const Program& program,
                                 const SessionOptions& options,
                                 std::string_view title, bool with_curve) {
  SLUICE_RETURN_IF_ERROR(CheckSize(program));
  StringTable strings;
  nlohmann::json data = {{"title", strings(title)}};
  SLUICE_ASSIGN_OR_RETURN(data["plan"],
                          MemoryData(program, options, with_curve, strings));
  SLUICE_ASSIGN_OR_RETURN(data["graphs"], GraphData(program, strings));
  data["strings"] = strings.list();
  // Without a "<", nothing in the data can end its element or open a comment.
  const std::string json = absl::StrReplaceAll(data.dump(), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(
      kHtml,
      {{"{{style}}", kStyle}, {"{{script}}", kScript}, {"{{data}}", json}});
}

}  // namespace sluice::view
