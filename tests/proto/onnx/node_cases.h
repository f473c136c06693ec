// The onnx package's node cases, each of which is a folder.

#ifndef SLUICE_TESTS_PROTO_ONNX_NODE_CASES_H_
#define SLUICE_TESTS_PROTO_ONNX_NODE_CASES_H_

#include <filesystem>
#include <set>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

inline std::set<std::filesystem::path> NodeCaseFolders() {
  return {std::filesystem::directory_iterator(SLUICE_ONNX_NODE_CASES),
          std::filesystem::directory_iterator()};
}

// `kind` is "input" or "output".
inline std::filesystem::path NodeCaseTensor(const std::filesystem::path& folder,
                                            const char* kind, int index) {
  return folder / "test_data_set_0" / absl::StrCat(kind, "_", index, ".pb");
}

struct NodeCase {
  Model model;
  OnnxOptions options;  // With its inputs.
  Program program;
};

inline absl::StatusOr<NodeCase> ImportNodeCase(
    const std::filesystem::path& folder) {
  NodeCase found;
  SLUICE_ASSIGN_OR_RETURN(found.model, ReadModel(folder / "model.onnx"));
  for (int i = 0; i < found.model.graph.inputs.size(); ++i) {
    const InputInfo& input = found.model.graph.inputs[i];
    if (!input.dtype.ok()) continue;
    SLUICE_ASSIGN_OR_RETURN(found.options.inputs[input.name],
                            ReadOnnxTensor(NodeCaseTensor(folder, "input", i)));
  }
  SLUICE_ASSIGN_OR_RETURN(found.program,
                          ImportOnnx(folder / "model.onnx", found.options));
  return found;
}

}  // namespace sluice::onnx

#endif  // SLUICE_TESTS_PROTO_ONNX_NODE_CASES_H_
