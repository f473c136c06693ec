#include "sluice/backends/session/checkpoint.h"

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/safetensors.h"
#include "sluice/proto/tensor_files.h"

namespace sluice::checkpoint {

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

absl::StatusOr<std::vector<Array>> Open(absl::Span<const NamedType> variables,
                                        const std::filesystem::path& path) {
  SLUICE_ASSIGN_OR_RETURN(auto tensors, LoadSafetensors(path));
  std::vector<Array> values;
  std::vector<std::string> faults;
  for (const auto& [name, type] : variables) {
    auto found = tensors.extract(name);
    if (found.empty()) {
      faults.push_back(absl::StrCat(Quoted(name), " is missing"));
    } else if (found.mapped().type() != type) {
      faults.push_back(absl::StrCat(Quoted(name), " must be ", type,
                                    ", but is ", found.mapped().type()));
    } else {
      values.push_back(std::move(found.mapped()));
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

}  // namespace sluice::checkpoint
