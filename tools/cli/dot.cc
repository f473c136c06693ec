#include "sluice/tools/cli/dot.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

// Graphviz reads escapes and HTML entities even inside quotes.
std::string Label(const auto&... pieces) {
  constexpr size_t kLongest = 1000;
  std::string text = absl::StrCat(pieces...);
  if (text.size() > kLongest) text.replace(kLongest, text.size(), "...");
  return absl::StrCat(
      "label=\"",
      absl::StrReplaceAll(
          Printable(text),
          {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}, {"\n", "\\n"}}),
      "\"");
}

std::string OpLabel(const Program& program, const Op& op, int index) {
  std::string text = absl::StrCat(op.scope, op.scope.empty() ? "" : "/",
                                  op.primitive.label(), "#", index);
  for (GraphId callee : op.primitive.callees()) {
    absl::StrAppend(&text, "\ngraph ", callee, " ", program.graph(callee).name);
  }
  if (op.context != ExecutionContext::kNormal) {
    absl::StrAppend(&text, "\nin ", NameOf(op.context));
  }
  return Label(text);
}

void AppendCluster(const Program& program, GraphId id, std::string& dot) {
  const Graph& graph = program.graph(id);
  const auto line = [&](const auto&... pieces) {
    absl::StrAppend(&dot, "    ", pieces..., ";\n");
  };
  const auto node = [&](std::string_view kind, int index) {
    return absl::StrCat("g", id, "_", kind, index);
  };
  std::vector<std::string> makers(graph.values.size());
  const auto source = [&](std::string_view kind, const auto& port) {
    const std::string& name = makers[port.value.index()] =
        node("value", port.value.index());
    line(name, " [shape=ellipse, ", Label(kind, " ", port.name), "]");
  };
  const auto flow = [&](ValueId value, const std::string& user, bool updated) {
    line(makers[value.index()], " -> ", user, " [", Label(graph.type(value)),
         updated ? ", style=bold]" : "]");
  };

  line(Label("graph ", id, " ", graph.name));
  for (const auto& input : graph.inputs) source("input", input);
  for (const auto& variable : graph.variables) source("variable", variable);
  for (const auto& constant : graph.constants) source("constant", constant);
  for (int i = 0; i < graph.ops.size(); ++i) {
    const Op& op = graph.ops[i];
    line(node("op", i), " [", OpLabel(program, op, i), "]");
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      flow(op.operands[slot], node("op", i),
           std::ranges::binary_search(op.updates, slot));
    }
    for (ValueId result : op.results) makers[result.index()] = node("op", i);
  }
  for (const auto& [before, after] : graph.edges) {
    line(node("op", before.index()), " -> ", node("op", after.index()),
         " [style=dashed, color=red]");
  }
  for (int i = 0; i < graph.outputs.size(); ++i) {
    line(node("output", i), " [shape=ellipse, peripheries=2, ",
         Label("output ", graph.outputs[i].name), "]");
    flow(graph.outputs[i].value, node("output", i), false);
  }
}

}  // namespace

std::string ToDot(const Program& program) {
  std::string dot = "digraph program {\n  node [shape=box];\n";
  for (int i = 0; i < program.graphs.size(); ++i) {
    absl::StrAppend(&dot, "  subgraph cluster_", i, " {\n");
    AppendCluster(program, GraphId(i), dot);
    dot += "  }\n";
  }
  return dot + "}\n";
}

}  // namespace sluice::cli
