#include "sluice/ir/entry_points.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::internal {
namespace {

absl::StatusOr<bool> AreEqual(const Array& a, const Array& b) {
  if (a.type() != b.type()) return false;
  if (Deferred::Identity(a) == Deferred::Identity(b)) return true;
  SLUICE_ASSIGN_OR_RETURN(const Array first, Deferred::InMemory(a));
  SLUICE_ASSIGN_OR_RETURN(const Array second, Deferred::InMemory(b));
  return first == second;
}

}  // namespace

absl::StatusOr<const Program*> FindEntryPoint(const Program& program,
                                              std::string_view name) {
  if (name.empty()) return &program;
  const auto found = program.entry_points.find(std::string(name));
  if (found != program.entry_points.end()) return &found->second;
  return NoEntryPoint(name, EntryPointNames(program));
}

absl::Status NoEntryPoint(std::string_view name,
                          const std::vector<std::string>& known) {
  const auto quote = [](std::string* text, const std::string& each) {
    *text += Quoted(each);
  };
  return InvalidArgument(
      "the program has no entry point ", Quoted(name),
      "; its entry points are: ",
      known.empty() ? "none" : absl::StrJoin(known, ", ", quote));
}

std::vector<std::string> EntryPointNames(const Program& program) {
  std::vector<std::string> names;
  names.reserve(program.entry_points.size());
  for (const auto& [name, entry] : program.entry_points) names.push_back(name);
  return names;
}

absl::StatusOr<std::vector<Graph::Data>> SharedVariables(
    const Program& program) {
  std::vector<Graph::Data> variables = program.main().variables;
  absl::flat_hash_map<std::string, size_t> places;
  for (size_t i = 0; i < variables.size(); ++i) places[variables[i].name] = i;
  for (const auto& [name, entry] : program.entry_points) {
    for (const Graph::Data& variable : entry.main().variables) {
      const auto [place, is_new] =
          places.emplace(variable.name, variables.size());
      if (is_new) variables.push_back(variable);
      const Array& first = variables[place->second].array;
      SLUICE_ASSIGN_OR_RETURN(const bool agrees,
                              AreEqual(first, variable.array));
      if (agrees) continue;
      return InvalidArgument("entry point ", Quoted(name), ", variable ",
                             Quoted(variable.name), ": it starts as ",
                             variable.array, ", but elsewhere as ", first);
    }
  }
  return variables;
}

}  // namespace sluice::internal
