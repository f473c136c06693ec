#include "sluice/examples/digits.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace digits {
namespace {

// gzip passes a plain file through. The shell sees only a descriptor's number.
absl::StatusOr<std::string> ReadText(const std::string& path) {
  constexpr size_t kMostBytes = size_t{1} << 28;
  const int file = open(path.c_str(), O_RDONLY);
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot open " + path);
  const absl::Cleanup closer = [file] { close(file); };
  // NOLINTNEXTLINE(bugprone-command-processor)
  FILE* gzip = popen(absl::StrCat("gzip -dcf </dev/fd/", file).c_str(), "r");
  if (gzip == nullptr) return absl::ErrnoToStatus(errno, "cannot run gzip");
  std::string text;
  char chunk[1 << 14];
  while (text.size() <= kMostBytes && !feof(gzip) && !ferror(gzip)) {
    text.append(chunk, fread(chunk, 1, sizeof(chunk), gzip));
  }
  if (pclose(gzip) == 0 && text.size() <= kMostBytes) return text;
  return absl::InvalidArgumentError(
      path + (text.size() > kMostBytes ? " is above the limit of 256 MiB"
                                       : " cannot be read"));
}

std::string_view Unquoted(std::string_view field) {
  const size_t first = field.find_first_not_of(" \t\"");
  if (first == std::string_view::npos) return "";
  return field.substr(first, field.find_last_not_of(" \t\"") + 1 - first);
}

std::optional<float> Number(std::string_view field) {
  float value = 0;
  return absl::SimpleAtof(field, &value) ? std::optional(value) : std::nullopt;
}

absl::StatusOr<Digit> ParseRow(const std::vector<std::string_view>& fields) {
  if (fields.size() != 65) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a row has 64 pixels and a digit, with commas between them, but this ",
        "has ", fields.size(), " fields"));
  }
  Digit digit = {};
  for (int i = 0; i < 65; ++i) {
    const int most = i < 64 ? 16 : 9;
    const float value = Number(fields[i]).value_or(-1);
    if (value != std::floor(value) || value < 0 || value > most) {
      return absl::InvalidArgumentError(absl::StrCat(
          "field ", i + 1, " must be a whole number from 0 to ", most,
          ", not \"", absl::CEscape(fields[i].substr(0, 40)), "\""));
    }
    if (i < 64) digit.pixels[i] = value / 16;
    digit.label = static_cast<int64_t>(value);
  }
  return digit;
}

// Names, or columns numbered from 0, as pandas writes them.
bool IsHeader(const std::vector<std::string_view>& fields) {
  return fields.size() == 65 &&
         (std::ranges::none_of(fields, [](auto f) { return !!Number(f); }) ||
          (fields[0] == "0" && fields[1] == "1" && fields[63] == "63"));
}

}  // namespace

absl::StatusOr<std::vector<Digit>> ReadCsv(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadText(path);
  if (!text.ok()) return text.status();
  if (text->find('\0') != std::string::npos) {
    return absl::InvalidArgumentError(path + " is not UTF-8 text");
  }
  const std::string_view body = absl::StripPrefix(*text, "\xEF\xBB\xBF");
  const char line_end = body.find('\n') == std::string::npos ? '\r' : '\n';
  std::vector<Digit> rows;
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(body, line_end)) {
    ++number;
    if (line.find_first_not_of(" \t\r,;") == std::string_view::npos) continue;
    std::vector<std::string_view> fields =
        absl::StrSplit(line.substr(0, line.find_last_not_of('\r') + 1),
                       absl::ByAnyChar(",;\t"));
    std::ranges::transform(fields, fields.begin(), Unquoted);
    if (fields.size() == 66 && fields.back().empty()) fields.pop_back();
    if (rows.empty() && IsHeader(fields)) continue;
    const absl::StatusOr<Digit> row = ParseRow(fields);
    if (!row.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ":", number, ": ", row.status().message()));
    }
    rows.push_back(*row);
  }
  return rows;
}

}  // namespace digits
