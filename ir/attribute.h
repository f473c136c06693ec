// The form in which a primitive's fields are compared, printed and saved.

#ifndef SLUICE_IR_ATTRIBUTE_H_
#define SLUICE_IR_ATTRIBUTE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "sluice/ir/id.h"

namespace sluice {

struct Attribute {
  using Value = std::variant<int64_t, std::vector<int64_t>, std::string>;

  std::string name;
  Value value;

  bool operator==(const Attribute&) const = default;
};

// A float is held as the shortest text that gives the same number back.
Attribute NumberAttribute(std::string name, double number);
std::optional<double> NumberOf(const Attribute& attribute);

// Enums are stored by name, so that their numbers may change between releases.
template <typename Field>
Attribute::Value ToAttributeValue(const Field& field) {
  if constexpr (std::is_enum_v<Field>) {
    return std::string(NameOf(field));
  } else if constexpr (std::is_same_v<Field, GraphId>) {
    return int64_t{field.index()};
  } else if constexpr (std::is_same_v<Field, std::vector<GraphId>>) {
    std::vector<int64_t> numbers(field.size());
    for (size_t i = 0; i < field.size(); ++i) numbers[i] = field[i].index();
    return numbers;
  } else if constexpr (std::is_same_v<Field, bool>) {
    return int64_t{field};
  } else {
    return field;
  }
}

// The inverse. False if `value` is not one that the field can hold. An enum is
// numbered from 0, and NameOf gives "invalid" past its end.
template <typename Field>
bool FromAttributeValue(const Attribute::Value& value, Field& field) {
  if constexpr (std::is_enum_v<Field>) {
    for (int i = 0; NameOf(field = static_cast<Field>(i)) != "invalid"; ++i) {
      if (ToAttributeValue(field) == value) return true;
    }
    return false;
  } else if constexpr (std::is_same_v<Field, GraphId> ||
                       std::is_same_v<Field, bool>) {
    const auto* number = std::get_if<int64_t>(&value);
    if (number != nullptr) field = Field(*number);
    return ToAttributeValue(field) == value;
  } else if constexpr (std::is_same_v<Field, std::vector<GraphId>>) {
    const auto* numbers = std::get_if<std::vector<int64_t>>(&value);
    if (numbers != nullptr) field = Field(numbers->begin(), numbers->end());
    return ToAttributeValue(field) == value;
  } else {
    const auto* held = std::get_if<Field>(&value);
    if (held != nullptr) field = *held;
    return held != nullptr;
  }
}

}  // namespace sluice

#endif  // SLUICE_IR_ATTRIBUTE_H_
