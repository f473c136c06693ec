// Every C++ block of the README and of docs/ must be a region of a file that is
// compiled and run. A page says which with a line before the block,
//
//   <!-- sample: examples/quickstart.cc build -->
//
// and the file marks the region with comment lines "[build]" and "[/build]".

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Lines = std::vector<std::string_view>;
using Reader = std::function<std::optional<std::string>(const std::string&)>;

std::optional<std::string> ReadFile(const std::string& path) {
  const std::ifstream file(path);
  if (!file) return std::nullopt;
  return (std::ostringstream() << file.rdbuf()).str();
}

bool IsRegionMarker(std::string_view line) {
  line = absl::StripAsciiWhitespace(line);
  return line.starts_with("// [") && line.ends_with("]") &&
         !absl::StrContains(line.substr(4), ' ');
}

// The lines without their common indentation, and without nested markers.
std::string Dedented(Lines lines) {
  std::erase_if(lines, IsRegionMarker);
  size_t indent = std::string_view::npos;
  for (auto line : lines)
    indent = std::min(indent, line.find_first_not_of(' '));
  std::string text;
  for (auto line : lines) {
    absl::StrAppend(&text, line.substr(std::min(indent, line.size())), "\n");
  }
  return text;
}

Lines::const_iterator Find(Lines::const_iterator from, const Lines& lines,
                           std::string_view text) {
  return std::find_if(from, lines.end(), [&](std::string_view line) {
    return absl::StripAsciiWhitespace(line) == text;
  });
}

// What is wrong with a block that follows the line `marker`, if anything.
std::string CheckBlock(std::string_view marker, const Lines& block,
                       const Reader& read) {
  const std::vector<std::string> words =
      absl::StrSplit(marker, ' ', absl::SkipEmpty());
  if (words.size() != 5 || words[1] != "sample:") {
    return "the block needs a line <!-- sample: FILE name --> before it";
  }
  const std::string& path = words[2];
  const std::string& name = words[3];
  const std::optional<std::string> source = read(path);
  if (!source) return absl::StrCat(path, " is not in the data of this test");

  const Lines lines = absl::StrSplit(*source, '\n');
  const auto begin =
      Find(lines.begin(), lines, absl::StrCat("// [", name, "]"));
  const auto end = Find(begin, lines, absl::StrCat("// [/", name, "]"));
  if (end == lines.end()) return absl::StrCat(path, " has no region ", name);
  const std::string region = Dedented({begin + 1, end});
  if (region == Dedented(block)) return "";
  return absl::StrCat("the block differs from ", path, ", which has:\n",
                      region);
}

std::vector<std::string> Faults(std::string_view page, const Reader& read) {
  const Lines lines = absl::StrSplit(page, '\n');
  std::vector<std::string> faults;
  std::string_view previous;
  for (auto line = lines.begin(); line != lines.end(); ++line) {
    const std::string fence =
        absl::AsciiStrToLower(absl::StripAsciiWhitespace(*line));
    if (fence == "```cpp" || fence == "```c++" || fence == "```cc") {
      const std::string fault =
          CheckBlock(previous, {line + 1, Find(line, lines, "```")}, read);
      if (!fault.empty()) {
        faults.push_back(
            absl::StrCat("line ", line - lines.begin() + 1, ": ", fault));
      }
    }
    if (!fence.empty()) previous = *line;
  }
  return faults;
}

TEST(PagesTest, EveryBlockMatchesItsSource) {
  int pages = 0;
  for (const char* folder : {".", "docs"}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (entry.path().extension() != ".md") continue;
      ++pages;
      for (const std::string& fault :
           Faults(ReadFile(entry.path()).value_or(""), ReadFile)) {
        ADD_FAILURE() << entry.path().string() << ", " << fault;
      }
    }
  }
  EXPECT_GT(pages, 0);
}

TEST(PagesTest, FindsEachKindOfFault) {
  auto faults = [](std::string_view marker, std::string_view code) {
    return Faults(absl::StrCat(marker, "\n```cpp\n", code, "\n```\n"),
                  [](const std::string& path) -> std::optional<std::string> {
                    if (path != "a.cc") return std::nullopt;
                    return "{\n  // [one]\n  f();\n  // [/one]\n}\n";
                  });
  };
  EXPECT_THAT(faults("<!-- sample: a.cc one -->", "f();"), IsEmpty());
  EXPECT_THAT(faults("<!-- sample: a.cc one -->", "g();"),
              ElementsAre(HasSubstr("differs")));
  EXPECT_THAT(faults("<!-- sample: a.cc two -->", "f();"),
              ElementsAre(HasSubstr("no region")));
  EXPECT_THAT(faults("<!-- sample: b.cc one -->", "f();"),
              ElementsAre(HasSubstr("not in the data")));
  EXPECT_THAT(faults("Some text.", "f();"),
              ElementsAre(HasSubstr("line 2: the block needs")));
}

}  // namespace
}  // namespace sluice
