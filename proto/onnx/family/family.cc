#include "sluice/proto/onnx/family/family.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/family_definition.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/onnx/family/caches.h"
#include "sluice/proto/onnx/family/stages.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/scope.h"
#include "sluice/transforms/caches/cache_variables.h"

namespace sluice::onnx {
namespace {

using internal::FamilyDefinition;
using internal::FamilyRequest;
using Ports = FamilyDefinition::Outline::Ports;

SymbolicShape SymbolicShapeOf(const InputInfo& value,
                              const OnnxOptions& options) {
  SymbolicShape shape;
  for (const Dimension& dim : value.shape.value_or(std::vector<Dimension>())) {
    const std::string name =
        DimensionName(value, static_cast<int>(shape.size()));
    if (dim.size || options.dims.contains(name)) {
      shape.emplace_back(dim.size ? *dim.size : options.dims.at(name));
    } else {
      shape.emplace_back(name);
    }
  }
  return shape;
}

TensorType OutlineType(const InputInfo& value, const OnnxOptions& options) {
  TensorType type = {value.dtype.value_or(kF32)};
  for (const auto& extent : SymbolicShapeOf(value, options)) {
    type.shape.push_back(std::holds_alternative<int64_t>(extent)
                             ? std::get<int64_t>(extent)
                             : -1);
  }
  return type;
}

bool DrawsRandomNumbers(const NodeGraph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    for (const auto& [name, value] : node.attributes) {
      const Body* body = std::get_if<Body>(&value);
      if (body != nullptr && DrawsRandomNumbers(**body)) return true;
    }
    // Without its third input, Dropout is for inference.
    return std::ranges::count(RandomOps(), node.op, &OpRow::name) > 0 &&
           (node.op != "Dropout" || node.inputs.size() > 2);
  });
}

// Makes the programs.
struct Specializer {
  absl::StatusOr<internal::FamilyStage> At(const Sizes& sizes) const {
    Ports types = ports;
    for (auto& [name, type] : types) {
      if (const auto input =
              std::ranges::find(inputs, name, &SymbolicInput::name);
          input != inputs.end()) {
        type.shape = internal::ShapeAt(*input, sizes);
        continue;
      }
      while (sizes.contains(internal::PlaceName(name, type.rank()))) {
        type.shape.push_back(sizes.at(internal::PlaceName(name, type.rank())));
      }
    }
    return ImportFirstStage(model, types);
  }

  absl::StatusOr<internal::FamilyStage> operator()(
      const FamilyRequest& request) const {
    if (!caches || request.capacity == 0) return At(request.sizes);
    const internal::Caches& all = *caches;
    const auto at_length = [&](int64_t length) -> absl::StatusOr<Program> {
      Sizes sizes = request.sizes;
      sizes[all.length] = length;
      for (const internal::Caches::Mask& mask : all.masks)
        sizes[mask.size] = length + all.Added(sizes);
      SLUICE_ASSIGN_OR_RETURN(internal::FamilyStage stage, At(sizes));
      if (stage.sequel)
        return Unsupported(
            "caches cannot be kept for a model with a size that depends on "
            "data");
      return std::move(stage.program);
    };
    absl::StatusOr<internal::FamilyStage> stage =
        transforms::WithCacheVariables(all, request, at_length);
    // A session then asks for a less general program.
    const bool is_last_resort =
        all.are_kept && request.sizes.contains(all.length);
    if (stage.ok() || is_last_resort) return stage;
    return internal::FamilyStage{.lengths = {0, -1}};
  }

  std::shared_ptr<const StagedModel> model;
  std::vector<SymbolicInput> inputs;
  Ports ports;  // All the inputs, for their order and their dtypes.
  std::optional<internal::Caches> caches;
};

}  // namespace

absl::StatusOr<ProgramFamily> FamilyOf(Model model,
                                       const OnnxOptions& options) {
  FamilyDefinition family;
  FamilyDefinition::Outline outline;
  for (const InputInfo* input : OpenInputs(model.graph)) {
    outline.inputs.emplace_back(input->name, OutlineType(*input, options));
    if (input->shape) {
      family.inputs.push_back({input->name, SymbolicShapeOf(*input, options)});
    } else {
      family.shapeless_inputs.push_back(input->name);
    }
  }
  const std::vector<std::string> output_names = UniqueOutputNames(model.graph);
  for (int i = 0; i < output_names.size(); ++i) {
    outline.outputs.emplace_back(
        output_names[i],
        OutlineType(model.declared.at(model.graph.outputs[i]), options));
  }
  if (DrawsRandomNumbers(model.graph) ||
      std::ranges::any_of(model.functions, [](const auto& function) {
        return DrawsRandomNumbers(function.second.body);
      })) {
    outline.variables.push_back(Scope::RandomState());
  }
  SLUICE_ASSIGN_OR_RETURN(family.caches,
                          FindCaches(model, options, family.inputs));
  family.size_names = internal::SizeNames(family.inputs, {});
  family.build =
      Specializer{std::make_shared<StagedModel>(std::move(model), options),
                  family.inputs, outline.inputs, family.caches};
  if (const std::optional<internal::Caches>& caches = family.caches;
      caches && caches->are_kept) {
    for (const internal::Caches::Cache& cache : caches->all) {
      std::erase_if(outline.inputs,
                    [&](const auto& port) { return port.first == cache.past; });
      std::erase_if(outline.outputs, [&](const auto& port) {
        return port.first == cache.present;
      });
    }
  }
  family.outline = std::move(outline);
  return ProgramFamily(std::move(family));
}

}  // namespace sluice::onnx
