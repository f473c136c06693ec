// How to import an ONNX op with a function of your own.

#ifndef SLUICE_PROTO_ONNX_USER_OP_H_
#define SLUICE_PROTO_ONNX_USER_OP_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/array.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/tensor.h"

namespace sluice {

struct OnnxNode {
  using Attribute =
      std::variant<int64_t, float, std::string, Array, std::vector<int64_t>,
                   std::vector<float>, std::vector<std::string>>;

  // Nothing if it is absent, or of another type.
  template <typename T>
  std::optional<T> Find(const std::string& name) const {
    const auto found = attributes.find(name);
    const T* value =
        found != attributes.end() ? std::get_if<T>(&found->second) : nullptr;
    return value != nullptr ? std::optional<T>(*value) : std::nullopt;
  }

  // One that the node leaves out is Tensor().
  std::vector<Tensor> inputs;
  std::map<std::string, Attribute> attributes;
  int output_count = 0;
  int64_t opset = 0;  // Of the op's domain; 0 if the model gives none.
};

// Returns the node's outputs. It may run several times for one node, and must
// not update the inputs.
using OnnxOp = std::function<absl::StatusOr<std::vector<Tensor>>(
    Builder& builder, const OnnxNode& node)>;

}  // namespace sluice

#endif  // SLUICE_PROTO_ONNX_USER_OP_H_
