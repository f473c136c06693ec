#include "sluice/tools/cli/text.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "sluice/ir/printable.h"

namespace sluice::cli {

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

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string Row(std::string_view label, std::string_view value) {
  return absl::StrFormat("%-15s %s\n", label, value);
}

}  // namespace sluice::cli
