// Imports the nodes of one ONNX graph or function body, and holds its names.
//
// Frames recurse through bodies and functions. CheckSupport has bounded the
// depth.

#ifndef SLUICE_PROTO_ONNX_FRAME_H_
#define SLUICE_PROTO_ONNX_FRAME_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ops/tensor.h"
#include "sluice/proto/onnx/model.h"
#include "sluice/proto/onnx/scope.h"

namespace sluice::onnx {

class Frame {
 public:
  Frame(const Model& model, Scope& scope, int64_t opset)
      : model_(model), scope_(scope), opset_(opset) {}

  Scope& scope() const { return scope_; }
  int64_t opset() const { return opset_; }
  ControlForms::Site SiteOf(const Node& node) const;

  // Imports `graph`, with an argument for each input that is no initializer.
  absl::StatusOr<Tensors> Import(const NodeGraph& graph,
                                 const Tensors& arguments);

  // The same for a node's body, which may use this frame's names. `scope` is
  // this frame's, or one nested directly in it.
  absl::StatusOr<Tensors> ImportBody(const NodeGraph& body, Scope& scope,
                                     const Tensors& arguments) const;

  // The steps of Import, for a caller that goes on after an error.

  void DefineInitializers(const NodeGraph& graph);
  void Define(const std::string& name, const Tensor& value) {
    names_[name] = value;
  }
  // Whatever reads `name` is then Blocked(), unless the name is defined.
  void Block(const std::string& name) { blocked_.insert(name); }
  bool IsDefined(std::string_view name) const { return names_.contains(name); }

  // False for a node that reading or CheckSupport has refused.
  bool CanTry(const Node& node) const;
  absl::Status ImportNode(const Node& node);
  absl::StatusOr<Tensor> Find(std::string_view name) const;

 private:
  absl::StatusOr<NodeAttributes> Resolve(
      const NodeAttributes& attributes) const;
  absl::StatusOr<Tensors> Apply(const Node& node, Tensors inputs,
                                NodeAttributes attributes);
  absl::StatusOr<Tensors> CallUserOp(const Node& node, Tensors inputs,
                                     const NodeAttributes& attributes);
  absl::StatusOr<Tensors> Inline(const Node& call, const Function& function,
                                 const Tensors& inputs,
                                 NodeAttributes attributes) const;

  const Model& model_;
  Scope& scope_;
  int64_t opset_;
  // Of the call, inside a function.
  const NodeAttributes* attributes_ = nullptr;
  // An inert tensor stands for a function's input that its caller left out.
  absl::flat_hash_map<std::string, Tensor> names_;
  absl::flat_hash_set<std::string> blocked_;
  ControlForms::Site calls_;  // Those that led here.
};

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_FRAME_H_
