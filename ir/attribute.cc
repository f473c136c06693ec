#include "sluice/ir/attribute.h"

#include <array>
#include <charconv>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/numbers.h"

namespace sluice {

Attribute NumberAttribute(std::string name, double number) {
  std::array<char, 32> text;
  char* end = std::to_chars(text.data(), text.data() + text.size(), number).ptr;
  return {std::move(name), std::string(text.data(), end)};
}

std::optional<double> NumberOf(const Attribute& attribute) {
  const auto* text = std::get_if<std::string>(&attribute.value);
  double number = 0;
  if (text == nullptr || !absl::SimpleAtod(*text, &number)) return std::nullopt;
  return number;
}

}  // namespace sluice
