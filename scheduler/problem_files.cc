#include "sluice/scheduler/problem_files.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string Quote(std::string_view word) {
  constexpr size_t kMaxShown = 40;
  return absl::StrCat("'", absl::CHexEscape(word.substr(0, kMaxShown)),
                      word.size() > kMaxShown ? "...'" : "'");
}

// "12.0", "1.2e+01" or "12,00" as "12", without passing through a float. Any
// other text stays as it is.
std::string PlainDigits(std::string_view word) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(word, absl::MaxSplits(absl::ByAnyChar("eE"), 1));
  const std::pair<std::string_view, std::string_view> sides =
      absl::StrSplit(parts.first, absl::MaxSplits(absl::ByAnyChar(".,"), 1));
  const auto [whole, fraction] = sides;
  const bool has_exponent = parts.first.size() < word.size();
  int exponent = 0;
  if (whole.empty() || !absl::ascii_isdigit(whole.back()) ||
      (has_exponent && !absl::SimpleAtoi(parts.second, &exponent)) ||
      exponent < 0 || exponent > 18) {
    return std::string(word);
  }
  // The mark in "1.000" may group thousands, and "1.23457E+11" is what a
  // spreadsheet shows of a longer number.
  const bool may_group = !has_exponent && fraction.size() == 3 &&
                         absl::StripPrefix(whole, "-").size() <= 3 &&
                         whole != "0";
  const bool is_rounded = fraction.size() >= 4 && fraction.size() < exponent;
  if (may_group || is_rounded ||
      fraction.find_first_not_of('0', exponent) != std::string_view::npos) {
    return std::string(word);
  }
  std::string digits = absl::StrCat(whole, fraction);
  digits.resize(whole.size() + exponent, '0');
  return digits;
}

// What both formats need: the current line and the bytes declared so far.
class Reader {
 protected:
  absl::Status Fault(std::string_view what) const {
    return absl::InvalidArgumentError(absl::StrCat("line ", line_, ": ", what));
  }

  absl::StatusOr<int64_t> Integer(std::string_view word,
                                  std::string_view what) const {
    int64_t value = 0;
    if (absl::SimpleAtoi(word, &value) ||
        absl::SimpleAtoi(PlainDigits(word), &value)) {
      return value;
    }
    return Fault(
        absl::StrCat(what, " ", Quote(word),
                     " is not an integer that fits 64 bits, in plain digits"));
  }

  absl::StatusOr<int64_t> Size(std::string_view word) {
    SLUICE_ASSIGN_OR_RETURN(const int64_t bytes, Integer(word, "size"));
    if (bytes < 0) return Fault(absl::StrCat("size ", bytes, " is negative"));
    if (bytes > kMaxTotalBytes - total_bytes_) {
      return Fault("the sizes add up to more than 2^62 bytes");
    }
    total_bytes_ += bytes;
    return bytes;
  }

  int64_t line() const { return line_; }
  void set_line(int64_t line) { line_ = line; }

 private:
  int64_t line_ = 1;
  int64_t total_bytes_ = 0;
};

class DagReader : Reader {
 public:
  absl::StatusOr<DagFile> Read(std::string_view text) {
    bool started = false;
    bool finished = false;
    int64_t line_number = 0;
    for (std::string_view line : absl::StrSplit(text, '\n')) {
      ++line_number;
      const std::vector<std::string_view> words =
          absl::StrSplit(line, absl::ByAsciiWhitespace(), absl::SkipEmpty());
      if (words.empty()) continue;
      set_line(line_number);
      const Words rest = Words(words).subspan(1);
      if (!started) {
        started = words[0] == "dag" && rest.size() == 1 && rest[0] == "1";
        if (!started) break;
      } else if (finished) {
        return Fault("nothing may follow the 'keep' line");
      } else if (words[0] == "op") {
        SLUICE_RETURN_IF_ERROR(ReadOp(rest));
      } else if (words[0] == "keep") {
        SLUICE_RETURN_IF_ERROR(ReadKeep(rest));
        finished = true;
      } else {
        return Fault("expected 'op' or 'keep', not " + Quote(words[0]));
      }
    }
    if (!started) return Fault("a problem starts with 'dag 1'");
    if (!finished) return Fault("the file ends without a 'keep' line");
    return std::move(file_);
  }

 private:
  using Words = absl::Span<const std::string_view>;

  absl::StatusOr<int32_t> Earlier(std::string_view word, std::string_view what,
                                  int64_t count) const {
    SLUICE_ASSIGN_OR_RETURN(const int64_t id, Integer(word, what));
    if (id >= 0 && id < count) return static_cast<int32_t>(id);
    return Fault(absl::StrCat(what, " ", id, " is not among the ", count,
                              " declared on earlier lines"));
  }

  absl::Status ReadOp(Words words) {
    const bool has_out = words.size() >= 2 && words[1] == "out";
    const Words lists = has_out ? words.subspan(2) : Words();
    const auto* in = std::ranges::find(lists, "in");
    const auto* after = std::find(in, lists.end(), "after");
    if (after == lists.end()) {
      return Fault("expected 'op NAME out ... in ... after ...'");
    }
    Problem& problem = file_.problem;
    const int32_t node = problem.num_nodes++;
    for (std::string_view word : absl::MakeSpan(in + 1, after)) {
      SLUICE_ASSIGN_OR_RETURN(
          const int32_t b,
          Earlier(word, "buffer", std::ssize(problem.buffers)));
      problem.edges.push_back({problem.buffers[b].nodes.front(), node});
      problem.buffers[b].nodes.push_back(node);
    }
    for (std::string_view word : absl::MakeSpan(after + 1, lists.end())) {
      SLUICE_ASSIGN_OR_RETURN(const int32_t before, Earlier(word, "op", node));
      problem.edges.push_back({before, node});
    }
    problem.output_bytes.push_back(0);
    for (std::string_view word : absl::MakeSpan(lists.begin(), in)) {
      SLUICE_ASSIGN_OR_RETURN(const int64_t bytes, Size(word));
      problem.buffers.push_back({.bytes = bytes, .nodes = {node}});
      problem.output_bytes.back() += bytes;
    }
    file_.names.emplace_back(words[0]);
    return absl::OkStatus();
  }

  absl::Status ReadKeep(Words words) {
    std::vector<Buffer>& buffers = file_.problem.buffers;
    for (std::string_view word : words) {
      SLUICE_ASSIGN_OR_RETURN(const int32_t b,
                              Earlier(word, "buffer", std::ssize(buffers)));
      buffers[b].live_to_end = true;
    }
    return absl::OkStatus();
  }

  DagFile file_;
};

class CsvReader : Reader {
 public:
  explicit CsvReader(std::string_view text) : rest_(text) {}

  absl::StatusOr<LifetimeFile> Read() {
    SLUICE_RETURN_IF_ERROR(ReadHeader());
    LifetimeFile file;
    std::optional<std::pair<size_t, int64_t>>
        labelled;  // The last such row, and its line.
    while (true) {
      SLUICE_ASSIGN_OR_RETURN(std::vector<std::string> row, NextRow());
      if (row.empty()) break;
      if (HasLabelOfTotals(row)) {
        if (LacksBounds(row)) continue;
        labelled = {file.ids.size(), line()};
      }
      if (row.size() != field_count_) {
        return Fault(absl::StrCat("expected ", field_count_, " fields, found ",
                                  row.size()));
      }
      const auto [id, lower, upper, size] = field_of_column_;
      Lifetime lifetime;
      SLUICE_ASSIGN_OR_RETURN(lifetime.begin, Integer(row[lower], "lower"));
      SLUICE_ASSIGN_OR_RETURN(lifetime.end, Integer(row[upper], "upper"));
      SLUICE_ASSIGN_OR_RETURN(lifetime.bytes, Size(row[size]));
      if (lifetime.end < lifetime.begin) {
        return Fault(absl::StrCat("upper ", lifetime.end, " is below lower ",
                                  lifetime.begin));
      }
      file.lifetimes.push_back(lifetime);
      file.ids.push_back(std::move(row[id]));
    }
    if (labelled) {
      set_line(labelled->second);
      SLUICE_RETURN_IF_ERROR(DropIfTotal(labelled->first, file));
    }
    return file;
  }

 private:
  static constexpr std::array<std::string_view, 4> kColumns = {"id", "lower",
                                                               "upper", "size"};

  // Other packers' files state constraints in these.
  static constexpr std::array<std::string_view, 4> kConstraints = {
      "align", "alignment", "gaps", "offset"};

  // Spreadsheets put the label under the ids, and pandas in its index.
  bool HasLabelOfTotals(const std::vector<std::string>& row) const {
    constexpr std::array<std::string_view, 5> kLabels = {
        "all", "grand total", "sum", "total", "totals"};
    const auto is_label = [&](size_t field) {
      return field < row.size() &&
             std::ranges::count(
                 kLabels,
                 absl::AsciiStrToLower(absl::StripSuffix(row[field], ":"))) > 0;
    };
    return is_label(0) || is_label(field_of_column_[0]);
  }

  // Whether a row with such a label has no lifetime, as a buffer would.
  bool LacksBounds(const std::vector<std::string>& row) const {
    const auto [id, lower, upper, size] = field_of_column_;
    return row.size() < field_count_ ||
           (!Integer(row[lower], "").ok() && !Integer(row[upper], "").ok());
  }

  // A buffer may have such a label too, so the numbers decide whether row `i`
  // is to be dropped.
  absl::Status DropIfTotal(size_t i, LifetimeFile& file) const {
    const Lifetime row = file.lifetimes[i];
    const auto adds_up = [&](int64_t Lifetime::* member) {
      absl::int128 sum = 0;
      for (const Lifetime& each : file.lifetimes) sum += each.*member;
      return sum == 2 * absl::int128(row.*member);
    };
    if (file.lifetimes.size() < 2 || !adds_up(&Lifetime::bytes))
      return absl::OkStatus();
    const bool adds_all = file.lifetimes.size() > 2 &&
                          adds_up(&Lifetime::begin) && adds_up(&Lifetime::end);
    if (!adds_all && row.begin != row.end) {
      return Fault(absl::StrCat(Quote(file.ids[i]),
                                " may be a buffer or the sum of the other "
                                "sizes; rename or remove the row"));
    }
    file.lifetimes.erase(file.lifetimes.begin() + i);
    file.ids.erase(file.ids.begin() + i);
    return absl::OkStatus();
  }

  absl::Status ReadHeader() {
    // Spreadsheets also separate by semicolons or tabs. The header shows which.
    const size_t mark =
        rest_.find_first_of(",;\t", rest_.find_first_not_of(" \t\r\n"));
    if (mark != std::string_view::npos && rest_[mark] != ',') {
      field_ends_ = rest_[mark] == ';' ? ";\r\n" : "\t\r\n";
    }
    SLUICE_ASSIGN_OR_RETURN(std::vector<std::string> names, NextRow());
    const auto fault = [&](std::string_view what, std::string_view name) {
      return Fault(absl::StrCat(what, " column ", Quote(name),
                                "; the first row must name the columns ",
                                "id,lower,upper,size"));
    };
    field_count_ = names.size();
    for (std::string& name : names) {
      absl::AsciiStrToLower(&name);
      if (std::ranges::count(kConstraints, name) > 0) {
        return Fault(absl::StrCat("column ", Quote(name), " states a ",
                                  "constraint that a packing would not keep; ",
                                  "remove or rename it"));
      }
    }
    for (size_t i = 0; i < kColumns.size(); ++i) {
      const auto count = std::ranges::count(names, kColumns[i]);
      if (count != 1) {
        return fault(count == 0 ? "missing" : "repeated", kColumns[i]);
      }
      field_of_column_[i] =
          std::ranges::find(names, kColumns[i]) - names.begin();
    }
    return absl::OkStatus();
  }

  // The fields of the next row that is not blank; none at the end.
  absl::StatusOr<std::vector<std::string>> NextRow() {
    std::vector<std::string> fields;
    while (std::ranges::all_of(fields, &std::string::empty)) {
      fields.clear();
      Take(rest_.find_first_not_of(" \r\n"));
      if (rest_.empty()) break;
      set_line(newlines_ + 1);
      do {
        SLUICE_ASSIGN_OR_RETURN(fields.emplace_back(), NextField());
      } while (absl::ConsumePrefix(&rest_, field_ends_.substr(0, 1)));
    }
    return fields;
  }

  absl::StatusOr<std::string> NextField() {
    Take(rest_.find_first_not_of(' '));
    const auto take_plain = [&] {
      return absl::StripAsciiWhitespace(Take(rest_.find_first_of(field_ends_)));
    };
    if (!absl::ConsumePrefix(&rest_, "\"")) return std::string(take_plain());
    std::string field;
    while (true) {
      field += Take(rest_.find('"'));
      if (!absl::ConsumePrefix(&rest_, "\"")) {
        return Fault("a quote is never closed");
      }
      if (!absl::ConsumePrefix(&rest_, "\"")) break;
      field += '"';
    }
    if (!take_plain().empty()) return Fault("text follows a closing quote");
    return field;
  }

  std::string_view Take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    newlines_ += std::ranges::count(taken, '\n');
    return taken;
  }

  std::string_view rest_;
  std::string_view field_ends_ = ",\r\n";  // The separator comes first.
  int64_t newlines_ = 0;
  size_t field_count_ = 0;
  std::array<ptrdiff_t, 4> field_of_column_ = {};
};

}  // namespace

absl::StatusOr<DagFile> ParseDag(std::string_view text) {
  return DagReader().Read(absl::StripPrefix(text, kByteOrderMark));
}

absl::StatusOr<LifetimeFile> ParseLifetimes(std::string_view csv) {
  return CsvReader(absl::StripPrefix(csv, kByteOrderMark)).Read();
}

}  // namespace sluice::scheduler
