#include "sluice/proto/onnx/inputs.h"

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::onnx {
namespace {

constexpr std::string_view kSeeInputs =
    "see the model's inputs with `sluice inspect FILE`";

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
    const std::string name = DimensionName(input, axis);
    sizes.emplace(name, extent);
    if (fixed.contains(name) && fixed.at(name) != extent) {
      return InvalidArgument("dimension ", Quoted(name), " is set to ",
                             fixed.at(name));
    }
  }
  return absl::OkStatus();
}

// Dimensions without a size are added to `unbound`, and count as 1.
absl::StatusOr<TensorType> DeclaredType(const InputInfo& input,
                                        const Sizes& sizes,
                                        std::set<std::string>& unbound) {
  TensorType type;
  SLUICE_ASSIGN_OR_RETURN(type.dtype, input.dtype);
  if (!input.shape) {
    return InvalidArgument("the model states no shape, so give an example");
  }
  for (const Dimension& dim : *input.shape) {
    const std::string name = DimensionName(input, type.rank());
    const bool bound = sizes.contains(name);
    if (!dim.size && !bound) unbound.insert(name);
    type.shape.push_back(dim.size.value_or(bound ? sizes.at(name) : 1));
  }
  SLUICE_RETURN_IF_ERROR(type.Validate());
  return type;
}

}  // namespace

void CheckOptions(const NodeGraph& graph, const OnnxOptions& options,
                  Blockers& blockers) {
  std::set<std::string> inputs;
  std::set<std::string> dims;
  for (const InputInfo& input : graph.inputs) {
    inputs.insert(input.name);
    for (int axis = 0; input.shape && axis < input.shape->size(); ++axis) {
      const Dimension& dim = (*input.shape)[axis];
      if (!dim.size) dims.insert(DimensionName(input, axis));
    }
  }
  blockers.Add("", CheckNames("input", options.inputs, inputs), kSeeInputs);
  blockers.Add("", CheckNames("symbolic dimension", options.dims, dims),
               kSeeInputs);
}

Sizes DeclareInputs(const NodeGraph& graph, const OnnxOptions& options,
                    Frame& frame, Blockers& blockers) {
  CheckOptions(graph, options, blockers);
  auto refuse = [&](const InputInfo& input, std::string_view where,
                    const absl::Status& status) {
    blockers.Add(where, status,
                 absl::IsUnimplemented(status) ? "" : kSeeInputs);
    frame.Block(input.name);
  };
  Sizes sizes = options.dims;
  std::set<std::string> unfit;
  for (const InputInfo& input : graph.inputs) {
    if (!options.inputs.contains(input.name)) continue;
    const TensorType& given = options.inputs.at(input.name).type();
    const absl::Status status = Match(input, given, options.dims, sizes);
    if (status.ok()) continue;
    refuse(input,
           absl::StrCat("input ", Quoted(input.name), " is given as ", given),
           status);
    unfit.insert(input.name);
  }

  Builder& builder = frame.scope().builder();
  std::set<std::string> unbound;
  for (const InputInfo* input : OpenInputs(graph)) {
    if (unfit.contains(input->name)) continue;
    const absl::StatusOr<TensorType> type =
        options.inputs.contains(input->name)
            ? options.inputs.at(input->name).type()
            : DeclaredType(*input, sizes, unbound);
    const Tensor tensor =
        type.ok() ? builder.Input(input->name, *type) : Tensor();
    if (tensor.ok()) {
      frame.Define(input->name, tensor);
      continue;
    }
    refuse(*input, "input " + Quoted(input->name),
           type.ok() ? InvalidArgument("its name is empty or taken")
                     : type.status());
    frame.scope().ForgetError();
  }
  if (unbound.empty()) return sizes;
  std::string flags;
  for (const std::string& name : unbound) {
    absl::StrAppend(&flags, " --dim ", absl::CHexEscape(name), "=N");
    sizes[name] = 1;
  }
  blockers.Add(
      "", InvalidArgument("the model has symbolic dimensions; give", flags),
      "give each size with --dim, or an --input that shows it");
  blockers.StartGuessing();
  return sizes;
}

std::optional<TensorType> StatedType(const InputInfo& value,
                                     const Sizes& sizes) {
  std::set<std::string> unbound;
  const absl::StatusOr<TensorType> type = DeclaredType(value, sizes, unbound);
  if (!type.ok() || !unbound.empty()) return std::nullopt;
  return *type;
}

}  // namespace sluice::onnx
