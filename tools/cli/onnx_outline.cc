#include "sluice/tools/cli/onnx_outline.h"

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/errors.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

using NodeCounts = std::map<std::string, int64_t>;

void CountNodes(const onnx::NodeGraph& graph, NodeCounts& counts) {
  for (const onnx::Node& node : graph.nodes) {
    ++counts[node.op];
    for (const auto& [name, value] : node.attributes) {
      if (const auto* body = std::get_if<onnx::Body>(&value))
        CountNodes(**body, counts);
    }
  }
}

// As written: a function's nodes count once, however often it is called.
NodeCounts CountNodes(const onnx::Model& model) {
  NodeCounts counts;
  CountNodes(model.graph, counts);
  for (const auto& [name, function] : model.functions)
    CountNodes(function.body, counts);
  return counts;
}

std::vector<const onnx::InputInfo*> DeclaredOutputs(const onnx::Model& model) {
  std::vector<const onnx::InputInfo*> outputs;
  outputs.reserve(model.graph.outputs.size());
  for (const std::string& name : model.graph.outputs)
    outputs.push_back(&model.declared.at(name));
  return outputs;
}

Json DeclaredJson(const std::vector<const onnx::InputInfo*>& values) {
  Json list = Json::array();
  for (const onnx::InputInfo* value : values) {
    Json shape = value->shape ? Json::array() : Json();
    for (int axis = 0; value->shape && axis < value->shape->size(); ++axis) {
      const auto& size = (*value->shape)[axis].size;
      shape.push_back(size ? Json(*size)
                           : Json(onnx::DimensionName(*value, axis)));
    }
    list.push_back(
        {{"name", value->name}, {"dtype", value->kind}, {"shape", shape}});
  }
  return list;
}

std::string DeclaredText(const char* label,
                         const std::vector<const onnx::InputInfo*>& values) {
  std::string text;
  for (const onnx::InputInfo* value : values) {
    std::vector<std::string> sizes;
    for (int axis = 0; value->shape && axis < value->shape->size(); ++axis) {
      const auto& size = (*value->shape)[axis].size;
      sizes.push_back(size ? absl::StrCat(*size)
                           : OneLine(onnx::DimensionName(*value, axis)));
    }
    text += Row(label,
                absl::StrCat(
                    Quoted(value->name), ": ", value->kind,
                    value->shape ? "[" + absl::StrJoin(sizes, ",") + "]" : ""));
  }
  return text;
}

}  // namespace

Json OutlineJson(const onnx::Model& model) {
  return {{"opsets", model.opsets},
          {"inputs", DeclaredJson(onnx::OpenInputs(model.graph))},
          {"outputs", DeclaredJson(DeclaredOutputs(model))},
          {"op_counts", CountNodes(model)}};
}

std::string OutlineText(const onnx::Model& model) {
  std::string text = "ONNX model\n";
  for (const auto& [domain, version] : model.opsets) {
    text += Row("  opset", absl::StrCat(OneLine(domain), " ", version));
  }
  text += DeclaredText("  input", onnx::OpenInputs(model.graph));
  text += DeclaredText("  output", DeclaredOutputs(model));
  const char* label = "  nodes";
  for (const auto& [op, count] : CountNodes(model)) {
    text += Row(label, absl::StrCat(count, " ", OneLine(op)));
    label = "";
  }
  return text;
}

}  // namespace sluice::cli
