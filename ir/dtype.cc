#include "sluice/ir/dtype.h"

#include <iterator>
#include <optional>
#include <string_view>

namespace sluice {

std::string_view NameOf(DType dtype) {
  static constexpr std::string_view kNames[] = {
      "bool", "i8",  "i16", "i32",  "i64", "u8", "u16",
      "u32",  "u64", "f16", "bf16", "f32", "f64"};
  const auto index = static_cast<size_t>(dtype);
  return index < std::size(kNames) ? kNames[index] : "invalid";
}

std::optional<DType> ParseDType(std::string_view name) {
  for (DType dtype : kAllDTypes) {
    if (NameOf(dtype) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace sluice
