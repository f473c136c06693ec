#include "sluice/backends/byte_text.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "sluice/ir/errors.h"

namespace sluice {
namespace {

constexpr std::string_view kUnitPrefixes = "KMGT";

}  // namespace

std::string FormatBytes(int64_t bytes) {
  std::string text = absl::StrCat(bytes, bytes == 1 ? " byte" : " bytes");
  auto scaled = static_cast<double>(bytes);
  for (char prefix : kUnitPrefixes) {
    if (scaled < 1024) break;
    scaled /= 1024;
    text = absl::StrFormat("%.2f %ciB (%d bytes)", scaled, prefix, bytes);
  }
  return text;
}

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  const std::string upper = absl::AsciiStrToUpper(text);
  std::string_view rest = upper;
  const bool binary = absl::ConsumeSuffix(&rest, "IB");
  const bool decimal = !binary && absl::ConsumeSuffix(&rest, "B");
  // npos, for no prefix, gives the power 0.
  const size_t power = rest.empty() ? 0 : kUnitPrefixes.find(rest.back()) + 1;
  if (power > 0) rest.remove_suffix(1);

  double number = 0;
  if (absl::SimpleAtod(rest, &number) && number >= 0 &&
      (power > 0 || (!binary && number == std::floor(number)))) {
    const double bytes = number * std::pow(decimal ? 1000 : 1024, power);
    if (bytes < 0x1p62) return std::llround(bytes);
  }
  return InvalidArgument(Quoted(text),
                         " is not a size, such as 4096, 64MiB or 1.5GB");
}

}  // namespace sluice
