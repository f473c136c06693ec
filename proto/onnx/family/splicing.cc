#include "sluice/proto/onnx/family/splicing.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace sluice::onnx {
namespace {

class Renamer {
 public:
  explicit Renamer(const NodeAttributes* attributes)
      : attributes_(attributes) {}

  void Set(const std::string& name, std::string to) {
    if (!name.empty()) names_[name] = std::move(to);
  }

  // It recurses through bodies, whose depth CheckSupport has bounded.
  NodeGraph Renamed(NodeGraph graph) const {
    for (InputInfo& input : graph.inputs) Rename(input.name);
    for (Initializer& data : graph.initializers) Rename(data.name);
    for (std::string& name : graph.outputs) Rename(name);
    for (Node& node : graph.nodes) {
      for (std::string& name : node.inputs) Rename(name);
      for (std::string& name : node.outputs) Rename(name);
      node.attributes = Resolved(std::move(node.attributes));
    }
    return graph;
  }

 private:
  void Rename(std::string& name) const {
    if (const auto found = names_.find(name); found != names_.end())
      name = found->second;
  }

  NodeAttributes Resolved(NodeAttributes attributes) const {
    NodeAttributes resolved;
    for (auto& [name, value] : attributes) {
      const auto* reference = std::get_if<AttributeReference>(&value);
      if (const Body* body = std::get_if<Body>(&value)) {
        resolved[name] = std::make_shared<const NodeGraph>(Renamed(**body));
      } else if (reference == nullptr || attributes_ == nullptr) {
        resolved[name] = std::move(value);
      } else if (attributes_->contains(reference->name)) {
        resolved[name] = attributes_->at(reference->name);
      }
    }
    return resolved;
  }

  const NodeAttributes* attributes_;
  absl::flat_hash_map<std::string, std::string> names_;
};

}  // namespace

NodeGraph Spliced(const Node& caller, const NodeGraph& body,
                  std::string_view prefix, const NodeAttributes* attributes) {
  Renamer renamer(attributes);
  for (const Initializer& data : body.initializers)
    renamer.Set(data.name, absl::StrCat(prefix, data.name));
  for (const Node& node : body.nodes) {
    for (const std::string& name : node.outputs)
      renamer.Set(name, absl::StrCat(prefix, name));
  }
  for (size_t i = 0; attributes != nullptr && i < body.inputs.size(); ++i) {
    renamer.Set(body.inputs[i].name,
                i < caller.inputs.size() ? caller.inputs[i] : "");
  }
  NodeGraph spliced = renamer.Renamed(body);
  for (size_t i = 0;
       i < std::min(caller.outputs.size(), spliced.outputs.size()); ++i) {
    spliced.nodes.push_back(
        {caller.name, "Identity", {spliced.outputs[i]}, {caller.outputs[i]}});
  }
  return spliced;
}

}  // namespace sluice::onnx
