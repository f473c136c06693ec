#include "sluice/ops/primitives/catalog.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "sluice/ir/errors.h"

namespace sluice::prim {
namespace {

using Attributes = absl::Span<const Attribute>;

// Hands each attribute to its field, and keeps the first fault.
struct AttributeReader {
  const Attribute::Value* Find(std::string_view name) {
    names.push_back(name);
    const auto* found = std::ranges::find(attributes, name, &Attribute::name);
    if (found != attributes.end()) return &found->value;
    Refuse(name, "is missing");
    return nullptr;
  }

  void Refuse(std::string_view name, std::string_view fault) {
    status.Update(InvalidArgument("attribute ", Quoted(name), " ", fault));
  }

  absl::Status Finish() {
    for (const Attribute& attribute : attributes) {
      if (std::erase(names, attribute.name) == 0) {
        Refuse(attribute.name, "is unknown or repeated");
      }
    }
    return status;
  }

  Attributes attributes;
  std::vector<std::string_view> names;
  absl::Status status;
};

struct Entry {
  std::string_view name;
  Any (*unwrap)(const Primitive&);
  Primitive (*make)(AttributeReader&);
};

template <typename T>
Primitive Read(AttributeReader& reader) {
  T primitive;
  T::Fields(primitive, [&](std::string_view name, auto& field) {
    const Attribute::Value* value = reader.Find(name);
    if (value != nullptr && !FromAttributeValue(*value, field)) {
      reader.Refuse(name, "has an invalid value");
    }
  });
  return primitive;
}

template <typename... T>
constexpr auto MakeEntries(std::type_identity<std::variant<const T*...>>) {
  return std::array{
      Entry{T::kName, [](const Primitive& held) -> Any { return held.As<T>(); },
            Read<T>}...};
}

constexpr auto kEntries = MakeEntries(std::type_identity<Any>());

}  // namespace

absl::Status CheckKnown(const Primitive& primitive) {
  if (std::ranges::find(kEntries, primitive.name(), &Entry::name) !=
      kEntries.end())
    return absl::OkStatus();
  return InvalidArgument(
      "unknown primitive ", Quoted(primitive.name()),
      "; compose it of Sluice's ops, or launch a kernel of your own");
}

Any Unwrap(const Primitive& primitive) {
  const auto* entry =
      std::ranges::find(kEntries, primitive.name(), &Entry::name);
  CHECK(entry != kEntries.end())
      << primitive.name() << " is not in the catalog";
  return entry->unwrap(primitive);
}

std::vector<std::string_view> AllNames() {
  std::vector<std::string_view> names;
  names.reserve(kEntries.size());
  for (const Entry& entry : kEntries) names.push_back(entry.name);
  return names;
}

absl::StatusOr<Primitive> Make(std::string_view name, Attributes attributes) {
  const auto* entry = std::ranges::find(kEntries, name, &Entry::name);
  if (entry == kEntries.end()) {
    return InvalidArgument("unknown primitive ", Quoted(name));
  }
  AttributeReader reader = {attributes};
  Primitive primitive = entry->make(reader);
  if (absl::Status status = reader.Finish(); !status.ok()) {
    return Annotate(status, name);
  }
  return primitive;
}

}  // namespace sluice::prim
