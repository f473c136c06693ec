#include "sluice/transforms/debug/sightings.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/errors.h"
#include "sluice/transforms/debug/reporter.h"

namespace sluice::transforms {
namespace {

// A named input, variable or constant is seen as the run first reads it.
void FindSource(const Graph& graph, std::string_view name,
                std::vector<Sighting>& found) {
  ValueId source;
  const auto search = [&](const auto& list) {
    for (const auto& entry : list) {
      if (entry.name == name) source = entry.value;
    }
  };
  search(graph.inputs);
  search(graph.variables);
  search(graph.constants);
  if (!source.valid()) return;
  const std::vector<ValueId> first_versions = FirstVersions(graph);
  for (const Op& op : graph.ops) {
    if (op.context != ExecutionContext::kNormal) continue;
    for (const ValueId operand : op.operands) {
      if (first_versions[operand.index()] != source) continue;
      found.push_back({&graph, &op, operand, true});
      return;
    }
  }
}

// An output is seen as the op that makes it ends.
bool FindOutput(const Graph& graph, std::string_view name,
                std::vector<Sighting>& found) {
  const auto output =
      std::ranges::find(graph.outputs, name, &Graph::Output::name);
  if (output == graph.outputs.end()) return false;
  const OpId producer = Producers(graph)[output->value.index()];
  if (producer.valid())
    found.push_back({&graph, &graph.op(producer), output->value});
  return producer.valid();
}

// The op of this name, or else the last one in this scope.
const Op* FindOp(const Graph& graph, std::string_view name) {
  const std::string_view scope = absl::StripPrefix(name, "/");
  const bool has_number = name.find('#') != std::string_view::npos;
  const Op* last = nullptr;
  for (int i = 0; i < graph.ops.size(); ++i) {
    const Op& op = graph.ops[i];
    if (has_number && graph.OpName(OpId(i)) == name) return &op;
    std::string_view rest = op.scope;
    if (!scope.empty() && absl::ConsumePrefix(&rest, scope) &&
        (rest.empty() || rest.starts_with('/')) && !op.results.empty()) {
      last = &op;
    }
  }
  return last;
}

void FindInGraph(const Graph& graph, std::string_view name,
                 std::vector<Sighting>& found) {
  const Op* op = FindOp(graph, name);
  if (op == nullptr) {
    if (!FindOutput(graph, name, found)) FindSource(graph, name, found);
    return;
  }
  const size_t outputs = op->results.size() - op->updates.size();
  for (size_t i = 0; i < (outputs > 0 ? outputs : op->results.size()); ++i)
    found.push_back({&graph, op, op->results[i]});
}

}  // namespace

absl::StatusOr<std::vector<Sighting>> FindSightings(const Program& program,
                                                    std::string_view name) {
  if (name.empty()) return InvalidArgument("an empty name cannot be watched");
  const std::vector<bool> is_seen =
      internal::ReachedGraphs(program, internal::Reach::kOutsideComposites);
  const std::vector<bool> silent = SilentGraphs(program);
  std::vector<Sighting> found;
  for (size_t i = 0; i < is_seen.size(); ++i) {
    if (!is_seen[i]) continue;
    const Graph& graph = program.graphs[i];
    const size_t before = found.size();
    if (std::string_view own = name;
        absl::ConsumePrefix(&own, graph.name + ":"))
      FindInGraph(graph, own, found);
    if (found.size() == before) FindInGraph(graph, name, found);
    if (found.size() == before) continue;
    // What a subgraph takes under the name of its argument is that argument.
    if (before > 0 && found[0].is_operand && found.back().is_operand) {
      found.resize(before);
    } else if (found[0].graph->name != graph.name) {
      return InvalidArgument(
          Quoted(name), " is in several graphs; watch ",
          Quoted(absl::StrCat(found[0].graph->name, ":", name)), " or ",
          Quoted(absl::StrCat(graph.name, ":", name)));
    } else if (silent[i] || !Reporter::CanReport(*found.back().op)) {
      return InvalidArgument(
          Quoted(name), " cannot be watched: it is computed outside a run, or ",
          "in a call beside an ordering edge that goes backwards");
    }
  }
  return found;
}

}  // namespace sluice::transforms
