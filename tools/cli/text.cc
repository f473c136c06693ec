#include "sluice/tools/cli/text.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/printable.h"

namespace sluice::cli {
namespace {

constexpr std::string_view kUnitPrefixes = "KMGT";

}  // namespace

std::string OneLine(std::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"\n", "\\n"}});
}

std::string OutputFileName(std::string_view name, int position) {
  // File systems allow 255 bytes.
  constexpr size_t kLongest = 230;
  std::string result;
  while (!name.empty() && result.size() < kLongest) {
    size_t length = internal::PrintableLength(name);
    if (length > 0 && !absl::StrContains("%/\\<>\"|?*", name[0]) &&
        !(result.empty() && name[0] == '.')) {
      result += name.substr(0, length);
    } else {
      absl::StrAppendFormat(&result, "%%%02X", static_cast<uint8_t>(name[0]));
      length = 1;
    }
    name.remove_prefix(length);
  }
  // No escape looks like this, so a shortened name matches no whole one.
  if (!name.empty()) absl::StrAppend(&result, "%~", position);
  return result + ".npy";
}

std::string FormatBytes(int64_t bytes) {
  std::string text = Counted(bytes, "byte");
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

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string Row(std::string_view label, std::string_view value) {
  return absl::StrFormat("%-15s %s\n", label, value);
}

}  // namespace sluice::cli
