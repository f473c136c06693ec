#include "sluice/backends/session/family/sizes.h"

#include <algorithm>
#include <bit>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_join.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

using internal::Caches;

std::string SizesText(const Sizes& sizes) {
  return absl::StrJoin(sizes, ", ", [](std::string* text, const auto& size) {
    absl::StrAppend(text, internal::Escaped(size.first), "=", size.second);
  });
}

absl::StatusOr<SizeSpace> SizeSpace::Create(
    const ProgramFamily& family, std::map<std::string, SizeRange> bounds) {
  SizeSpace space(family, std::move(bounds));
  for (const auto& [name, range] : space.bounds_) {
    SLUICE_RETURN_IF_ERROR(space.CheckKnown(name));
    if (range.min >= 0 && range.min <= range.max) continue;
    return InvalidArgument("the bounds of ", Quoted(name), " are ", range.min,
                           "..", range.max, ", but must rise from 0 or more");
  }
  // A bound on all the positions bounds the past and the new ones too.
  if (const std::optional<Caches>& caches = family.definition().caches;
      caches && space.MostPositions() != SizeRange().max) {
    for (const SymbolicShape::value_type& part :
         SymbolicShape{caches->length, caches->added}) {
      const auto* name = std::get_if<std::string>(&part);
      if (name == nullptr) continue;
      SizeRange& range = space.bounds_[*name];
      range.max = std::clamp(space.MostPositions(), range.min, range.max);
    }
  }
  return space;
}

int64_t SizeSpace::MostPositions() const {
  int64_t most = SizeRange().max;
  for (const auto& [name, range] : bounds_) {
    if (IsMaskLength(name)) most = std::min(most, range.max);
  }
  return most;
}

SizeRange SizeSpace::RangeOf(const std::string& name) const {
  const auto found = bounds_.find(name);
  return found != bounds_.end() ? found->second : SizeRange();
}

bool SizeSpace::IsMaskLength(const std::string& name) const {
  const std::optional<Caches>& caches = family().caches;
  return caches &&
         std::ranges::count(caches->masks, name, &Caches::Mask::size) > 0;
}

int64_t SizeSpace::LeastOf(const std::string& name) const {
  const std::optional<Caches>& caches = family().caches;
  const SizeRange range = RangeOf(name);
  // Few programs take an empty tensor, but a cache starts so.
  return caches && name == caches->length
             ? range.min
             : std::clamp<int64_t>(1, range.min, range.max);
}

absl::Status SizeSpace::CheckKnown(const std::string& name) const {
  const std::vector<std::string>& names = family().size_names;
  if (std::ranges::binary_search(names, name)) return absl::OkStatus();
  const auto quote = [](std::string* text, const std::string& each) {
    *text += Quoted(each);
  };
  return InvalidArgument(
      "the program has no size ", Quoted(name), "; its sizes are: ",
      names.empty() ? "none" : absl::StrJoin(names, ", ", quote));
}

absl::Status SizeSpace::CheckBounds(const std::string& name,
                                    int64_t size) const {
  const SizeRange range = RangeOf(name);
  if (range.Contains(size)) return absl::OkStatus();
  return OutOfRange(
      Quoted(name), " is ", size, ", outside its bounds ", range.min, "..",
      range.max == SizeRange().max ? "" : absl::StrCat(range.max));
}

absl::Status SizeSpace::ReadShape(const SymbolicInput& input,
                                  const Shape& shape, const Sizes& given,
                                  Sizes& sizes) const {
  if (shape.size() != input.shape.size()) {
    return InvalidArgument("it must have ", input.shape.size(),
                           " axes, but has the shape ", ShapeToString(shape));
  }
  for (int axis = 0; axis < shape.size(); ++axis) {
    const auto* name = std::get_if<std::string>(&input.shape[axis]);
    const auto set = name != nullptr ? given.find(*name) : given.end();
    if (name == nullptr || set != given.end()) {
      const int64_t fixed =
          name == nullptr ? std::get<int64_t>(input.shape[axis]) : set->second;
      if (shape[axis] == fixed) continue;
      return InvalidArgument("it must have ", fixed, " along axis ", axis,
                             ", but has the shape ", ShapeToString(shape));
    }
    SLUICE_RETURN_IF_ERROR(CheckBounds(*name, shape[axis]));
    // Exporters reuse a name for sizes that may differ.
    if (sizes.emplace(*name, shape[axis]).first->second != shape[axis]) {
      sizes[internal::PlaceName(input.name, axis)] = shape[axis];
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Sizes> SizeSpace::Read(absl::Span<const NamedView> inputs,
                                      const Sizes& given) const {
  for (const auto& [name, size] : given) {
    SLUICE_RETURN_IF_ERROR(CheckKnown(name));
    SLUICE_RETURN_IF_ERROR(CheckBounds(name, size));
  }
  Sizes sizes = given;
  for (const SymbolicInput& input : family().inputs) {
    const auto* found = std::ranges::find(inputs, input.name, &NamedView::name);
    if (found == inputs.end()) continue;
    SLUICE_RETURN_IF_ERROR(
        Annotate(ReadShape(input, found->view.type().shape, given, sizes),
                 "input ", Quoted(input.name)));
  }
  for (const auto& [name, view] : inputs) {
    if (std::ranges::count(family().shapeless_inputs, name) == 0) continue;
    for (int axis = 0; axis < view.type().rank(); ++axis) {
      sizes[internal::PlaceName(name, axis)] = view.type().shape[axis];
    }
  }
  for (const std::string& name : family().size_names) {
    if (!IsMaskLength(name)) sizes.emplace(name, LeastOf(name));
  }
  if (const std::optional<Caches>& caches = family().caches) {
    for (const Caches::Mask& mask : caches->masks) {
      sizes.emplace(mask.size, sizes.at(caches->length) + caches->Added(sizes));
      SLUICE_RETURN_IF_ERROR(CheckBounds(mask.size, sizes.at(mask.size)));
    }
  }
  for (const auto& [name, size] : sizes) {
    if (size > kMaxTensorBytes)
      return InvalidArgument(Quoted(name), " is ", size,
                             ", above the limit of ", kMaxTensorBytes);
  }
  return sizes;
}

bool SizeSpace::is_bounded() const {
  return family().shapeless_inputs.empty() &&
         std::ranges::all_of(family().size_names, [&](const std::string& name) {
           return IsMaskLength(name) || RangeOf(name).max != SizeRange().max;
         });
}

std::vector<Sizes> SizeSpace::Extremes() const {
  // Each is a plan to make before the session exists.
  constexpr size_t kMostExtremes = 16;
  double count = 1;
  for (const std::string& name : family().size_names) {
    if (!IsMaskLength(name))
      count *= static_cast<double>(RangeOf(name).max - LeastOf(name)) + 1;
  }
  std::vector<Sizes> extremes(1);
  for (const std::string& name : family().size_names) {
    if (IsMaskLength(name)) continue;
    const int64_t most = RangeOf(name).max;
    const int64_t step =
        count <= kMostExtremes ? 1 : std::max<int64_t>(most - LeastOf(name), 1);
    const std::vector<Sizes> before = std::exchange(extremes, {});
    for (int64_t size = most; size >= LeastOf(name); size -= step) {
      for (const Sizes& sizes : before) {
        if (extremes.size() < kMostExtremes)
          extremes.emplace_back(sizes)[name] = size;
      }
    }
  }
  if (const std::optional<Caches>& caches = family().caches) {
    for (Sizes& sizes : extremes) {
      int64_t& length = sizes.at(caches->length);
      length = std::clamp(MostPositions() - caches->Added(sizes),
                          LeastOf(caches->length), length);
    }
  }
  return extremes;
}

Sizes SizeSpace::AtLeastTwo(Sizes sizes) const {
  for (auto& [name, size] : sizes) {
    if (size == 1 && RangeOf(name).Contains(2)) size = 2;
  }
  return sizes;
}

int64_t SizeSpace::CapacityFor(const Sizes& sizes) const {
  constexpr uint64_t kLeastCapacity = 256;
  const Caches& caches =
      family().caches.value();  // NOLINT(bugprone-unchecked-optional-access)
  const int64_t length = sizes.at(caches.length);
  const auto* added = std::get_if<std::string>(&caches.added);
  const int64_t most_added =
      added != nullptr ? RangeOf(*added).max : caches.Added(sizes);
  const int64_t longest = RangeOf(caches.length).max;
  if (longest <= kMaxTensorBytes && most_added <= kMaxTensorBytes)
    return std::max<int64_t>(std::min(longest + most_added, MostPositions()),
                             1);
  // Doubling keeps the plans few. The next token finds room too.
  return static_cast<int64_t>(std::bit_ceil(
      std::max<uint64_t>(length + caches.Added(sizes) + 1, kLeastCapacity)));
}

internal::FamilyRequest SizeSpace::RequestFor(Sizes sizes, int64_t capacity,
                                              bool is_general) const {
  if (const std::optional<Caches>& caches = family().caches;
      caches && capacity > 0) {
    for (const Caches::Mask& mask : caches->masks) sizes.erase(mask.size);
    if (is_general) sizes.erase(caches->length);
  }
  return {std::move(sizes), capacity};
}

}  // namespace sluice
