#include "sluice/proto/onnx/description.h"

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/file.h"
#include "sluice/proto/onnx/onnx.pb.h"
#include "sluice/proto/onnx/strip_weights.h"

namespace sluice {
namespace onnx {
namespace {

std::string StandardTypeName(const wire::TypeProto& type) {
  const auto element = [](int code) {
    return absl::AsciiStrToLower(wire::TensorProto::DataType_Name(code));
  };
  if (type.has_sequence_type())
    return absl::StrCat(
        "seq(", StandardTypeName(type.sequence_type().elem_type()), ")");
  if (type.has_optional_type())
    return absl::StrCat(
        "optional(", StandardTypeName(type.optional_type().elem_type()), ")");
  if (type.has_map_type()) {
    return absl::StrCat("map(", element(type.map_type().key_type()), ",",
                        StandardTypeName(type.map_type().value_type()), ")");
  }
  if (type.has_sparse_tensor_type())
    return absl::StrCat("sparse_tensor(",
                        element(type.sparse_tensor_type().elem_type()), ")");
  return absl::StrCat("tensor(", element(type.tensor_type().elem_type()), ")");
}

OnnxDescription::Value DescribeValue(const wire::ValueInfoProto& proto) {
  OnnxDescription::Value value = {proto.name(), StandardTypeName(proto.type())};
  if (!proto.type().tensor_type().has_shape()) return value;
  SymbolicShape& shape = value.shape.emplace();
  for (const auto& dim : proto.type().tensor_type().shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      shape.emplace_back(dim.dim_value());
    } else {
      shape.emplace_back(dim.dim_param());
    }
  }
  return value;
}

}  // namespace
}  // namespace onnx

absl::StatusOr<OnnxDescription> DescribeOnnx(
    const std::filesystem::path& path) {
  SLUICE_ASSIGN_OR_RETURN(const MappedFile file,
                          MappedFile::Open(path.native()));
  const std::optional<std::string> encoding = onnx::StripWeights(file);
  onnx::wire::ModelProto model;
  if (!encoding || !model.ParseFromString(*encoding) || !model.has_graph()) {
    return InvalidArgument(Quoted(path.native()),
                           ": not an ONNX model, or one ",
                           "that is truncated or nested too deeply");
  }
  const onnx::wire::GraphProto& graph = model.graph();
  OnnxDescription found = {.producer_name = model.producer_name(),
                           .domain = model.domain(),
                           .description = model.doc_string(),
                           .version = model.model_version(),
                           .graph_name = graph.name(),
                           .graph_description = graph.doc_string()};
  absl::flat_hash_set<std::string_view> initialized;
  for (const auto& tensor : graph.initializer())
    initialized.insert(tensor.name());
  for (const auto& input : graph.input()) {
    if (initialized.contains(input.name())) {
      found.initialized_inputs.push_back(input.name());
    } else {
      found.inputs.push_back(onnx::DescribeValue(input));
    }
  }
  for (const auto& output : graph.output())
    found.outputs.push_back(onnx::DescribeValue(output));
  for (const auto& entry : model.metadata_props())
    found.metadata[entry.key()] = entry.value();
  return found;
}

}  // namespace sluice
