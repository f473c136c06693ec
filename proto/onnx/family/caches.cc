#include "sluice/proto/onnx/family/caches.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::onnx {
namespace {

using internal::Caches;

bool IsSymbolic(const SymbolicShape::value_type& extent) {
  return std::holds_alternative<std::string>(extent);
}

std::map<std::string, std::string> PairsByName(
    const NodeGraph& graph, const std::vector<SymbolicInput>& inputs) {
  std::map<std::string, std::string> pairs;
  for (const SymbolicInput& input : inputs) {
    for (const std::string_view prefix : {"past_key_values", "past"}) {
      if (!input.name.starts_with(prefix)) continue;
      const std::string present =
          absl::StrCat("present", input.name.substr(prefix.size()));
      if (std::ranges::count(graph.outputs, present) > 0)
        pairs.emplace(input.name, present);
    }
  }
  return pairs;
}

// The name that the model gives to an axis of an output, if any.
std::string DeclaredName(const Model& model, const std::string& output,
                         int axis) {
  const auto found = model.declared.find(output);
  if (found == model.declared.end()) return "";
  const std::optional<std::vector<Dimension>>& shape = found->second.shape;
  return shape && axis < shape->size() ? (*shape)[axis].name : "";
}

// The last axis that the model leaves open, and if it can, one that has another
// name in the present. It is -1 if there is none.
int GrowingAxis(const Model& model, const std::vector<Dimension>& past,
                const std::string& present) {
  int last_open = -1;
  for (int axis = static_cast<int>(past.size()); axis-- > 0;) {
    if (past[axis].size) continue;
    if (past[axis].name != DeclaredName(model, present, axis)) return axis;
    last_open = std::max(last_open, axis);
  }
  return last_open;
}

absl::StatusOr<Caches::Cache> CacheOf(const Model& model,
                                      const std::vector<SymbolicInput>& inputs,
                                      const std::string& past,
                                      const std::string& present) {
  const auto input = std::ranges::find(inputs, past, &SymbolicInput::name);
  if (input == inputs.end())
    return InvalidArgument(
        "the model has no such input, or states no shape for it");
  if (std::ranges::count(model.graph.outputs, present) != 1) {
    return InvalidArgument("the model must have one output ", Quoted(present));
  }
  const InputInfo& declared =
      *std::ranges::find(model.graph.inputs, past, &InputInfo::name);
  const int axis = GrowingAxis(
      model, declared.shape.value_or(std::vector<Dimension>()), present);
  if (axis < 0 || !IsSymbolic(input->shape[axis]))
    return InvalidArgument("its length is fixed");
  return Caches::Cache{past, present, declared.dtype.value_or(kF32),
                       input->shape, axis};
}

void FindMasks(const Model& model, std::vector<SymbolicInput>& inputs,
               Caches& caches) {
  const std::string total =
      DeclaredName(model, caches.all.front().present, caches.all.front().axis);
  for (SymbolicInput& input : inputs) {
    if (input.shape.empty() || !IsSymbolic(input.shape.back()) ||
        std::ranges::count(caches.all, input.name, &Caches::Cache::past) > 0) {
      continue;
    }
    auto& size = std::get<std::string>(input.shape.back());
    const int axis = static_cast<int>(input.shape.size()) - 1;
    const bool is_usual = input.name == "attention_mask";
    // Some exporters give the past, the new and all positions one name.
    const bool is_shared =
        size == caches.length || input.shape.back() == caches.added;
    if (!is_usual && (is_shared || size != total)) continue;
    if (is_shared) size = internal::PlaceName(input.name, axis);
    caches.masks.push_back({input.name, axis, size});
    const DType dtype =
        *std::ranges::find(model.graph.inputs, input.name, &InputInfo::name)
             ->dtype;
    if (is_usual && axis == 1 && !IsFloat(dtype))
      caches.mask_of_ones = input.name;
  }
}

absl::StatusOr<Caches> Describe(const Model& model,
                                const std::map<std::string, std::string>& pairs,
                                std::vector<SymbolicInput>& inputs) {
  if (pairs.empty())
    return InvalidArgument(
        "the model has no input \"past...\" with an output \"present...\"");
  Caches caches;
  for (const auto& [past, present] : pairs) {
    absl::StatusOr<Caches::Cache> cache = CacheOf(model, inputs, past, present);
    SLUICE_RETURN_IF_ERROR(
        Annotate(cache.status(), "the cache ", Quoted(past)));
    if (std::ranges::count(caches.all, present, &Caches::Cache::present) > 0)
      return InvalidArgument("two caches have the output ", Quoted(present));
    caches.all.push_back(*std::move(cache));
  }
  // The first other input holds the new tokens, or their embeddings.
  const auto tokens =
      std::ranges::find_if(inputs, [&](const SymbolicInput& input) {
        return !pairs.contains(input.name) && !input.shape.empty() &&
               input.name != "attention_mask";
      });
  if (tokens == inputs.end())
    return InvalidArgument("no input shows how many positions a run adds");
  caches.added = tokens->shape[std::min<size_t>(tokens->shape.size() - 1, 1)];

  // All grow alike, whatever names their lengths have.
  const Caches::Cache& first = caches.all.front();
  caches.length = first.shape[first.axis] == caches.added
                      ? internal::PlaceName(first.past, first.axis)
                      : std::get<std::string>(first.shape[first.axis]);
  for (Caches::Cache& cache : caches.all) {
    cache.shape[cache.axis] = caches.length;
    std::ranges::find(inputs, cache.past, &SymbolicInput::name)->shape =
        cache.shape;
  }
  FindMasks(model, inputs, caches);
  const auto positions =
      std::ranges::find(inputs, "position_ids", &SymbolicInput::name);
  if (positions != inputs.end() && !positions->shape.empty()) {
    caches.positions = positions->name;
    // If it is left out, nothing else shows its size.
    if (IsSymbolic(positions->shape.back()))
      positions->shape.back() = caches.added;
  }
  return caches;
}

}  // namespace

absl::StatusOr<std::optional<Caches>> FindCaches(
    const Model& model, const OnnxOptions& options,
    std::vector<SymbolicInput>& inputs) {
  if (options.caches && options.caches->empty() && !options.keep_caches)
    return std::nullopt;
  std::vector<SymbolicInput> renamed = inputs;
  absl::StatusOr<Caches> caches =
      Describe(model, options.caches.value_or(PairsByName(model.graph, inputs)),
               renamed);
  if (!caches.ok()) {
    if (options.keep_caches || options.caches) return caches.status();
    return std::nullopt;
  }
  inputs = std::move(renamed);
  caches->are_kept = options.keep_caches;
  return *std::move(caches);
}

}  // namespace sluice::onnx
