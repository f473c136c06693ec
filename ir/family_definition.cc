#include "sluice/ir/family_definition.h"

#include <algorithm>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"

namespace sluice::internal {
namespace {

int64_t ExtentAt(const SymbolicShape::value_type& extent, const Sizes& sizes) {
  const auto* name = std::get_if<std::string>(&extent);
  return name != nullptr ? sizes.at(*name) : std::get<int64_t>(extent);
}

}  // namespace

TensorType Caches::TypeOf(const Cache& cache, const Sizes& sizes,
                          int64_t positions) {
  SymbolicInput past = {cache.past, cache.shape};
  past.shape[cache.axis] = positions;
  return {cache.dtype, ShapeAt(past, sizes)};
}

int64_t Caches::Added(const Sizes& sizes) const {
  return ExtentAt(added, sizes);
}

std::string PlaceName(std::string_view input, int64_t axis) {
  return absl::StrCat(input, ":", axis);
}

Shape ShapeAt(const SymbolicInput& input, const Sizes& sizes) {
  Shape shape;
  for (const auto& extent : input.shape) {
    const auto own = std::holds_alternative<int64_t>(extent)
                         ? sizes.end()
                         : sizes.find(PlaceName(input.name, std::ssize(shape)));
    shape.push_back(own != sizes.end() ? own->second : ExtentAt(extent, sizes));
  }
  return shape;
}

std::vector<std::string> SizeNames(absl::Span<const SymbolicInput> inputs,
                                   std::vector<std::string> others) {
  std::vector<std::string> names = std::move(others);
  for (const SymbolicInput& input : inputs) {
    for (const auto& extent : input.shape) {
      if (const auto* name = std::get_if<std::string>(&extent))
        names.push_back(*name);
    }
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

}  // namespace sluice::internal
