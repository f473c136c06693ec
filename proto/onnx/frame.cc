#include "sluice/proto/onnx/frame.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/strip.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/primitives/primitives.h"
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
    names_[name] = scope_.Initializer(name, array);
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
                              model_.user_ops.contains(node.op) ||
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

  const NameScope label(node.scope());
  SLUICE_ASSIGN_OR_RETURN(const Tensors outputs, Apply(node, std::move(inputs),
                                                       std::move(attributes)));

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

absl::StatusOr<Tensors> Frame::Apply(const Node& node, Tensors inputs,
                                     NodeAttributes attributes) {
  const auto function = model_.functions.find(node.op);
  if (function == model_.functions.end() &&
      !model_.user_ops.contains(node.op)) {
    return Context(*this, node, std::move(inputs), std::move(attributes))
        .Run(FindOp(node.op, opset_)->import);
  }
  if (!node.nibbles.empty()) return Refusal(node.nibbles.begin()->second);
  return function != model_.functions.end()
             ? Inline(node, function->second, inputs, std::move(attributes))
             : CallUserOp(node, std::move(inputs), attributes);
}

absl::StatusOr<Tensors> Frame::CallUserOp(const Node& node, Tensors inputs,
                                          const NodeAttributes& attributes) {
  OnnxNode given = {.inputs = std::move(inputs),
                    .output_count = static_cast<int>(node.outputs.size()),
                    .opset = opset_};
  if (const size_t dot = node.op.rfind('.'); dot != std::string::npos) {
    const auto found = model_.opsets.find(node.op.substr(0, dot));
    given.opset = found != model_.opsets.end() ? found->second : 0;
  }
  for (const auto& [name, value] : attributes) {
    std::visit(
        [&]<typename T>(const T& held) {
          if constexpr (std::is_constructible_v<OnnxNode::Attribute, T>)
            given.attributes[name] = held;
        },
        value);
    if (given.attributes.contains(name)) continue;
    return Unsupported("attribute ", Quoted(name),
                       " is of a kind that a user's function cannot take");
  }
  std::vector<ValueId> versions;
  for (const Tensor& input : given.inputs) {
    SLUICE_RETURN_IF_ERROR(scope_.ExpectTensor(input));
    versions.push_back(input.value());
  }
  SLUICE_ASSIGN_OR_RETURN(Tensors outputs,
                          model_.user_ops.at(node.op)(scope_.builder(), given));
  SLUICE_RETURN_IF_ERROR(scope_.builder().status());
  if (!std::ranges::equal(given.inputs, versions, {}, &Tensor::value))
    return InvalidArgument("the user's function updates an input");
  // As for any op, a tensor of another graph or with named axes is refused.
  for (Tensor& output : outputs) {
    if (output.ok())
      output = scope_.builder()
                   .Apply(prim::Reshape{output.shape()}, output)
                   .output(0);
  }
  SLUICE_RETURN_IF_ERROR(scope_.builder().status());
  return outputs;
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
