#include "sluice/proto/onnx/import.h"

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/onnx/batch_norm.h"
#include "sluice/proto/onnx/blockers.h"
#include "sluice/proto/onnx/check_support.h"
#include "sluice/proto/onnx/control_forms.h"
#include "sluice/proto/onnx/family/family.h"
#include "sluice/proto/onnx/frame.h"
#include "sluice/proto/onnx/inputs.h"
#include "sluice/proto/onnx/model.h"
#include "sluice/proto/onnx/scope.h"

namespace sluice {
namespace onnx {
namespace {

// Goes on past a node that fails, from the types that the model states for its
// outputs.
void ImportNodes(const Model& model, const Sizes& sizes, Frame& frame,
                 Blockers& blockers) {
  Scope& scope = frame.scope();
  for (const Node& node : model.graph.nodes) {
    const absl::Status status = frame.ImportNode(node);
    if (status.ok()) continue;
    scope.ForgetError();
    if (absl::IsUnimplemented(status) ||
        !(absl::IsAborted(status) || blockers.guessing())) {
      blockers.Add(node.Title(), status);
    } else if (frame.CanTry(node)) {
      blockers.Skip();
    }
    for (const std::string& name : node.outputs) {
      frame.Block(name);
      if (!model.declared.contains(name)) continue;
      const std::optional<TensorType> type =
          StatedType(model.declared.at(name), sizes);
      const Tensor placeholder =
          type ? scope.Placeholder(name, *type) : Tensor();
      if (!placeholder.ok()) continue;
      frame.Define(name, placeholder);
      blockers.StartGuessing();
    }
  }
}

void DeclareOutputs(const NodeGraph& graph, Frame& frame, Blockers& blockers) {
  const std::vector<std::string> unique = UniqueOutputNames(graph);
  for (int i = 0; i < unique.size(); ++i) {
    const absl::StatusOr<Tensor> output = frame.Find(graph.outputs[i]);
    blockers.Add(
        "output " + Quoted(graph.outputs[i]),
        output.ok() ? frame.scope().ExpectTensor(*output) : output.status());
    if (blockers.empty()) frame.scope().builder().Output(unique[i], *output);
  }
}

void AskForExamples(const Scope& scope, Blockers& blockers) {
  std::string flags;
  for (const std::string& name : scope.missing_examples()) {
    absl::StrAppend(&flags, " --input ", absl::CHexEscape(name), "=PATH");
  }
  if (scope.depends_on_data()) blockers.AdviseFirst(kNeedsFamily);
  if (flags.empty()) return;
  if (!scope.depends_on_data())
    blockers.AdviseFirst("if they do change, use ImportOnnxFamily");
  blockers.AdviseFirst(
      "if these inputs never change, give them, to become constants:" + flags);
}

// What does not depend on sizes.
absl::Status PrepareModel(Model& model, const OnnxOptions& options,
                          Blockers& blockers) {
  for (const auto& [where, status] : model.faults) blockers.Add(where, status);
  for (const auto& [name, function] : options.ops) {
    if (!function)
      return InvalidArgument("op ", Quoted(name), " has no function");
    model.functions.erase(name);
  }
  model.user_ops = options.ops;
  SLUICE_RETURN_IF_ERROR(CheckSupport(model, blockers));
  std::erase_if(model.graph.initializers, [&](const Initializer& data) {
    return options.inputs.contains(data.name);
  });
  if (!options.for_training && !options.ops.contains("Conv") &&
      !options.ops.contains("BatchNormalization")) {
    FoldBatchNorms(model.graph);
  }
  return absl::OkStatus();
}

absl::StatusOr<ProgramFamily> ImportFamily(Model model,
                                           const OnnxOptions& options) {
  Blockers blockers;
  SLUICE_RETURN_IF_ERROR(PrepareModel(model, options, blockers));
  CheckOptions(model.graph, options, blockers);
  for (const InputInfo* input : OpenInputs(model.graph)) {
    blockers.Add("input " + Quoted(input->name), input->dtype.status());
  }
  if (blockers.empty()) return FamilyOf(std::move(model), options);
  CheckAttributes(model, blockers);
  return blockers.ToStatus();
}

absl::StatusOr<Program> Import(Model model, const OnnxOptions& options) {
  NodeGraph& graph = model.graph;
  Blockers blockers;
  SLUICE_RETURN_IF_ERROR(PrepareModel(model, options, blockers));

  ControlForms control_forms;
  while (true) {
    Scope scope(options, control_forms);
    Frame frame(model, scope, model.opset);
    const Sizes sizes = DeclareInputs(graph, options, frame, blockers);
    frame.DefineInitializers(graph);
    ImportNodes(model, sizes, frame, blockers);
    DeclareOutputs(graph, frame, blockers);
    if (!blockers.empty()) {
      CheckAttributes(model, blockers);
      AskForExamples(scope, blockers);
      return blockers.ToStatus();
    }
    if (!control_forms.StartOver()) return std::move(scope).Finish();
  }
}

}  // namespace
}  // namespace onnx

absl::StatusOr<Program> ImportOnnx(const std::filesystem::path& path,
                                   const OnnxOptions& options) {
  SLUICE_ASSIGN_OR_RETURN(onnx::Model model, onnx::ReadModel(path));
  absl::StatusOr<Program> program = onnx::Import(std::move(model), options);
  SLUICE_RETURN_IF_ERROR(Annotate(program.status(), Quoted(path.native())));
  return program;
}

absl::StatusOr<ProgramFamily> ImportOnnxFamily(
    const std::filesystem::path& path, const OnnxOptions& options) {
  SLUICE_ASSIGN_OR_RETURN(onnx::Model model, onnx::ReadModel(path));
  absl::StatusOr<ProgramFamily> family =
      onnx::ImportFamily(std::move(model), options);
  SLUICE_RETURN_IF_ERROR(Annotate(family.status(), Quoted(path.native())));
  return family;
}

absl::StatusOr<Array> ReadOnnxTensor(const std::filesystem::path& path) {
  return onnx::ReadTensor(path);
}

}  // namespace sluice
