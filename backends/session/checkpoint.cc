#include "sluice/backends/session/checkpoint.h"

#include <cstddef>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/backends/session/replicas/pieces.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/safetensors.h"
#include "sluice/proto/tensor_files.h"

namespace sluice::checkpoint {
namespace {

// A value for each variable. No tensor may be left over.
absl::StatusOr<std::vector<NamedArray>> ValuesFor(
    absl::Span<const NamedType> variables, std::map<std::string, Array> tensors,
    const std::filesystem::path& path) {
  std::vector<NamedArray> values;
  std::vector<std::string> faults;
  for (const auto& [name, type] : variables) {
    auto found = tensors.extract(name);
    if (found.empty()) {
      faults.push_back(absl::StrCat(Quoted(name), " is missing"));
    } else if (found.mapped().type() != type) {
      faults.push_back(absl::StrCat(Quoted(name), " must be ", type,
                                    ", but is ", found.mapped().type()));
    } else {
      values.push_back({name, std::move(found.mapped())});
    }
  }
  for (const auto& [name, unused] : tensors) {
    faults.push_back(absl::StrCat(Quoted(name), " is no variable"));
  }
  if (faults.empty()) return values;

  constexpr size_t kShownFaults = 8;
  if (const size_t count = faults.size(); count > kShownFaults) {
    faults.resize(kShownFaults);
    faults.push_back(absl::StrCat("and ", count - kShownFaults, " more"));
  }
  return InvalidArgument(
      Quoted(path.native()),
      ": is no checkpoint of this program: ", absl::StrJoin(faults, "; "));
}

// The file's tensors, as one replica sees them.
absl::StatusOr<std::map<std::string, Array>> LoadFor(
    int replica, absl::Span<const NamedType> variables,
    const std::filesystem::path& path) {
  SLUICE_ASSIGN_OR_RETURN(auto tensors, LoadSafetensors(path));
  for (const NamedType& variable : variables) {
    const auto copies = tensors.find(CopiesOf(variable, 1).name);
    const auto first = tensors.find(variable.name);
    if (copies == tensors.end() || first == tensors.end()) continue;
    const TensorType& type = copies->second.type();
    const int64_t rows = type.rank() > 0 ? type.shape[0] : 0;
    if (rows == 0 ||
        type != CopiesOf({variable.name, first->second.type()}, rows).type)
      continue;
    SLUICE_ASSIGN_OR_RETURN(
        first->second,
        PieceOf(copies->second, first->second.type(), replica % rows));
    tensors.erase(copies);
  }
  return tensors;
}

}  // namespace

absl::StatusOr<std::vector<NamedType>> Listed(
    absl::Span<const NamedType> variables,
    absl::Span<const std::string> names) {
  std::vector<NamedType> listed;
  for (const std::string& name : std::set(names.begin(), names.end())) {
    SLUICE_ASSIGN_OR_RETURN(const int index,
                            arguments::IndexOf("variable", variables, name));
    listed.push_back(variables[index]);
  }
  return listed;
}

NamedType CopiesOf(const NamedType& variable, int64_t replicas) {
  return {"sluice.replicas/" + variable.name,
          {variable.type.dtype, {replicas, variable.type.element_count()}}};
}

absl::Status Save(absl::Span<const NamedType> variables,
                  absl::FunctionRef<absl::StatusOr<Array>(int)> read,
                  const std::filesystem::path& path) {
  std::map<std::string, TensorType> types;
  std::map<std::string, int> indices;
  for (int i = 0; i < variables.size(); ++i) {
    types[variables[i].name] = variables[i].type;
    indices[variables[i].name] = i;
  }
  return StreamSafetensors(
      types, [&](const std::string& name) { return read(indices[name]); },
      path);
}

absl::StatusOr<std::vector<NamedArray>> Open(
    absl::Span<const NamedType> variables, const std::filesystem::path& path,
    int replica) {
  SLUICE_ASSIGN_OR_RETURN(auto tensors, LoadFor(replica, variables, path));
  return ValuesFor(variables, std::move(tensors), path);
}

absl::StatusOr<std::vector<NamedArray>> OpenPart(
    absl::Span<const NamedType> variables, absl::Span<const std::string> listed,
    const std::filesystem::path& path, int replica) {
  for (const std::string& name : listed) {
    SLUICE_RETURN_IF_ERROR(
        arguments::IndexOf("variable", variables, name).status());
  }
  SLUICE_ASSIGN_OR_RETURN(auto tensors, LoadFor(replica, variables, path));
  const std::set<std::string_view> names(listed.begin(), listed.end());
  std::vector<NamedType> wanted;
  std::map<std::string, Array> found;
  for (const NamedType& variable : variables) {
    if (listed.empty() ? !tensors.contains(variable.name)
                       : !names.contains(variable.name))
      continue;
    wanted.push_back(variable);
    found.insert(tensors.extract(variable.name));
  }
  if (!wanted.empty()) return ValuesFor(wanted, std::move(found), path);
  return InvalidArgument(Quoted(path.native()),
                         ": has none of this program's variables");
}

}  // namespace sluice::checkpoint
