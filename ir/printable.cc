#include "sluice/ir/printable.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace sluice::internal {

size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  // Below these are the C1 controls and the overlong forms.
  constexpr uint32_t kLeast[] = {0xa0, 0x800, 0x10000};
  if (code < kLeast[length - 2] || code > 0x10ffff) return 0;
  constexpr uint32_t kRefused[][2] = {
      {0x061c, 0x061c}, {0x200e, 0x200f},  // Direction marks.
      {0x2028, 0x202e},                    // Separators and overrides.
      {0x2066, 0x2069},                    // Isolates.
      {0xd800, 0xdfff},                    // Surrogates.
  };
  for (const auto& [first, last] : kRefused) {
    if (first <= code && code <= last) return 0;
  }
  return length;
}

std::string Printable(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    size_t length = text[0] == '\n' ? 1 : PrintableLength(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      absl::StrAppend(
          &result, "\\x",
          absl::Hex(static_cast<uint8_t>(text[0]), absl::kZeroPad2));
      length = 1;
    }
    text.remove_prefix(length);
  }
  return result;
}

std::string Escaped(std::string_view text) {
  const auto is_plain = [](char c) {
    return c >= ' ' && c <= '~' && c != '\\' && c != '"' && c != '\'';
  };
  // Nearly every name is, and each op's is escaped whenever a size is planned.
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  return Printable(absl::Utf8SafeCEscape(text));
}

}  // namespace sluice::internal
