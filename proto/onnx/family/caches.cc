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

// A cache grows along its last axis of no fixed size.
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
  const auto growing =
      std::find_if(input->shape.rbegin(), input->shape.rend(), IsSymbolic);
  if (growing == input->shape.rend())
    return InvalidArgument("it has no axis of a size that varies");
  const DType dtype =
      *std::ranges::find(model.graph.inputs, past, &InputInfo::name)->dtype;
  return Caches::Cache{past, present, dtype, input->shape,
                       static_cast<int>(input->shape.rend() - growing) - 1};
}

// The name that the model gives to the length of a present tensor.
std::string NameOfTotal(const Model& model, const Caches::Cache& cache) {
  const auto found = model.declared.find(cache.present);
  if (found == model.declared.end()) return "";
  const std::optional<std::vector<Dimension>>& shape = found->second.shape;
  return shape && cache.axis < shape->size() ? (*shape)[cache.axis].name : "";
}

void FindMasks(const Model& model, std::vector<SymbolicInput>& inputs,
               Caches& caches) {
  const std::string total = NameOfTotal(model, caches.all.front());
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
  if (positions != inputs.end() && !positions->shape.empty())
    caches.positions = positions->name;
  return caches;
}

}  // namespace

absl::StatusOr<std::optional<Caches>> FindCaches(
    const Model& model, const OnnxOptions& options,
    std::vector<SymbolicInput>& inputs) {
  std::vector<SymbolicInput> renamed = inputs;
  absl::StatusOr<Caches> caches =
      Describe(model,
               options.caches.empty() ? PairsByName(model.graph, inputs)
                                      : options.caches,
               renamed);
  if (!caches.ok()) {
    if (options.keep_caches || !options.caches.empty()) return caches.status();
    return std::nullopt;
  }
  inputs = std::move(renamed);
  caches->are_kept = options.keep_caches;
  return *std::move(caches);
}

}  // namespace sluice::onnx
