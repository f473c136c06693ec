// Writes small ONNX models in protobuf's text form, and imports and runs them.

#ifndef SLUICE_TESTS_PROTO_ONNX_MODEL_TEXT_H_
#define SLUICE_TESTS_PROTO_ONNX_MODEL_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/text_format.h"
#include "sluice/backends/session.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/onnx/onnx.pb.h"
#include "sluice/tests/proto/scratch.h"

namespace sluice::onnx::text {

// TensorProto.DataType.
inline constexpr int kFloat = 1;
inline constexpr int kInt64 = 7;
inline constexpr int kBoolean = 9;

inline std::string Each(std::string_view field, std::string_view names) {
  std::string text;
  for (std::string_view name : absl::StrSplit(names, ' ', absl::SkipEmpty())) {
    absl::StrAppend(&text, field, ": '", name == "_" ? "" : name, "' ");
  }
  return text;
}

// Op("y", "Add", "a b"). An input "_" is left out.
inline std::string Op(std::string_view outputs, std::string_view op,
                      std::string_view inputs, std::string_view more = "") {
  return absl::StrCat("node { op_type: '", op, "' ", Each("input", inputs),
                      Each("output", outputs), more, "} ");
}

// In("x", "batch 3").
inline std::string In(std::string_view name, std::string_view dims = "",
                      int dtype = kFloat) {
  std::string shape;
  for (std::string_view dim : absl::StrSplit(dims, ' ', absl::SkipEmpty())) {
    shape += absl::ascii_isalpha(dim[0])
                 ? absl::StrCat("dim { dim_param: '", dim, "' } ")
                 : absl::StrCat("dim { dim_value: ", dim, " } ");
  }
  return absl::StrCat("input { name: '", name, "' type { tensor_type { ",
                      "elem_type: ", dtype, " shape { ", shape, "}}}} ");
}

inline std::string Out(std::string_view name) {
  return absl::StrCat("output { name: '", name, "' } ");
}

// Floats("w", "2", "0.5, 1").
inline std::string Floats(std::string_view name, std::string_view dims,
                          std::string_view values) {
  return absl::StrCat("initializer { name: '", name, "' data_type: 1 dims: [",
                      dims, "] float_data: [", values, "] } ");
}

inline std::string Longs(std::string_view name, std::string_view dims,
                         std::string_view values) {
  return absl::StrCat("initializer { name: '", name, "' data_type: 7 dims: [",
                      dims, "] int64_data: [", values, "] } ");
}

inline std::string Attr(std::string_view name, std::string_view value) {
  return absl::StrCat("attribute { name: '", name, "' ", value, " } ");
}

inline std::string IntAttr(std::string_view name, int64_t value) {
  return Attr(name, absl::StrCat("type: INT i: ", value));
}

inline std::string FloatAttr(std::string_view name, double value) {
  return Attr(name, absl::StrCat("type: FLOAT f: ", value));
}

inline std::string TextAttr(std::string_view name, std::string_view value) {
  return Attr(name, absl::StrCat("type: STRING s: '", value, "'"));
}

inline std::string IntsAttr(std::string_view name, std::string_view values) {
  return Attr(name, absl::StrCat("type: INTS ints: [", values, "]"));
}

inline std::string GraphAttr(std::string_view name, std::string_view graph) {
  return Attr(name, absl::StrCat("type: GRAPH g { ", graph, "}"));
}

inline Array F32(Shape shape, const std::vector<float>& values) {
  return Array::FromValues<float>(std::move(shape), values).value();
}

inline Array I64(Shape shape, const std::vector<int64_t>& values) {
  return Array::FromValues<int64_t>(std::move(shape), values).value();
}

inline std::string Serialized(std::string_view graph,
                              std::string_view functions = "", int opset = 18) {
  wire::ModelProto model;
  CHECK(google::protobuf::TextFormat::ParseFromString(
      absl::StrCat("opset_import { version: ", opset, " } graph { ", graph,
                   "} ", functions),
      &model));
  return model.SerializeAsString();
}

class ModelTest : public ScratchTest {
 protected:
  std::string Save(std::string_view graph, std::string_view functions = "",
                   int opset = 18, std::string_view name = "model.onnx") const {
    return Write(name, Serialized(graph, functions, opset));
  }

  absl::StatusOr<Program> Import(std::string_view graph,
                                 const OnnxOptions& options = {}) const {
    return ImportOnnx(Save(graph), options);
  }

  // Aborts with the status of any failure.
  static std::vector<Array> Run(const absl::StatusOr<Program>& program,
                                const std::vector<NamedArray>& inputs) {
    const Outputs outputs =
        Session::Create(program.value()).value().Run(inputs).value();
    std::vector<Array> arrays;
    for (const NamedArray& output : outputs) arrays.push_back(output.array);
    return arrays;
  }

  static std::vector<std::string> Labels(const Graph& graph) {
    std::vector<std::string> labels;
    labels.reserve(graph.ops.size());
    for (const auto& op : graph.ops) labels.emplace_back(op.primitive.label());
    return labels;
  }
};

}  // namespace sluice::onnx::text

#endif  // SLUICE_TESTS_PROTO_ONNX_MODEL_TEXT_H_
