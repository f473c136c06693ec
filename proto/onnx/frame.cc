#include "sluice/proto/onnx/frame.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/strings/strip.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/scopes.h"
#include "sluice/proto/onnx/blockers.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"

namespace sluice::onnx {

ControlForms::Site Frame::SiteOf(const Node& node) const {
  ControlForms::Site site = calls_;
  site.push_back(&node);
  return site;
}

void Frame::DefineInitializers(const NodeGraph& graph) {
  for (const auto& [name, array] : graph.initializers) {
    names_[name] = scope_.builder().Constant(array, name);
  }
  blocked_.insert(graph.unreadable.begin(), graph.unreadable.end());
}

absl::StatusOr<Tensors> Frame::Import(const NodeGraph& graph,
                                      const Tensors& arguments) {
  SLUICE_RETURN_IF_ERROR(scope_.control_forms().SpendIfRepeating(
      std::ssize(graph.initializers) + std::ssize(graph.inputs) +
      std::ssize(graph.outputs)));
  DefineInitializers(graph);
  size_t count = 0;
  for (const InputInfo* input : OpenInputs(graph)) {
    if (count < arguments.size()) names_[input->name] = arguments[count];
    ++count;
  }
  if (count != arguments.size()) {
    return InvalidArgument("the graph has ", count, " inputs, but is given ",
                           arguments.size());
  }
  for (const Node& node : graph.nodes) {
    SLUICE_RETURN_IF_ERROR(Annotate(ImportNode(node), node.Title()));
  }
  Tensors outputs;
  for (const std::string& name : graph.outputs) {
    SLUICE_ASSIGN_OR_RETURN(outputs.emplace_back(), Find(name));
  }
  return outputs;
}

absl::StatusOr<Tensors> Frame::ImportBody(const NodeGraph& body, Scope& scope,
                                          const Tensors& arguments) const {
  Frame frame(model_, scope, opset_);
  frame.calls_ = calls_;
  frame.attributes_ = attributes_;
  for (const std::string& name : OuterNames(body)) {
    SLUICE_ASSIGN_OR_RETURN(const Tensor outer, Find(name));
    frame.names_[name] =
        &scope == &scope_ || !outer.ok() ? outer : scope.Capture(outer);
  }
  SLUICE_ASSIGN_OR_RETURN(Tensors outputs, frame.Import(body, arguments));
  for (const Tensor& output : outputs) {
    if (&scope != &scope_) SLUICE_RETURN_IF_ERROR(scope.ExpectTensor(output));
  }
  return outputs;
}

absl::StatusOr<Tensor> Frame::Find(std::string_view name) const {
  const auto found = names_.find(name);
  if (found != names_.end()) return found->second;
  if (blocked_.contains(name)) return Blocked();
  return InvalidArgument(Quoted(name), " is not defined before its use: it is ",
                         "missing, or the nodes form a cycle");
}

absl::StatusOr<NodeAttributes> Frame::Resolve(
    const NodeAttributes& attributes) const {
  NodeAttributes resolved;
  for (const auto& [name, value] : attributes) {
    const auto* reference = std::get_if<AttributeReference>(&value);
    if (reference == nullptr) {
      resolved[name] = value;
    } else if (attributes_ == nullptr) {
      return InvalidArgument("attribute ", Quoted(name),
                             " is a reference outside any function");
    } else if (attributes_->contains(reference->name)) {
      resolved[name] = attributes_->at(reference->name);
    }
  }
  return resolved;
}

bool Frame::CanTry(const Node& node) const {
  return !node.unreadable && (model_.functions.contains(node.op) ||
                              FindOp(node.op, opset_) != nullptr);
}

absl::Status Frame::ImportNode(const Node& node) {
  SLUICE_RETURN_IF_ERROR(
      scope_.control_forms().SpendIfRepeating(1 + std::ssize(node.inputs) / 4));
  if (!CanTry(node)) return Blocked();
  Tensors inputs(node.inputs.size());
  for (int i = 0; i < inputs.size(); ++i) {
    if (node.inputs[i].empty()) continue;
    SLUICE_ASSIGN_OR_RETURN(inputs[i], Find(node.inputs[i]));
  }
  SLUICE_ASSIGN_OR_RETURN(NodeAttributes attributes, Resolve(node.attributes));

  const NameScope label(node.modules +
                        std::string(absl::StripPrefix(node.label(), "/")));
  const auto function = model_.functions.find(node.op);
  if (function != model_.functions.end() && !node.nibbles.empty())
    return Refusal(node.nibbles.begin()->second);
  SLUICE_ASSIGN_OR_RETURN(
      const Tensors outputs,
      function != model_.functions.end()
          ? Inline(node, function->second, inputs, std::move(attributes))
          : Context(*this, node, std::move(inputs), std::move(attributes))
                .Run(FindOp(node.op, opset_)->import));

  for (int i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= outputs.size() || !outputs[i].ok()) {
      return Unsupported("output ", i, " is not supported");
    }
    if (!names_.emplace(node.outputs[i], outputs[i]).second) {
      return InvalidArgument(Quoted(node.outputs[i]), " is defined twice");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensors> Frame::Inline(const Node& call,
                                      const Function& function,
                                      const Tensors& inputs,
                                      NodeAttributes attributes) const {
  attributes.insert(function.defaults.begin(), function.defaults.end());
  for (const auto& [name, value] : attributes) {
    if (std::holds_alternative<Body>(value)) {
      return Unsupported("attribute ", Quoted(name),
                         " gives a graph to a function");
    }
  }
  Tensors arguments = inputs;
  arguments.resize(std::max(inputs.size(), function.body.inputs.size()));
  Frame frame(model_, scope_, function.opset);
  frame.calls_ = SiteOf(call);
  frame.attributes_ = &attributes;
  return frame.Import(function.body, arguments);
}

}  // namespace sluice::onnx
