// What an ONNX file says about itself, whether or not it can be imported.

#ifndef SLUICE_PROTO_ONNX_DESCRIPTION_H_
#define SLUICE_PROTO_ONNX_DESCRIPTION_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/program_family.h"

namespace sluice {

struct OnnxDescription {
  struct Value {
    std::string name;
    // As the standard writes it: "tensor(float)" or "seq(tensor(int64))".
    std::string type;
    // Nothing if the rank is unknown. An unknown extent may have an empty name.
    std::optional<SymbolicShape> shape;
  };

  std::vector<Value> inputs;  // Without those that have an initializer.
  std::vector<Value> outputs;

  std::string producer_name;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::string graph_name;
  std::string graph_description;
  std::map<std::string, std::string> metadata;

  // The inputs that have an initializer, and are imported as constants.
  std::vector<std::string> initialized_inputs;
};

// It reads no weights.
absl::StatusOr<OnnxDescription> DescribeOnnx(const std::filesystem::path& path);

}  // namespace sluice

#endif  // SLUICE_PROTO_ONNX_DESCRIPTION_H_
