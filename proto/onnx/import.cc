#include "sluice/proto/onnx/import.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/onnx/batch_norm.h"
#include "sluice/proto/onnx/check_support.h"
#include "sluice/proto/onnx/control_forms.h"
#include "sluice/proto/onnx/frame.h"
#include "sluice/proto/onnx/model.h"
#include "sluice/proto/onnx/scope.h"

namespace sluice {
namespace onnx {
namespace {

using Sizes = std::map<std::string, int64_t>;

// An unknown size with no name of its own is called after its place: "x:0".
std::string DimensionName(const InputInfo& input, const Dimension& dim,
                          int axis) {
  return dim.name.empty() ? absl::StrCat(input.name, ":", axis) : dim.name;
}

absl::Status CheckNames(std::string_view kind, const auto& given,
                        const std::set<std::string>& known) {
  for (const auto& [name, value] : given) {
    if (known.contains(name)) continue;
    const std::string list = absl::StrJoin(
        known, ", ", [](std::string* out, const std::string& each) {
          *out += Quoted(each);
        });
    return InvalidArgument("the model has no ", kind, " ", Quoted(name),
                           "; it has ", known.empty() ? "none" : list);
  }
  return absl::OkStatus();
}

absl::Status CheckOptions(const NodeGraph& graph, const OnnxOptions& options) {
  std::set<std::string> inputs;
  std::set<std::string> dims;
  for (const InputInfo& input : graph.inputs) {
    inputs.insert(input.name);
    for (int axis = 0; input.shape && axis < input.shape->size(); ++axis) {
      const Dimension& dim = (*input.shape)[axis];
      if (!dim.size) dims.insert(DimensionName(input, dim, axis));
    }
  }
  SLUICE_RETURN_IF_ERROR(CheckNames("input", options.inputs, inputs));
  return CheckNames("symbolic dimension", options.dims, dims);
}

// Checks an example against its input, and adds the sizes that it shows.
absl::Status Match(const InputInfo& input, const TensorType& given,
                   const Sizes& fixed, Sizes& sizes) {
  SLUICE_ASSIGN_OR_RETURN(const DType dtype, input.dtype);
  if (given.dtype != dtype) return InvalidArgument("the model takes ", dtype);
  if (!input.shape) return absl::OkStatus();
  if (given.rank() != input.shape->size()) {
    return InvalidArgument("the model takes ", input.shape->size(), " axes");
  }
  for (int axis = 0; axis < given.rank(); ++axis) {
    const Dimension& dim = (*input.shape)[axis];
    const int64_t extent = given.shape[axis];
    if (dim.size) {
      if (*dim.size == extent) continue;
      return InvalidArgument("the model takes ", *dim.size, " along axis ",
                             axis);
    }
    // Exporters reuse a name for sizes that may differ, so examples need not
    // agree with one another.
    const std::string name = DimensionName(input, dim, axis);
    sizes.emplace(name, extent);
    if (fixed.contains(name) && fixed.at(name) != extent) {
      return InvalidArgument("dimension ", Quoted(name), " is set to ",
                             fixed.at(name));
    }
  }
  return absl::OkStatus();
}

// Dimensions without a size are added to `unbound`.
absl::StatusOr<TensorType> DeclaredType(const InputInfo& input,
                                        const Sizes& sizes,
                                        std::set<std::string>& unbound) {
  TensorType type;
  SLUICE_ASSIGN_OR_RETURN(type.dtype, input.dtype);
  if (!input.shape) {
    return InvalidArgument("the model states no shape, so give an example");
  }
  for (const Dimension& dim : *input.shape) {
    const std::string name = DimensionName(input, dim, type.rank());
    const bool bound = sizes.contains(name);
    if (!dim.size && !bound) unbound.insert(absl::CHexEscape(name));
    type.shape.push_back(dim.size.value_or(bound ? sizes.at(name) : 1));
  }
  SLUICE_RETURN_IF_ERROR(type.Validate());
  return type;
}

absl::StatusOr<Tensors> DeclareInputs(const NodeGraph& graph,
                                      const OnnxOptions& options,
                                      Builder& builder) {
  Sizes sizes = options.dims;
  for (const InputInfo& input : graph.inputs) {
    if (!options.inputs.contains(input.name)) continue;
    const TensorType& given = options.inputs.at(input.name).type();
    SLUICE_RETURN_IF_ERROR(Annotate(Match(input, given, options.dims, sizes),
                                    "input ", Quoted(input.name),
                                    " is given as ", given));
  }
  std::set<std::string> initialized;
  for (const Initializer& data : graph.initializers)
    initialized.insert(data.name);

  Tensors tensors;
  std::set<std::string> unbound;
  for (const InputInfo& input : graph.inputs) {
    if (initialized.contains(input.name)) continue;
    const absl::StatusOr<TensorType> type =
        options.inputs.contains(input.name)
            ? options.inputs.at(input.name).type()
            : DeclaredType(input, sizes, unbound);
    SLUICE_RETURN_IF_ERROR(
        Annotate(type.status(), "input ", Quoted(input.name)));
    tensors.push_back(builder.Input(input.name, *type));
  }
  if (!unbound.empty()) {
    return InvalidArgument("the model has symbolic dimensions; give --dim ",
                           absl::StrJoin(unbound, "=N --dim "), "=N");
  }
  SLUICE_RETURN_IF_ERROR(builder.status());
  return tensors;
}

absl::StatusOr<Program> BuildProgram(const Model& model,
                                     const OnnxOptions& options,
                                     ControlForms& control_forms) {
  const NodeGraph& graph = model.graph;
  Scope scope(options.inputs, control_forms);
  SLUICE_ASSIGN_OR_RETURN(const Tensors inputs,
                          DeclareInputs(graph, options, scope.builder()));
  SLUICE_ASSIGN_OR_RETURN(const Tensors outputs,
                          Frame(model, scope).Import(graph, inputs));
  for (int i = 0; i < outputs.size(); ++i) {
    SLUICE_RETURN_IF_ERROR(Annotate(scope.ExpectTensor(outputs[i]), "output ",
                                    Quoted(graph.outputs[i])));
    scope.builder().Output(graph.outputs[i], outputs[i]);
  }
  return std::move(scope).Finish();
}

absl::StatusOr<Program> Import(Model model, const OnnxOptions& options) {
  NodeGraph& graph = model.graph;
  SLUICE_RETURN_IF_ERROR(CheckSupport(model));
  SLUICE_RETURN_IF_ERROR(CheckOptions(graph, options));
  std::erase_if(graph.initializers, [&](const Initializer& data) {
    return options.inputs.contains(data.name);
  });
  FoldBatchNorms(graph);

  ControlForms control_forms;
  absl::StatusOr<Program> program;
  do {
    program = BuildProgram(model, options, control_forms);
  } while (!program.ok() && control_forms.Advance());
  return program;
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

absl::StatusOr<Array> ReadOnnxTensor(const std::filesystem::path& path) {
  return onnx::ReadTensor(path);
}

}  // namespace sluice
