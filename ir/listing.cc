#include "sluice/ir/listing.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/printable.h"

namespace sluice {
namespace {

std::string Definition(const Graph& graph, ValueId value) {
  return absl::StrCat("%", value, ": ", graph.type(value));
}

std::string OpLine(const Graph& graph, OpId id) {
  const Op& op = graph.op(id);
  std::vector<std::string> results;
  results.reserve(op.results.size());
  for (ValueId result : op.results)
    results.push_back(Definition(graph, result));

  std::vector<std::string> arguments;
  for (int slot = 0; slot < op.operands.size(); ++slot) {
    const bool updated = std::ranges::binary_search(op.updates, slot);
    arguments.push_back(absl::StrCat(updated ? "&%" : "%", op.operands[slot]));
  }
  for (const Attribute& attribute : op.primitive.attributes()) {
    const std::string text = internal::AttributeText(attribute);
    if (text == op.primitive.label()) continue;
    arguments.push_back(absl::StrCat(attribute.name, "=", text));
  }

  std::string line =
      absl::StrCat(absl::StrJoin(results, ", "), results.empty() ? "" : " = ",
                   graph.OpName(id), "(", absl::StrJoin(arguments, ", "), ")");
  if (op.context != ExecutionContext::kNormal) {
    absl::StrAppend(&line, " in ", NameOf(op.context));
  }
  return line;
}

void AppendBody(const Graph& graph, std::string& text) {
  auto line = [&](const auto&... pieces) {
    absl::StrAppend(&text, "  ", pieces..., "\n");
  };
  if (graph.composite) {
    std::vector<std::string> words = {Quoted(graph.composite->name)};
    for (const Attribute& attribute : graph.composite->attributes) {
      words.push_back(absl::StrCat(internal::Escaped(attribute.name), "=",
                                   internal::AttributeText(attribute)));
    }
    line("composite ", absl::StrJoin(words, ", "));
    if (graph.composite->kernel.valid())
      line("kernel in graph ", graph.composite->kernel);
  }
  if (graph.gradient) {
    line("gradient of inputs ", ShapeToString(graph.gradient->inputs),
         " in graph ", graph.gradient->graph);
  }
  for (const Graph::Input& input : graph.inputs) {
    line(Definition(graph, input.value), " = input ", Quoted(input.name),
         input.by_ref ? " by ref" : "");
  }
  for (const Graph::Data& variable : graph.variables) {
    line(Definition(graph, variable.value), " = variable ",
         Quoted(variable.name));
  }
  for (const Graph::Data& constant : graph.constants) {
    line("%", constant.value, ": ", constant.array, " = constant",
         constant.name.empty() ? "" : " " + Quoted(constant.name));
  }
  std::vector<std::vector<OpId>> predecessors(graph.ops.size());
  for (const auto& [before, after] : graph.edges) {
    predecessors[after.index()].push_back(before);
  }
  for (int i = 0; i < graph.ops.size(); ++i) {
    line(OpLine(graph, OpId(i)), predecessors[i].empty() ? "" : " after #",
         absl::StrJoin(predecessors[i], ", #"));
  }
  for (const Graph::Output& output : graph.outputs) {
    line("output ", Quoted(output.name), " = %", output.value);
  }
}

}  // namespace

std::string internal::AttributeText(const Attribute& attribute) {
  return std::visit(
      absl::Overload{
          [](int64_t number) { return absl::StrCat(number); },
          [](const std::vector<int64_t>& list) { return ShapeToString(list); },
          [](const std::string& text) { return internal::Escaped(text); }},
      attribute.value);
}

std::string Listing(const Program& program) {
  std::string text;
  for (int i = 0; i < program.graphs.size(); ++i) {
    const Graph& graph = program.graphs[i];
    absl::StrAppend(&text, "graph ", i, " ", Quoted(graph.name), " {\n");
    AppendBody(graph, text);
    absl::StrAppend(&text, "}\n");
  }
  for (const auto& [name, entry] : program.entry_points) {
    absl::StrAppend(&text, "entry point ", Quoted(name), "\n", Listing(entry));
  }
  return text;
}

}  // namespace sluice
